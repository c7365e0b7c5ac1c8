"""The assigners that the base detectors were published with, on a window of cells around each object.

The published forms compare every object with every cell. These look at 9 x 9 cells on each level, which holds every
cell of an object under 9 cells long, and the middle of a longer one.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from motes.models.iou_loss import Overlap, overlap, probabilistic_iou, turned_back
from motes.models.network import Targets
from motes.models.one_stage.assignment import Claims, Level
from motes.models.one_stage.class_losses import quality_focal
from motes.models.one_stage.coders import Coder

WINDOW = 9
# ATSS: the nearest cells that it weighs on each level, and the side of a cell's anchor in cells.
NEAREST = 9
ANCHOR = 5.0
# RTMDet-R2 passes over a cell whose box has a lower ProbIoU.
LEAST_PROBIOU = 0.075
# Keeps an object's claims above zero while its boxes still miss it altogether.
LEAST_FIT = 1e-3


class Surroundings(NamedTuple):
    """The C cells around each of T targets, and what the network predicts there.

    Attributes:
        cells: (T, C) cell numbers.
        truth: (T, C, 6) as in `Assignment`.
        boxes: (T, C, 4 or 5) the predicted rectangles, in the same units.
        logits: (T, C) for the target's class.
        home: (T, C) true at the finest cell nearest to the object's centre. Ignored regions and padding have none.
        inside: (T, C) true there, and wherever a cell's centre lies in the object.
        counts: How many of the C cells each level has.
    """

    cells: Tensor
    truth: Tensor
    boxes: Tensor
    logits: Tensor
    home: Tensor
    inside: Tensor
    counts: list[int]

    @classmethod
    def of(cls, logits: Tensor, parameters: Tensor, levels: Sequence[Level], targets: Targets, coder: Coder) -> Self:
        rectangles, parts, first = targets.rectangles[:, None], [], 0
        for stride, batch, height, width in levels:
            x, y = _span(rectangles[..., 0] / stride, width), _span(rectangles[..., 1] / stride, height)
            x, y = (axis.flatten(1) for axis in torch.broadcast_tensors(x[:, None, :], y[:, :, None]))
            offset = rectangles[..., :2] / stride - (torch.stack([x, y], -1) + 0.5)
            rest = torch.cat([rectangles[..., 2:4] / stride, F.pad(rectangles[..., 4:], (0, 1), value=stride)], -1)
            truth = torch.cat([offset, rest.expand(-1, x.shape[1], -1)], -1)
            parts.append((first + (targets.images[:, None] * height + y) * width + x, truth))
            first += batch * height * width
        counts = [cells.shape[1] for cells, _ in parts]
        cells, truth = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        real = targets.labels[:, None] >= 0
        home = real & _only(truth[:, : counts[0], :2].square().sum(-1).argmin(1), cells)
        within = (turned_back(truth[..., :2], truth[..., 4]).abs() < truth[..., 2:4] / 2).all(-1)
        own_logits = logits[cells, targets.labels.clamp(min=0)[:, None]].float()
        boxes = coder.decode(parameters.float())[cells]
        return cls(cells, truth, boxes, own_logits, home, home | (real & within), counts)

    def fit(self, kind: Overlap | None) -> Tensor:
        """(T, C) the IoU of each box with its target: `kind`, or ProbIoU for oriented boxes and without a kind."""
        boxes, truth = self.boxes, self.truth
        if kind is None or boxes.shape[2] == 5:
            return probabilistic_iou(F.pad(boxes, (0, 5 - boxes.shape[2])), truth).clamp(min=LEAST_FIT)
        return overlap(boxes[..., :2] - truth[..., :2], boxes[..., 2:], truth[..., 2:4], kind).clamp(min=LEAST_FIT)


def task_aligned(near: Surroundings, fit: Tensor, top_k: int, score_power: float) -> Claims:
    """The `top_k` cells inside each object with the best product of score and IoU (Feng et al. 2021)."""
    alignment = near.inside * near.logits.sigmoid().clamp(min=1e-6) ** score_power * fit**6
    return Claims(alignment * _highest(alignment, top_k), fit, alignment)


def atss(near: Surroundings, fit: Tensor) -> Claims:
    """The nearest cells whose anchors' IoU with an object exceeds their mean plus one deviation (Zhang et al. 2020)."""
    offset, size = turned_back(near.truth[..., :2], near.truth[..., 4]), near.truth[..., 2:4]
    iou, closeness = overlap(offset, torch.full_like(size, ANCHOR), size), 1 / (1 + offset.square().sum(-1))
    nearest = torch.cat([_highest(level, NEAREST) for level in closeness.split(near.counts, 1)], 1)
    count = sum(min(NEAREST, cells) for cells in near.counts)
    mean = (iou * nearest).sum(1, keepdim=True) / count
    variance = ((iou - mean).square() * nearest).sum(1, keepdim=True) / max(1, count - 1)
    wanted = nearest & near.inside & (iou > mean + variance.sqrt())
    return Claims(closeness * torch.where(wanted.any(1, keepdim=True), wanted, near.home), iou, fit)


def most_for_atss(levels: int) -> int:
    """By Cantelli's inequality, at most half of any numbers lie a deviation above their mean."""
    return NEAREST * levels // 2


def dynamic_soft(near: Surroundings, fit: Tensor, logits: Tensor, top_k: int) -> Claims:
    """The lowest-cost cells, as many as an object's `top_k` best IoUs add up to (Lyu et al. 2022, Eq. 1 to 4)."""
    other_classes = quality_focal(logits.float()).sum(1)[near.cells] - quality_focal(near.logits)
    distance = near.truth[..., :2].square().sum(-1).sqrt().clamp(max=2 * WINDOW)
    cost = other_classes + quality_focal(near.logits, fit) - 3 * fit.log() + 10 ** (distance - 3)
    eligible = near.inside & (fit >= LEAST_PROBIOU)
    eligible = torch.where(eligible.any(1, keepdim=True), eligible, near.home)
    cheapness, top_k = eligible / (1 + cost), min(top_k, cost.shape[1])
    count = (fit * eligible).topk(top_k, dim=1).values.sum(1, keepdim=True).floor().clamp(min=1)
    places = torch.arange(top_k, device=cost.device) < count
    wanted = torch.zeros_like(eligible).scatter(1, cheapness.topk(top_k, dim=1).indices, places)
    return Claims(cheapness * wanted, cheapness, fit)


def _span(centres: Tensor, length: int) -> Tensor:
    """(T, n) the rows or columns around (T, 1) positions, moved inwards at the edges of the map."""
    count = min(WINDOW, length)
    return (centres.floor().long() - WINDOW // 2).clamp(0, length - count) + torch.arange(count, device=centres.device)


def _highest(values: Tensor, count: int) -> Tensor:
    """Marks the `count` highest of each row."""
    places = values.topk(min(count, values.shape[1]), dim=1).indices
    return torch.zeros_like(values, dtype=torch.bool).scatter(1, places, True)


def _only(places: Tensor, like: Tensor) -> Tensor:
    return torch.arange(like.shape[1], device=like.device) == places[:, None]
