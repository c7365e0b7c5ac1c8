"""Box coders: how a head's outputs describe a box, relative to the centre of their cell and in units of its stride."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from motes.models.iou_loss import turned_back

# e to this power is 1,100 cells, and keeps areas far from overflow.
_LARGEST_LOG_SIZE = 7.0
_LEAST_SIDE = 0.05


class Coder(ABC):
    """Reads (..., channels) parameters. `truth` starts with the five numbers of the true rectangle, in those units."""

    channels: int
    bias = 0.0
    # The largest distance from a cell's centre to a side of a box that can be described.
    reach = float("inf")

    @abstractmethod
    def decode(self, parameters: Tensor) -> Tensor:
        """The rectangles, (..., 4 or 5)."""

    def compare(self, parameters: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The offset from the true centre and the predicted size, both (..., 2), along the axes of the truth."""
        rectangles = self.decode(parameters)
        return rectangles[..., :2] - truth[..., :2], rectangles[..., 2:4]

    def penalty(self, parameters: Tensor, truth: Tensor) -> Tensor:
        """A loss (...) for what the IoU loss does not cover, such as DFL or the angle."""
        return torch.zeros_like(parameters[..., 0])


class CentreCoder(Coder):
    """The centre's offset and the logarithms of the sides. A cell need not lie in its box, so 1 px boxes work."""

    channels = 4

    def decode(self, parameters: Tensor) -> Tensor:
        return torch.cat([parameters[..., :2], _sides(parameters[..., 2:])], -1)


class DistributionCoder(Coder):
    """The distances to the left, top, right and bottom sides, each as the mean of a distribution over whole cells."""

    bias = 1.0

    def __init__(self, bins: int) -> None:
        self.bins = bins
        self.channels = 4 * bins
        self.reach = bins - 1.0

    def decode(self, parameters: Tensor) -> Tensor:
        distances = self._distances((self._logits(parameters).softmax(-1) * self._steps(parameters)).sum(-1))
        before, after = distances[..., :2], distances[..., 2:]
        return torch.cat([(after - before) / 2, after + before], -1)

    def penalty(self, parameters: Tensor, truth: Tensor) -> Tensor:
        """Distribution focal loss: cross-entropy with the two bins around each true distance."""
        centre, half = truth[..., :2], truth[..., 2:4] / 2
        places = self._places(torch.cat([half - centre, half + centre], -1)).clamp(0, self.bins - 1)
        shares = (1 - (places[..., None] - self._steps(parameters)).abs()).clamp(min=0)
        return -(shares * self._logits(parameters).log_softmax(-1)).sum(-1).mean(-1)

    def _logits(self, parameters: Tensor) -> Tensor:
        return parameters.unflatten(-1, (4, self.bins))

    def _distances(self, places: Tensor) -> Tensor:
        """From places among the bins to cells."""
        return places

    def _places(self, distances: Tensor) -> Tensor:
        return distances

    def _steps(self, like: Tensor) -> Tensor:
        return torch.arange(self.bins, dtype=like.dtype, device=like.device)


class GrowingCoder(DistributionCoder):
    """Distributions whose bin i stands for 2 sinh((i - 1) / 2) cells: one apart near the cell, and ever wider beyond.

    Ten bins then reach 55 cells, and the first is negative, so that a cell need not lie in its box.
    """

    def __init__(self, bins: int) -> None:
        super().__init__(bins)
        self.reach = 2 * math.sinh((bins - 2) / 2)

    def decode(self, parameters: Tensor) -> Tensor:
        rectangles = super().decode(parameters)
        return torch.cat([rectangles[..., :2], rectangles[..., 2:].clamp(min=_LEAST_SIDE)], -1)

    def _logits(self, parameters: Tensor) -> Tensor:
        """Tilted, so that an untrained head describes small boxes."""
        return super()._logits(parameters) - 0.2 * self._steps(parameters)

    def _distances(self, places: Tensor) -> Tensor:
        growth = ((places - 1) / 2).exp()
        return growth - 1 / growth

    def _places(self, distances: Tensor) -> Tensor:
        return 2 * torch.asinh(distances / 2) + 1


class OrientedCoder(Coder):
    """Seven numbers that change smoothly as a box turns, whichever of its sides a label calls the width.

    They are the centre's offset; log sqrt(w h); the elongation, log sqrt(w / h) (cos 2a, sin 2a); and the grain,
    (cos 4a, sin 4a), which still gives the angle of a square, whose elongation is zero.
    """

    channels = 7

    def decode(self, parameters: Tensor) -> Tensor:
        x, y = parameters[..., 3], parameters[..., 4]
        # Squaring the elongation as a complex number doubles its phase to the grain's, so the two can vote.
        cos, sin = parameters[..., 5] + 4 * (x * x - y * y), parameters[..., 6] + 8 * x * y
        if parameters.requires_grad:
            angle = torch.atan2(sin, cos) / 4
        else:  # ONNX lacks atan2. This half-angle form has the same values, but a noisy gradient near 45 degrees.
            angle = torch.atan(sin / (torch.sqrt(cos * cos + sin * sin) + cos + 1e-12)) / 2
            angle = torch.where((cos < 0) & (sin.abs() < -1e-3 * cos), torch.pi / 4, angle)
        return torch.cat([parameters[..., :2], self._size(parameters, angle), angle[..., None]], -1)

    def compare(self, parameters: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        angle = truth[..., 4]
        return turned_back(parameters[..., :2] - truth[..., :2], angle), self._size(parameters, angle)

    def penalty(self, parameters: Tensor, truth: Tensor) -> Tensor:
        angle = truth[..., 4]
        skew = turned_back(parameters[..., 3:5], 2 * angle)[..., 1]
        along, across = turned_back(parameters[..., 5:7], 4 * angle).unbind(-1)
        return 2 * skew.abs() + ((along - 1).square() + across.square()) / 4

    def _size(self, parameters: Tensor, angle: Tensor) -> Tensor:
        stretch = turned_back(parameters[..., 3:5], 2 * angle)[..., 0]
        return _sides(torch.stack([parameters[..., 2] + stretch, parameters[..., 2] - stretch], -1))


def _sides(logarithms: Tensor) -> Tensor:
    """A head that outputs zero describes a box of three cells a side."""
    return 3 * logarithms.clamp(max=_LARGEST_LOG_SIZE).exp()
