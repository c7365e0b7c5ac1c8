"""Box coders: deltas relative to a reference box, and midpoint offsets for oriented proposals."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from motes.models.iou_loss import turned_back

_QUARTER = math.pi / 2
_MOST_GROWTH = math.log(1000 / 16)
# Radians. An upright box has two highest corners, and rounding must not choose between them.
_UPRIGHT = 1e-3


class Deltas(NamedTuple):
    """Eq. 9, in units of these standard deviations, and for rotated boxes along the reference's own axes.

    References, boxes and deltas are all (..., 4), or all (..., 5) with an angle.
    """

    shift: float
    growth: float
    turn: float = 0.1

    def encode(self, reference: Tensor, box: Tensor) -> Tensor:
        offset, size, turns = box[..., :2] - reference[..., :2], box[..., 2:4], []
        if reference.shape[-1] == 5:
            # Of the four ways to name a rectangle's sides, the one that is nearest the reference.
            angle = box[..., 4:] - reference[..., 4:]
            quarters = (angle / _QUARTER).round()
            offset, size = turned_back(offset, reference[..., 4]), _swapped_if_odd(size, quarters)
            turns = [(angle - quarters * _QUARTER) / self.turn]
        unit = reference[..., 2:4]
        return torch.cat([offset / unit / self.shift, (size / unit).log() / self.growth, *turns], -1)

    def decode(self, reference: Tensor, deltas: Tensor) -> Tensor:
        deltas, unit, angles = deltas.float(), reference[..., 2:4], []
        offset = deltas[..., :2] * self.shift * unit
        size = (deltas[..., 2:4] * self.growth).clamp(-_MOST_GROWTH, _MOST_GROWTH).exp() * unit
        if reference.shape[-1] == 5:
            offset, angles = turned_back(offset, -reference[..., 4]), [reference[..., 4:] + deltas[..., 4:] * self.turn]
        return torch.cat([reference[..., :2] + offset, size, *angles], -1)


def to_midpoints(rectangles: Tensor) -> Tensor:
    """(..., 5) to (..., 6), as Oriented R-CNN (Xie et al. 2021) has it.

    That is the enclosing box, then how far the highest corner lies from the middle of its top and the rightmost from
    the middle of its right side, as fractions of its width and height.
    """
    quarters = ((rectangles[..., 4:] + _UPRIGHT) / _QUARTER).floor()
    angle = rectangles[..., 4] - quarters[..., 0] * _QUARTER
    along, across = _swapped_if_odd(rectangles[..., 2:4], quarters).unbind(-1)
    cos, sin = angle.cos(), angle.sin().abs()
    width, height = along * cos + across * sin, along * sin + across * cos
    top, right = (across * sin - along * cos) / (2 * width), (along * sin - across * cos) / (2 * height)
    return torch.cat([rectangles[..., :2], torch.stack([width, height, top, right], -1)], -1)


def from_midpoints(boxes: Tensor) -> Tensor:
    """(..., 6) to (..., 5), with the width along the longer side.

    The corners make a parallelogram, which becomes a rectangle when its shorter diagonal is lengthened to the other.
    """
    width, height, shares = boxes[..., 2], boxes[..., 3], boxes[..., 4:].clamp(-0.5, 0.5)
    top = torch.stack([shares[..., 0] * width, -height / 2], -1)
    right = torch.stack([width / 2, shares[..., 1] * height], -1)
    top_length, right_length = _length(top), _length(right)
    radius = torch.maximum(top_length, right_length)
    top, right = top * (radius / top_length), right * (radius / right_length)
    side, other = right - top, right + top
    # That side points right and down, so measured from 45 degrees its angle needs no atan2, which ONNX lacks.
    x, y = side[..., :1], side[..., 1:]
    angle = torch.atan((y - x) / (x + y).clamp(min=1e-6)) + _QUARTER / 2
    first, second = _length(side), _length(other)
    longer, shorter = torch.maximum(first, second), torch.minimum(first, second)
    angle = torch.where(first >= second, angle, angle - _QUARTER)
    return torch.cat([boxes[..., :2], longer, torch.maximum(shorter, longer / 100), angle], -1)


def _swapped_if_odd(size: Tensor, quarters: Tensor) -> Tensor:
    return torch.where(quarters % 2 == 1, size.flip(-1), size)


def _length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(-1, keepdim=True).sqrt()
