"""Region proposal networks: a candidate box and an objectness logit for every anchor.

Candidates are (B, N, 4) or, for oriented boxes, (B, N, 6) as `to_midpoints` gives them, and so are the objects here.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.network import Targets
from motes.models.two_stage.coding import Deltas
from motes.models.two_stage.feature_table import FINEST_STRIDE, FeatureTable, table_of, take
from motes.models.two_stage.matching import (
    Measure,
    Rule,
    by_overlap,
    by_receptive_field,
    claim,
    iou,
    match,
    mining_threshold,
    receptive_fit,
    sample,
)

RATIOS = (0.5, 1.0, 2.0)
# The theoretical receptive fields of ResNet-50's pyramid, in pixels. RFLA's anchors are half as large.
_RECEPTIVE_FIELDS = (35, 91, 267, 427, 555)
_MIDPOINT_SPREAD = 0.5
# Eq. 13's gamma, and ten times that for the IoU loss of each stage.
_OBJECTNESS_WEIGHT, _OVERLAP_WEIGHT = 0.9, 9.0
# The coarse stage's loss is divided by one in this many anchors.
_ANCHORS_A_SAMPLE = 50


class AnchorSample(NamedTuple):
    """Sampled anchors, each (B, S): their numbers, which are positives, which have a loss, and their objects' rows."""

    numbers: Tensor
    positive: Tensor
    taught: Tensor
    rows: Tensor

    def objectness_loss(self, logits: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(logits.float(), self.positive.float(), reduction="none")
        return self.mean(losses * self.taught)

    def mean(self, losses: Tensor) -> Tensor:
        return losses.sum() / self.taught.sum().clamp(min=1)


class Proposer(nn.Module, ABC):
    """Reads the maps of `levels` levels."""

    levels: int

    @abstractmethod
    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Candidates and their logits (B, N), in float32."""

    @abstractmethod
    def learn(self, maps: Sequence[Tensor], objects: Targets, samples: int) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """What `forward` gives, without gradients, and the loss terms from `samples` anchors of each image."""


class AnchorProposer(Proposer):
    """Faster R-CNN's region proposal network, or Oriented R-CNN's.

    Args:
        anchor: the anchors' side in strides. None stands for RFLA's anchors and its assignment.
    """

    levels = 5
    _DELTAS = Deltas(1.0, 1.0)

    def __init__(self, width: int, oriented: bool, anchor: float | None) -> None:
        super().__init__()
        self._by_field = anchor is None
        self._sides = [
            field / 2 if anchor is None else anchor * (FINEST_STRIDE << level)
            for level, field in enumerate(_RECEPTIVE_FIELDS)
        ]
        self._outputs = 7 if oriented else 5
        self.hidden = nn.Conv2d(width, width, 3, padding=1)
        self.output = quiet(nn.Linear(width, len(RATIOS) * self._outputs), 0.01)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        outputs = self._raw(maps)
        return _predict(self._DELTAS, FeatureTable(maps).anchors(self._sides, RATIOS), outputs), outputs[..., 0]

    def learn(self, maps: Sequence[Tensor], objects: Targets, samples: int) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        grid, outputs = FeatureTable(maps), self._raw(maps)
        anchors = grid.anchors(self._sides, RATIOS).expand(len(outputs), -1, -1)
        if self._by_field:
            sampled = _sample_anchors(grid, anchors, objects, samples, by_receptive_field, 0.8, receptive_fit)
        else:
            sampled = _sample_anchors(grid, anchors, objects, samples, by_overlap(0.7), 0.3)
        chosen, truth = take(outputs, sampled.numbers), objects.rectangles[sampled.rows]
        deltas = self._DELTAS.encode(take(anchors, sampled.numbers), truth[..., :4])
        errors = _smooth_l1(chosen[..., 1:], torch.cat([deltas, truth[..., 4:] / _MIDPOINT_SPREAD], -1))
        terms = {
            "objectness": sampled.objectness_loss(chosen[..., 0]),
            "proposal": sampled.mean(errors * sampled.positive),
        }
        return _predict(self._DELTAS, anchors, outputs.detach()), outputs[..., 0].detach(), terms

    def _raw(self, maps: Sequence[Tensor]) -> Tensor:
        """(B, N, 5 or 7): a logit, then deltas."""
        levels = [self.output(self.hidden(x).relu_().permute(0, 2, 3, 1)).flatten(1, 2) for x in maps]
        return torch.cat(levels, 1).reshape(maps[0].shape[0], -1, self._outputs).float()


class CoarseToFineProposer(Proposer):
    """CFINet's (Yuan et al. 2023): one anchor a cell is moved towards an object, and then scored and moved again.

    The second stage is a deformable 3x3 convolution whose taps span the moved anchor.

    Args:
        anchor: the anchors' side in strides.
        mining_cap: the highest IoU that the first stage asks of an anchor.
    """

    levels = 4
    _COARSE, _FINE = Deltas(0.1, 0.5), Deltas(0.05, 0.1)

    def __init__(self, width: int, oriented: bool, anchor: float, mining_cap: float) -> None:
        super().__init__()
        self._sides = [anchor * (FINEST_STRIDE << level) for level in range(self.levels)]
        self._mining_cap = mining_cap
        self.dilated = nn.Conv2d(width, width, 3, padding=3, dilation=3, bias=False)
        self.coarse = quiet(nn.Linear(width, 4), 0.01)
        self.deformable = nn.Linear(9 * width, width, bias=False)
        self.fine = quiet(nn.Linear(width, 7 if oriented else 5), 0.01)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        grid = FeatureTable(maps)
        table, _, moved = self._move(grid, maps)
        return self._refine(grid, table, moved, grid.places()[1].expand(moved.shape[0], -1))

    def learn(self, maps: Sequence[Tensor], objects: Targets, samples: int) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        grid = FeatureTable(maps)
        table, anchors, moved = self._move(grid, maps)
        rule = by_overlap(mining_threshold(objects.rectangles, self._mining_cap)[:, None])
        mined, rows = claim(grid, anchors.expand_as(moved), objects, rule)
        coarse = ((1 - iou(moved, objects.rectangles[rows])) * mined).mean() * _ANCHORS_A_SAMPLE

        # Only the sampled cells have a loss, so they alone go through the second stage with a gradient.
        moved, levels = moved.detach(), grid.places()[1]
        sampled = _sample_anchors(grid, moved, objects, samples, by_overlap(0.7), 0.7)
        predicted, logits = self._refine(grid, table, take(moved, sampled.numbers), levels[sampled.numbers])
        truth = objects.rectangles[sampled.rows]
        errors = _OVERLAP_WEIGHT * (1 - iou(predicted, truth))
        errors = errors + _smooth_l1(predicted[..., 4:] / _MIDPOINT_SPREAD, truth[..., 4:] / _MIDPOINT_SPREAD)
        terms = {
            "objectness": _OBJECTNESS_WEIGHT * sampled.objectness_loss(logits),
            "proposal": _OVERLAP_WEIGHT * coarse + sampled.mean(errors * sampled.positive),
        }
        with torch.no_grad():
            return *self._refine(grid, table.detach(), moved, levels.expand(len(moved), -1)), terms

    def taps(self, grid: FeatureTable, table: Tensor, boxes: Tensor, levels: Tensor) -> Tensor:
        """The deformable convolution, (B * K, C), over the corners, mid-sides and centres of boxes (B, K, 4)."""
        images = torch.arange(boxes.shape[0], device=boxes.device)[:, None].expand_as(levels).flatten()
        x, y, width, height = (boxes[..., column].reshape(-1, 1, 1, 1, 1) for column in range(4))
        across = x + width * (torch.arange(3, device=boxes.device).float().reshape(3, 1, 1) - 1) / 2
        # A row of taps at a time, since all nine take nine times the pyramid's memory.
        top, middle, bottom = (
            F.linear(grid.read(table, images, levels.flatten(), across, y + share * height).flatten(1), weight)
            for share, weight in zip((-0.5, 0.0, 0.5), self.deformable.weight.chunk(3, 1), strict=True)
        )
        return top + middle + bottom

    def _move(self, grid: FeatureTable, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The first stage's features (B, N, C), which the second reads, the anchors (N, 4), and those moved."""
        table, anchors = table_of(self.dilated(x).relu_() for x in maps), grid.anchors(self._sides, [1.0])
        return table, anchors, self._COARSE.decode(anchors, self.coarse(table))

    def _refine(self, grid: FeatureTable, table: Tensor, boxes: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.fine(self.taps(grid, table, boxes, levels).relu_()).float()
        outputs = outputs.reshape(boxes.shape[0], -1, self.fine.out_features)
        return _predict(self._FINE, boxes, outputs), outputs[..., 0]


def quiet(layer: nn.Linear, spread: float) -> nn.Linear:
    """Make an output layer start near zero."""
    nn.init.normal_(layer.weight, std=spread)
    nn.init.zeros_(layer.bias)
    return layer


def _predict(deltas: Deltas, anchors: Tensor, outputs: Tensor) -> Tensor:
    boxes = deltas.decode(anchors, outputs[..., 1:5])
    return torch.cat([boxes, _MIDPOINT_SPREAD * outputs[..., 5:]], -1) if outputs.shape[-1] > 5 else boxes


def _smooth_l1(values: Tensor, wanted: Tensor) -> Tensor:
    return F.smooth_l1_loss(values, wanted, reduction="none", beta=1 / 9).sum(-1)


def _sample_anchors(
    grid: FeatureTable,
    anchors: Tensor,
    objects: Targets,
    samples: int,
    rule: Rule,
    background_below: float,
    measure: Measure | None = None,
) -> AnchorSample:
    """Sample anchors (B, N, 4), up to half of them positives. Only the sampled ones are tested for background."""
    claimed, rows = claim(grid, anchors, objects, rule)
    samples = min(samples, anchors.shape[1])
    numbers, positive = sample(claimed, ~claimed, samples, samples // 2)
    matches = match(take(anchors, numbers), objects, measure)
    background = ~claimed.gather(1, numbers) & (matches.fit < background_below) & ~matches.shielded
    return AnchorSample(numbers, positive, positive | background, rows.gather(1, numbers))
