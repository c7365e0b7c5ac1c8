"""What a network costs to run."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from motes.models.network import Network
from motes.nn.folding import fold


def folded_cost(network: Network, side: int = 640, bands: int = 3) -> tuple[int, float]:
    """Parameters, and GFLOPs (two for each multiply-add) on one square image, of the inference form."""
    folded = fold(network).to("meta")
    with FlopCounterMode(display=False) as counter:
        folded(torch.zeros(1, bands, side, side, device="meta"))
    return sum(x.numel() for x in folded.parameters()), counter.get_total_flops() / 1e9
