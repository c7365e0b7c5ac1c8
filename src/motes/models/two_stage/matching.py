"""Label assignment for anchors and proposals, for a whole batch at once.

An object is compared only with the anchors near it, and with the few hundred that were sampled from its image.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from motes.geometry.oriented import polygon_iou, rectangle_to_corners
from motes.models.iou_loss import overlap, turned_back
from motes.models.network import IGNORED, Targets
from motes.models.two_stage.feature_table import FeatureTable

Measure = Callable[[Tensor, Tensor], Tensor]
# From the anchors (T, K, 4) near each object (T, 1, 4), and which exist (T, K): its bids for them, or -1.
Rule = Callable[[Tensor, Tensor, Tensor], Tensor]

_WINDOW = 5
_PAIRS_AT_ONCE = 2**23
# A box is not trained as background if it overlaps an ignored region this much, or is centred this few pixels from it.
_SHIELDING_IOU, _SHIELDING_MARGIN = 0.3, 2.0


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Of horizontal boxes (..., 4), pair by pair."""
    return overlap(a[..., :2] - b[..., :2], a[..., 2:4], b[..., 2:4])


def receptive_fit(anchors: Tensor, boxes: Tensor) -> Tensor:
    """RFLA (Xu et al. 2022): 1 / (1 + KL(anchor, box)), each being a Gaussian whose deviations are its half sides."""
    ratio, apart = anchors[..., 2:4] / boxes[..., 2:4], 2 * (anchors[..., :2] - boxes[..., :2]) / boxes[..., 2:4]
    return 1 / (1 + ((ratio.square() + apart.square() - 1) / 2 - ratio.log()).sum(-1))


def mining_threshold(boxes: Tensor, most: float) -> Tensor:
    """CFINet (Yuan et al. 2023): the IoU at which an anchor learns each of (..., 4) boxes, lower for small ones."""
    return (0.25 + 0.15 * ((boxes[..., 2] * boxes[..., 3]).sqrt() / 12).log2()).clamp(0.2, most)


def by_overlap(least: Tensor | float) -> Rule:
    """An object claims every anchor of at least this IoU, and always its best one. Ties go to the nearest."""

    def rule(anchors: Tensor, objects: Tensor, exists: Tensor) -> Tensor:
        fit = iou(anchors, objects)
        first = _best(fit - 1e-5 * (anchors[..., :2] - objects[..., :2]).abs().sum(-1), exists, 1)
        return torch.where(first | (exists & (fit >= least)), fit + first, -1)

    return rule


def by_receptive_field(anchors: Tensor, objects: Tensor, exists: Tensor) -> Tensor:
    """RFLA's rule: an object wants its three best anchors, and the best when all are a tenth smaller."""
    fit = receptive_fit(anchors, objects)
    shrunk = receptive_fit(torch.cat([anchors[..., :2], 0.9 * anchors[..., 2:]], -1), objects)
    return torch.where(_best(fit, exists, 3) | _best(shrunk, exists, 1), fit + _best(fit, exists, 1), -1)


def highest_bids(slots: Tensor, bids: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From (T, K) bids for `count` slots: each slot's highest, or -1, and the row that it came from."""
    highest = bids.new_full((count,), -1).scatter_reduce_(0, slots.flatten(), bids.flatten(), "amax")
    rows = torch.where(
        bids == highest[slots], torch.arange(len(bids), dtype=bids.dtype, device=bids.device)[:, None], 0
    )
    return highest, bids.new_zeros(count).scatter_reduce_(0, slots.flatten(), rows.flatten(), "amax").long()


def claim(grid: FeatureTable, anchors: Tensor, objects: Targets, rule: Rule) -> tuple[Tensor, Tensor]:
    """Which of the anchors (B, N, 4) are positives, and the rows of their objects, both (B, N).

    Where objects want the same anchor, a first choice beats a later one, and then the higher IoU wins.
    """
    batch, count = anchors.shape[:2]
    numbers, exists = grid.around(objects.rectangles[:, :2], _WINDOW, count // grid.cells)
    images = objects.images[:, None]
    bids = rule(anchors[images, numbers], objects.rectangles[:, None, :4], exists)
    bids = torch.where(objects.labels[:, None] >= 0, bids, -1)
    highest, rows = highest_bids(images * count + numbers, bids, batch * count)
    return (highest >= 0).view(batch, count), rows.view(batch, count)


class ProposalMatches(NamedTuple):
    """For boxes (B, R): the best IoU with an object or -1, that object's row, and whether a region hides the box."""

    fit: Tensor
    rows: Tensor
    shielded: Tensor


def match(boxes: Tensor, objects: Targets, measure: Measure | None = None) -> ProposalMatches:
    """Compare boxes (B, R, 4 or 5) with all the objects of their images, by exact IoU or by `measure`."""
    batch, count = boxes.shape[:2]
    fit, rows = boxes.new_full((batch * count,), -1), boxes.new_zeros(batch * count, dtype=torch.long)
    shields, step = boxes.new_zeros(batch, count), max(1, _PAIRS_AT_ONCE // count)
    for start in range(0, len(objects.labels), step):
        images, rectangles, labels = (column[start : start + step] for column in objects[:3])
        mine, truth = boxes[images], rectangles[:, None]
        offset, size = _seen_from(truth, mine)
        bids = overlap(offset, size, truth[..., 2:4])
        hidden = (bids >= _SHIELDING_IOU) | (offset.abs() <= truth[..., 2:4] / 2 + _SHIELDING_MARGIN).all(-1)
        shields.index_add_(0, images, (hidden & (labels == IGNORED)[:, None]).float())

        bids = torch.where((labels >= 0)[:, None], measure(mine, truth) if measure else bids, -1)
        slots = images[:, None] * count + torch.arange(count, device=boxes.device)
        turned = boxes.shape[2] == 5
        # For rotated boxes that IoU was an estimate, and the two best objects are measured exactly.
        for _ in range(2 if turned else 1):
            found, bidders = highest_bids(slots, bids, batch * count)
            if turned:
                bids = torch.where(bidders[slots] == torch.arange(len(bids), device=boxes.device)[:, None], -1, bids)
                exact = polygon_iou(*map(rectangle_to_corners, (boxes.flatten(0, 1), rectangles[bidders])))
                found = torch.where(found >= 0, exact.float(), -1)
            fit, rows = torch.maximum(fit, found), torch.where(found > fit, start + bidders, rows)
    return ProposalMatches(fit.view(batch, count), rows.view(batch, count), shields > 0)


def sample(positive: Tensor, negative: Tensor, count: int, most_positive: int) -> tuple[Tensor, Tensor]:
    """Draw `count` of each image's (B, N) boxes: positives first, then negatives and, if those run out, any.

    Returns:
        Their numbers, and which of them are the positives, both (B, count).
    """
    lots = torch.rand(positive.shape, device=positive.device)
    drawn = positive & (lots >= torch.where(positive, lots, -1).topk(most_positive).values[:, -1:])
    numbers = (lots + 2 * negative + 4 * drawn).topk(count).indices
    return numbers, drawn.gather(1, numbers)


def _best(values: Tensor, exists: Tensor, count: int) -> Tensor:
    best = torch.where(exists, values, -torch.inf).topk(count).indices
    return torch.zeros_like(exists).scatter_(1, best, exists.gather(1, best))


def _seen_from(truth: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets of boxes and their extents, both (..., 2), along the axes of `truth`."""
    offset, size = boxes[..., :2] - truth[..., :2], boxes[..., 2:4]
    if boxes.shape[-1] == 4:
        return offset, size
    angle = boxes[..., 4:] - truth[..., 4:]
    return turned_back(offset, truth[..., 4]), size * angle.cos().abs() + size.flip(-1) * angle.sin().abs()
