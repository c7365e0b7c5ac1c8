"""An exponential moving average (EMA) of a network's weights."""

import copy

import torch
from torch import Tensor

from motes.models.network import Network

# BatchNorm's running statistics are averaged along with the weights. With the usual slow momentum they would lag
# behind those weights, which costs a run of a few hundred steps half its mAP.
_BATCH_NORM_MOMENTUM = 0.3


class ModelEMA:
    """Keeps `network`, the averaged copy of a network in training, and speeds up the original's BatchNorm momentum.

    Args:
        window: The length of the average, as a fraction of the steps so far. 0 keeps the latest weights.
    """

    def __init__(self, source: Network, window: float) -> None:
        self.network: Network = copy.deepcopy(source).eval().requires_grad_(False)
        self._window = window
        frozen = {name for name, x in source.named_parameters() if not x.requires_grad}
        self._latest, self._averages = _float_tensors(source, frozen), _float_tensors(self.network, frozen)
        for norm in source.modules() if window else ():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = _BATCH_NORM_MOMENTUM

    def momentum(self, step: int) -> float:
        """The weight of the latest values in the average, which is 1 minus the EMA decay."""
        return 1 / (1 + self._window * step)

    def update(self, momentum: Tensor) -> None:
        """`momentum` is a tensor so that a CUDA graph can replay the update with a new value."""
        changes = torch._foreach_sub(self._latest, self._averages)
        torch._foreach_mul_(changes, momentum)
        torch._foreach_add_(self._averages, changes)


def _float_tensors(network: Network, left_out: set[str]) -> list[Tensor]:
    return [x for name, x in network.state_dict().items() if x.is_floating_point() and name not in left_out]
