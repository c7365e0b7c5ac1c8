"""Differentiable overlap of horizontal boxes, for assignment and losses."""

import math
from typing import Literal

import torch
from torch import Tensor

Overlap = Literal["iou", "giou", "ciou"]
_EPSILON = 1e-7


def overlap(offset: Tensor, size: Tensor, other: Tensor, kind: Overlap = "iou") -> Tensor:
    """IoU, generalised IoU or complete IoU of paired boxes.

    Args:
        offset: (..., 2) from one box's centre to the other's.
        size, other: (..., 2) the widths and heights of the two.
    """
    reach, apart = (size + other) / 2, offset.abs()
    shared = _area(torch.minimum(reach - apart, torch.minimum(size, other)).clamp(min=0))
    union = _area(size) + _area(other) - shared + _EPSILON
    iou = shared / union
    if kind == "iou":
        return iou
    hull = torch.maximum(reach + apart, torch.maximum(size, other))
    if kind == "giou":
        return iou - 1 + union / (_area(hull) + _EPSILON)
    aspect = 4 / math.pi**2 * (_slope(size) - _slope(other)) ** 2
    trade_off = (aspect / (1 - iou + aspect + _EPSILON)).detach()
    return iou - offset.square().sum(-1) / (hull.square().sum(-1) + _EPSILON) - trade_off * aspect


def turned_back(vectors: Tensor, angle: Tensor) -> Tensor:
    """(..., 2) vectors in the frame of a box at `angle` (...) radians: along its width, then along its height."""
    x, y = vectors.unbind(-1)
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([x * cos + y * sin, y * cos - x * sin], -1)


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def _slope(size: Tensor) -> Tensor:
    return torch.atan(size[..., 0] / (size[..., 1] + _EPSILON))
