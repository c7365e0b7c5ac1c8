"""A batch's labels by image, and the noised copies of them that the decoder learns to restore."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from motes.models.network import IGNORED, Targets

# The share of denoising queries whose class is drawn anew.
_RELABELLED = 0.25


class Labels(NamedTuple):
    """Boxes are centres and sizes, in shares of the image's width and height. Short rows are filled up with zeros.

    Attributes:
        boxes: (B, M, 4) the objects of each image, in random order.
        classes: (B, M).
        counts: how many objects each image has.
        ignored: (B, R, 4) the regions that teach nothing.
    """

    boxes: Tensor
    classes: Tensor
    counts: list[int]
    ignored: Tensor

    @classmethod
    def of(cls, targets: Targets, batch: int, height: int, width: int) -> Self:
        """On the host, which has to know the counts."""
        order = torch.randperm(len(targets.labels))
        images, rectangles, labels = (column.cpu()[order] for column in targets[:3])
        boxes = rectangles[:, :4] / torch.tensor([width, height, width, height])

        def by_image(column: Tensor, chosen: Tensor) -> Tensor:
            return pad_sequence([column[chosen & (images == image)] for image in range(batch)], batch_first=True)

        real = labels >= 0
        counts = images[real].bincount(minlength=batch).tolist()
        return cls(by_image(boxes, real), by_image(labels, real), counts, by_image(boxes, labels == IGNORED))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.boxes.to(device), self.classes.to(device), self.counts, self.ignored.to(device))


class Noised(NamedTuple):
    """N queries for contrastive denoising (Zhang et al. 2022), in groups. Each has a near and a far copy of an object.

    Attributes:
        boxes, classes: (B, N, 4) and (B, N), with their noise.
        real: (B, N) false where an image has too few objects to fill its row.
        matches: (B, N) the object that a near copy is to restore. Far copies are background, and have -1.
        groups: (N,) a query sees only those of its own group.
    """

    boxes: Tensor
    classes: Tensor
    real: Tensor
    matches: Tensor
    groups: Tensor

    @classmethod
    def of(cls, labels: Labels, most: int, classes: int) -> Self:
        """Up to `most` pairs an image. One with more objects than that has some of them copied, which bounds N."""
        objects = min(most, labels.boxes.shape[1])
        slots = torch.arange(2 * objects * (most // max(1, objects)))
        source, far, groups = slots % objects, slots // objects % 2, slots // (2 * objects)
        real = source < torch.tensor(labels.counts)[:, None]
        boxes, original = labels.boxes[:, source], labels.classes[:, source]
        # A side moves either way by up to half of the box in a near copy, and by half to all of it in a far one.
        moves = (torch.rand_like(boxes) + far[:, None]) * (torch.randint_like(boxes, 2) - 0.5)
        centres, sizes = boxes[..., :2], boxes[..., 2:]
        low = (centres + sizes * (moves[..., :2] - 0.5)).clamp(0, 1)
        high = (centres + sizes * (moves[..., 2:] + 0.5)).clamp(0, 1)
        relabelled = torch.where(torch.rand(real.shape) < _RELABELLED, torch.randint(classes, real.shape), original)
        matches = torch.where(real & (far == 0), source, -1)
        return cls(torch.cat([(low + high) / 2, (high - low).abs()], -1), relabelled, real, matches, groups)

    def to(self, device: torch.device) -> Self:
        return type(self)(*(column.to(device) for column in self))

    def mask(self, ordinary: int) -> Tensor:
        """Minus infinity where a row may not see a column, among these queries and the `ordinary` ones after them."""
        groups = torch.nn.functional.pad(self.groups, (0, ordinary), value=-1)
        return torch.where((groups == -1) | (groups == groups[:, None]), 0.0, -torch.inf)
