"""RT-DETR's matching and loss, for all layers and images at once, so that a step waits for the device only once here.

Logits are (L, B, Q, classes) and boxes (L, B, Q, 4), for the Q queries of B images at L layers.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from motes.models.families.rtdetr.labels import Labels
from motes.models.iou_loss import overlap
from motes.utils.errors import import_extra

# The weights of the class, L1 and GIoU costs in matching.
_COSTS = (2.0, 5.0, 2.0)
# `overlap` guards its divisions for boxes in cells. In fractions of an image, a small box would be lost in that guard.
_MAGNIFIED = 1024.0


@dataclass(frozen=True, kw_only=True)
class SetLoss:
    """The weights of the varifocal loss, and of the GIoU and L1 losses on boxes."""

    class_weight: float = 1.0
    box_weight: float = 2.0
    l1_weight: float = 5.0

    def terms(
        self, logits: Tensor, boxes: Tensor, matches: Tensor, labels: Labels, real: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The class loss and the box loss, summed over layers and queries.

        `matches`, (L, B, Q), holds each query's object, or -1. Only queries that are `real`, (B, Q), are trained.
        """
        matched, images = matches >= 0, torch.arange(logits.shape[1], device=logits.device)[:, None]
        # One more column, of zeros, for -1 to point at.
        truth, classes = (
            F.pad(labels.boxes, (0, 0, 0, 1))[images, matches],
            F.pad(labels.classes, (0, 1))[images, matches],
        )
        compared = _compared(boxes, truth)
        costs = self.box_weight * (1 - overlap(*compared, "giou")) + self.l1_weight * (boxes - truth).abs().sum(-1)

        own = matched[..., None] & (classes[..., None] == torch.arange(logits.shape[3], device=logits.device))
        quality = own * overlap(*compared).detach()[..., None]
        weights = torch.where(own, quality, 0.75 * logits.detach().sigmoid().square())
        apart = (boxes.detach()[..., None, :2] - labels.ignored[:, None, :, :2]).abs()
        taught = matched | ~(apart < labels.ignored[:, None, :, 2:] / 2).all(-1).any(-1)
        weights = weights * (taught if real is None else taught & real)[..., None]
        entropy = F.binary_cross_entropy_with_logits(logits, quality, weights, reduction="sum")
        return self.class_weight * entropy, (costs * matched).sum()


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, labels: Labels) -> Tensor:
    """(L, B, Q) each query's object, or -1, at the least total cost.

    In an image with more objects than queries every query gets one, so the rest are not trained as background.
    """
    solve = import_extra("scipy.optimize", "rtdetr").linear_sum_assignment
    matches = torch.full(logits.shape[:3], -1)
    costs = [
        _costs(logits[:, image], boxes[:, image], labels.boxes[image, :count], labels.classes[image, :count])
        for image, count in enumerate(labels.counts)
    ]
    # A step that overflowed is dropped later, and must get that far.
    for image, layers in enumerate(torch.cat(costs, 2).nan_to_num(1e6, 1e6, 1e6).cpu().split(labels.counts, 2)):
        for layer, cost in enumerate(layers):
            queries, objects = solve(cost.numpy())
            matches[layer, image, torch.from_numpy(queries)] = torch.from_numpy(objects)
    return matches.to(logits.device)


def _costs(logits: Tensor, boxes: Tensor, truth: Tensor, classes: Tensor) -> Tensor:
    """(L, Q, M) for one image. The class cost is the focal loss as an object minus that as background."""
    logits, boxes = logits[..., classes], boxes[:, :, None]
    focal = 0.25 * (-logits).sigmoid().square() * F.softplus(-logits) - 0.75 * logits.sigmoid().square() * F.softplus(
        logits
    )
    parts = focal, (boxes - truth).abs().sum(-1), -overlap(*_compared(boxes, truth), "giou")
    return _COSTS[0] * parts[0] + _COSTS[1] * parts[1] + _COSTS[2] * parts[2]


def _compared(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    boxes, truth = boxes * _MAGNIFIED, truth * _MAGNIFIED
    return boxes[..., :2] - truth[..., :2], boxes[..., 2:], truth[..., 2:]
