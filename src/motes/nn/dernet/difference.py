"""Difference convolutions: 3x3 kernels with an edge prior, which fold to plain ones."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.derived import DerivedConv


class RepCDC(DerivedConv):
    """A bias-free 3x3 convolution minus a learned multiple of the centre pixel (DERNet, Eq. 3 and 17)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Conv2d(inputs, outputs, 3, bias=False).weight
        self.theta = nn.Parameter(torch.zeros(outputs, inputs))

    def kernel(self) -> Tensor:
        return self.weight - _at_centre(self.theta)


class DEConv(DerivedConv):
    """Detail-enhanced convolution: four difference convolutions plus a plain one (DERNet, Eq. 20 and Table 19).

    It is linear: the equation's normalisation and activation are the caller's.
    """

    clockwise: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.central = nn.Conv2d(inputs, outputs, 3)
        self.horizontal = nn.Conv1d(inputs, outputs, 3)
        self.vertical = nn.Conv1d(inputs, outputs, 3)
        self.angular = nn.Conv2d(inputs, outputs, 3)
        self.plain = nn.Conv2d(inputs, outputs, 3)
        # Reading the taps in this order turns the kernel's outer ring by one step.
        self.register_buffer("clockwise", torch.tensor([3, 0, 1, 6, 4, 2, 7, 8, 5]), persistent=False)

    def kernel(self) -> Tensor:
        column, row, ring = self.horizontal.weight, self.vertical.weight, self.angular.weight
        central = self.central.weight - _at_centre(self.central.weight.sum((2, 3)))
        horizontal = torch.stack([column, torch.zeros_like(column), -column], 3)
        vertical = torch.stack([row, torch.zeros_like(row), -row], 2)
        angular = ring - ring.flatten(2).index_select(2, self.clockwise).unflatten(2, (3, 3))
        return central + horizontal + vertical + angular + self.plain.weight

    def offset(self) -> Tensor:
        return torch.stack([branch.get_parameter("bias") for branch in self.children()]).sum(0)


def _at_centre(weight: Tensor) -> Tensor:
    return F.pad(weight[..., None, None], (1, 1, 1, 1))
