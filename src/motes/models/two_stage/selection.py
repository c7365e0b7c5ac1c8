"""NMS with fixed shapes: from a candidate box at every anchor to a fixed number of proposals."""

import torch
from torch import Tensor

from motes.models.two_stage.coding import from_midpoints
from motes.models.two_stage.feature_table import FeatureTable, take
from motes.models.two_stage.matching import iou

# A candidate that overlaps a better one by more than this is at the same object.
_SAME_OBJECT = 0.5


def select(
    grid: FeatureTable,
    predicted: Tensor,
    logits: Tensor,
    considered: int,
    count: int,
    most_iou: float,
    least_logit: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Of each image's `considered` best candidates (B, N, 4 or 6), `count` that do not repeat a better one.

    Greedy NMS is a loop over the boxes. Here a candidate is compared only with those made at the 3x3 cells around
    its own centre, on every level, since that is where the best candidates at the same object come from.

    Prediction gives `least_logit`. Lower candidates are dropped, and every object gets one proposal before any gets a
    second, or a few hundred clear objects would use up all of them and hide the faint ones.

    Returns:
        Proposals (B, count, 4 or 5), and (B, count) which are real and do not just fill the shape. They are in the
        order of their anchors, so that rounding which swaps two scores changes nothing.
    """
    batch, anchors = logits.shape
    scores, numbers = logits.topk(considered)
    boxes = take(predicted, numbers)[..., :4].reshape(-1, 1, 4)
    rivals = grid.around(boxes[:, 0, :2], 3, anchors // grid.cells)[0]
    listed, own = rivals.reshape(batch, -1), scores.reshape(-1, 1)
    theirs = logits.gather(1, listed).reshape_as(rivals)
    better = (theirs > own) | ((theirs == own) & (rivals < numbers.reshape(-1, 1)))
    overlaps = iou(take(predicted, listed)[..., :4].reshape(-1, rivals.shape[1], 4), boxes)
    nearest = torch.where(better, overlaps, 0.0).amax(1).reshape_as(scores)

    dropped, places = nearest > most_iou, torch.arange(considered, device=logits.device)
    if least_logit is not None:
        dropped, places = dropped | (scores < least_logit), places + anchors * (nearest > _SAME_OBJECT).long()
    best = (places + 2 * anchors * dropped.long()).topk(count, largest=False).indices
    numbers = (numbers + anchors * dropped.long()).gather(1, best).topk(count, largest=False).values
    real = numbers < anchors
    proposals = take(predicted, numbers - anchors * (~real).long())
    return from_midpoints(proposals) if predicted.shape[2] == 6 else proposals, real
