"""How large a batch a GPU can hold."""

import copy
import math

import torch
from torch import Tensor

from motes.models.network import Network

_PROBE = 128
# The cache takes 30% of the memory. A step is held twice, by its graph and by the warm-up of the next one.
_STEP_FRACTION = 0.2


def activation_bytes(network: Network, bands: int) -> float:
    """Bytes that training keeps for the backward pass, for each input pixel, in 16 bits. Measured on the CPU."""
    kept: dict[int, int] = {}
    probe = copy.deepcopy(network).train()
    weights = {x.data_ptr() for x in probe.parameters()}

    def count(x: Tensor) -> Tensor:
        if x.data_ptr() not in weights:
            kept[x.data_ptr()] = x.numel()
        return x

    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(count, lambda x: x):
        probe.scan(torch.zeros(2, bands, _PROBE, _PROBE))
    return 2 * sum(kept.values()) / (2 * _PROBE**2)


def affordable_pixels(network: Network, bands: int, device: torch.device) -> float:
    """The most pixels that a batch may have."""
    if device.type == "cpu":
        return math.inf
    # Apple's GPUs train in 32 bits.
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else torch.mps.recommended_max_memory() / 2
    return _STEP_FRACTION * free / activation_bytes(network, bands)
