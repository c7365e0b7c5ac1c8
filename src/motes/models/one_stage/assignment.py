"""Label assignment: which cells are positives for which objects.

An object competes for a small window of cells on each level, so memory grows with the objects and not with
objects times cells. Cells are numbered level by level, then by image, row and column. Every shape here follows
from the shapes of the inputs, so a step can be replayed as a graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from motes.models.iou_loss import overlap, turned_back
from motes.models.network import IGNORED, Targets
from motes.models.one_stage.coders import Coder

WINDOW = 5
POSITIVES = 10
# Pixels added to both boxes' sides when they are compared, so that a near miss of a 2 px object still ranks.
SLACK = 2.0
# The lowest target score of an object's best cell, however poor its box still is.
LEAST_QUALITY = 0.2


class Level(NamedTuple):
    """A map of a batch: its stride in pixels, and its shape."""

    stride: int
    batch: int
    height: int
    width: int


class Assignment(NamedTuple):
    """The K cells that each of T targets chose.

    Attributes:
        cells: (T, K) cell numbers.
        truth: (T, K, 6) the object, relative to the cell's centre and in units of its stride, and then that stride.
        quality: (T, K) the score to learn there. Zero where the cell is not one of the object's positives.
        trained: (cells,) false where a cell is neither a positive nor known to be background.
    """

    cells: Tensor
    truth: Tensor
    quality: Tensor
    taught: Tensor


class Claims(NamedTuple):
    """How each of T targets ranks the C cells near it. All are (T, C).

    Attributes:
        rank: Higher for the cells that it wants more, and zero for those that it does not want.
        bid: From 0 to 1. A cell that several want goes to the highest.
        weight: Its positives' scores are in proportion to this.
    """

    rank: Tensor
    bid: Tensor
    weight: Tensor


@torch.no_grad()
def assign(
    logits: Tensor,
    parameters: Tensor,
    levels: Sequence[Level],
    targets: Targets,
    coder: Coder,
    top_k: int = POSITIVES,
    score_power: float = 0.5,
) -> Assignment:
    """Task-aligned assignment (Feng et al. 2021) from logits (cells, classes) and parameters (cells, channels)."""
    cells, truth, eligible = _windows(levels, targets, coder.reach)
    offset, size = coder.compare(parameters[cells].float(), truth)
    slack = SLACK / truth[..., 5:]
    iou = overlap(offset, size + slack, truth[..., 2:4] + slack)
    score = logits[cells, targets.labels.clamp(min=0)[:, None]].float().sigmoid()
    fitness = torch.where(eligible, (score + 1e-9) ** score_power * (iou + 0.01) ** 6, 0)
    return settle(Claims(fitness, iou, fitness), top_k, cells, truth, iou, levels, targets)


def settle(
    claims: Claims, most: int, cells: Tensor, truth: Tensor, iou: Tensor, levels: Sequence[Level], targets: Targets
) -> Assignment:
    """Give each target those of its `most` first choices that it wins. Its best is to score its best `iou`, (T, C)."""
    rank, chosen = claims.rank.topk(min(most, cells.shape[1]), dim=1)
    cells, iou, bid, weight = (x.gather(1, chosen) for x in (cells, iou, claims.bid, claims.weight))
    truth = truth.gather(1, chosen[..., None].expand(-1, -1, truth.shape[2]))
    won = _settle_contests(cells, bid, rank > 0, sum(level.batch * level.height * level.width for level in levels))
    weight, best_iou = weight * won, (iou * won).amax(1, keepdim=True)
    quality = weight / (weight.amax(1, keepdim=True) + 1e-30) * best_iou.clamp(min=LEAST_QUALITY)

    # An object that lost every cell to its neighbours must not be trained as background.
    shielded = (targets.labels == IGNORED) | ((targets.labels >= 0) & ~won.any(1))
    covered = torch.cat([_cover(level, targets, shielded) for level in levels])
    positive = torch.zeros_like(covered, dtype=torch.float32).index_add_(0, cells.flatten(), won.flatten().float())
    return Assignment(cells, truth, quality, ~covered | (positive > 0))


def _windows(levels: Sequence[Level], targets: Targets, reach: float) -> tuple[Tensor, Tensor, Tensor]:
    """For the C cells near each target: numbers (T, C), truth (T, C, 6), eligibility (T, C)."""
    rectangles = targets.rectangles[:, None]
    steps = torch.arange(WINDOW**2, device=rectangles.device)
    parts, first = [], 0
    for stride, batch, height, width in levels:
        x = (rectangles[..., 0] / stride).floor().long() + (steps % WINDOW - WINDOW // 2)
        y = (rectangles[..., 1] / stride).floor().long() + (steps // WINDOW - WINDOW // 2)
        cells = first + (targets.images[:, None] * height + y.clamp(0, height - 1)) * width + x.clamp(0, width - 1)
        offset = rectangles[..., :2] / stride - (torch.stack([x, y], -1) + 0.5)
        size, angle = (rectangles[..., 2:4] / stride).expand_as(offset), rectangles[..., 4].expand_as(x)
        # Widened to two of the finest cells, the smallest box holds a cell's centre wherever it lies.
        half = (size / 2).clamp(min=levels[0].stride / stride)
        apart = turned_back(offset, angle).abs()
        eligible = (apart <= half).all(-1) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        if stride < levels[-1].stride:
            eligible = eligible & (apart + size / 2 <= reach).all(-1)
        truth = torch.cat([offset, size, angle[..., None], torch.full_like(angle, stride)[..., None]], -1)
        parts.append((cells, truth, eligible & (targets.labels[:, None] >= 0)))
        first += batch * height * width
    cells, truth, eligible = (torch.cat(column, 1) for column in zip(*parts, strict=True))
    return cells, truth, eligible


def _settle_contests(cells: Tensor, offer: Tensor, claimed: Tensor, count: int) -> Tensor:
    """(T, K) which claims win their cell: an object's first choice beats others' later ones, then the higher offer."""
    first_choice = torch.arange(cells.shape[1], device=cells.device) == 0
    rows = torch.arange(len(cells), dtype=offer.dtype, device=cells.device)[:, None]
    # The second round leaves one winner even between twin labels.
    for bid in (offer + first_choice, rows):
        bids = torch.where(claimed, bid, -1)
        highest = bids.new_full((count,), -1).scatter_reduce_(0, cells.flatten(), bids.flatten(), "amax")
        claimed = claimed & (bids == highest[cells])
    return claimed


def _cover(level: Level, targets: Targets, selected: Tensor) -> Tensor:
    """Which cells of a level the selected targets touch, flattened: marks at the corners, summed along both axes."""
    stride, batch, height, width = level
    x, y, w, h, angle = targets.rectangles.unbind(1)
    cos, sin = angle.cos().abs(), angle.sin().abs()
    across, down = (w * cos + h * sin) / 2, (w * sin + h * cos) / 2
    left = ((x - across) / stride).floor().clamp(0, width).long()
    right = ((x + across) / stride).ceil().clamp(0, width).long()
    top = targets.images * (height + 1) + ((y - down) / stride).floor().clamp(0, height).long()
    bottom = targets.images * (height + 1) + ((y + down) / stride).ceil().clamp(0, height).long()
    corners = torch.cat([top, top, bottom, bottom]) * (width + 1) + torch.cat([left, right, left, right])
    one = selected.float()
    marks = one.new_zeros(batch * (height + 1) * (width + 1)).index_add_(0, corners, torch.cat([one, -one, -one, one]))
    return (marks.view(batch, height + 1, width + 1).cumsum(1).cumsum(2)[:, :height, :width] > 0).flatten()
