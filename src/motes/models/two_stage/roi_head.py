"""The second stage: the class of each proposal and a better box for it, once or in a cascade."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.network import Targets
from motes.models.two_stage.coding import Deltas, from_midpoints, to_midpoints
from motes.models.two_stage.feature_table import BINS, take
from motes.models.two_stage.imitation import KEYS, Imitation, summariser
from motes.models.two_stage.matching import match, sample
from motes.models.two_stage.proposers import quiet
from motes.nn.dyfrdet.ldm import LDM, ldm_loss

# From images (N,) and boxes (N, 4 or 5) to their features (N, 7, 7, C).
Align = Callable[[Tensor, Tensor], Tensor]
_IMITATION_WEIGHT = 0.5


class SampleCounts(NamedTuple):
    """How many RoIs of an image have a loss, and how many of those may be positives."""

    samples: int
    positives: int


class RoIHead(nn.Module):
    """Stage `stage`, from 0, of a cascade (Cai and Vasconcelos 2018), in which each asks for closer boxes."""

    def __init__(
        self, stage: int, width: int, hidden: int, classes: int, oriented: bool, ldm: bool, imitation: bool
    ) -> None:
        super().__init__()
        self.least_iou = 0.5 + 0.1 * stage
        self.deltas = Deltas(*(spread / (stage + 1) for spread in (0.1, 0.2, 0.1)))
        self.summary = summariser(width) if imitation else None
        self.imitation = Imitation(width, classes) if imitation else None
        self.shared = nn.Sequential(
            nn.Linear(BINS**2 * width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, hidden), nn.ReLU(inplace=True)
        )
        # The background has a layer of its own, so that a model that is fine-tuned on other classes keeps it.
        self.classes, self.background = quiet(nn.Linear(hidden, classes), 0.01), quiet(nn.Linear(hidden, 1), 0.01)
        self.box = LDM(hidden, 4 + oriented, hidden) if ldm else quiet(nn.Linear(hidden, 4 + oriented), 0.001)

    def forward(self, pooled: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """From features (N, 7, 7, C) of boxes: logits (N, classes + 1), background last; better boxes; sigma."""
        features, logits, _ = self._classify(pooled)
        deltas, sigma = self._regress(features)
        return logits, self.deltas.decode(boxes, deltas), sigma

    def learn(
        self, align: Align, proposals: Tensor, real: Tensor, objects: Targets, counts: SampleCounts, last: bool
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Learn from a sample of proposals (B, R, 4 or 5), of which (B, R) are real.

        Returns:
            Unless this stage is the last, the next one's proposals and which are real. Then the loss terms.
        """
        copies, shown = self._copies(objects, len(proposals), counts.positives)
        proposals, real = torch.cat([proposals, copies], 1), torch.cat([real, shown], 1)
        matches = match(proposals, objects)
        close = matches.fit >= self.least_iou
        negative = real & ~close & ~matches.shielded
        numbers, positive = sample(real & close, negative, *counts)
        boxes = take(proposals, numbers)
        fit, rows, negative, real = (x.gather(1, numbers) for x in (matches.fit, matches.rows, negative, real))

        images = torch.arange(len(boxes), device=boxes.device)[:, None].expand_as(numbers)
        features, logits, summaries = self._classify(align(images.flatten(), boxes.flatten(0, 1)))
        wanted = torch.where(positive, objects.labels[rows], self.classes.out_features)
        entropy = F.cross_entropy(logits, wanted.flatten(), reduction="none").view_as(numbers)
        taught = positive | negative
        total = taught.sum().clamp(min=1)

        # Positives come first, and the others need a box only as proposals for a next stage.
        front = slice(counts.positives if last else None)
        boxes, rows, positive = boxes[:, front], rows[:, front], positive[:, front]
        deltas, sigma = self._regress(features.unflatten(0, numbers.shape)[:, front])
        target = torch.where(positive[..., None], self.deltas.encode(boxes, objects.rectangles[rows]), 0)
        errors = (deltas - target).abs().sum(-1) if sigma is None else ldm_loss(deltas, sigma, target)
        terms = {"class": (entropy * taught).sum() / total, "box": (errors * positive).sum() / total}

        if self.imitation is not None and summaries is not None:
            summaries, back = summaries.unflatten(0, numbers.shape), slice(-max(1, KEYS // len(boxes)), None)
            quality = torch.where(positive, (fit * (-entropy.detach()).exp())[:, front], -1)
            fronts = summaries[:, front].flatten(0, 1), rows.flatten(), objects.labels, quality.flatten()
            backs = summaries[:, back].flatten(0, 1), negative[:, back].flatten()
            terms["imitation"] = _IMITATION_WEIGHT * self.imitation(*fronts, *backs)
        return self.deltas.decode(boxes, deltas.detach()), real[:, front], terms

    def _classify(self, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """The shared features, the logits and, with imitation, each RoI's summary, which also weighs its channels."""
        summaries = None if self.summary is None else self.summary(pooled.permute(0, 3, 1, 2))
        if summaries is not None:
            pooled = pooled * (1 + summaries.softmax(1)).to(pooled.dtype)[:, None, None]
        features = self.shared(pooled.flatten(1))
        return features, torch.cat([self.classes(features), self.background(features)], 1).float(), summaries

    def _regress(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        return self.box(features) if isinstance(self.box, LDM) else (self.box(features).float(), None)

    def _copies(self, objects: Targets, batch: int, most: int) -> tuple[Tensor, Tensor]:
        """Up to `most` of each image's own objects as proposals, and which are real.

        They give positives before the first stage finds any. Each is moved a little, since an exact copy teaches that
        there is nothing to correct and no uncertainty.
        """
        mine = (objects.images == torch.arange(batch, device=objects.images.device)[:, None]) & (objects.labels >= 0)
        rows = (torch.rand(mine.shape, device=mine.device) + 2 * mine).topk(min(most, mine.shape[1])).indices
        boxes = objects.rectangles[rows]
        if boxes.shape[-1] == 5:  # Name their sides as the first stage would.
            boxes = from_midpoints(to_midpoints(boxes))
        return self.deltas.decode(boxes, 2 * torch.rand_like(boxes) - 1), mine.gather(1, rows)
