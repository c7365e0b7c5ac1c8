"""Box voting (Gidaris and Komodakis 2015): a box that survives NMS becomes the mean of those that it suppressed."""

import numpy as np

from motes.geometry.iou import Neighbours, Shapes
from motes.geometry.nms import overlapping_pairs

# A voter needs this fraction of the winner's score. So a box is the same at any threshold that keeps it.
_MIN_FRACTION = 1 / 3
_MIN_SCORE = 0.05


def lowest_voter(threshold: float) -> float:
    """The lowest score that can vote for a box that scores `threshold`."""
    return min(threshold, max(_MIN_FRACTION * threshold, _MIN_SCORE))


def box_voting(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, iou: float) -> np.ndarray:
    """The K rows of (N, 4) boxes that `nms` has `kept` at `iou`, each averaged by score with those it removed."""
    winners, result = Shapes.of(boxes[kept], labels[kept]), boxes[kept]
    able = np.flatnonzero((scores >= _MIN_SCORE) & np.isfinite(boxes).all(1))
    voters = Shapes.of(boxes[able], labels[able])
    winner, voter = overlapping_pairs(Neighbours(winners, voters, iou), winners, voters, iou)
    weights = scores[able[voter]].astype(np.float64)
    # Only the best box that overlaps a voter suppressed it. Votes for the others would pull neighbours together.
    np.minimum.at(remover := np.full(len(able), len(kept)), voter, winner)
    weights *= (winner == remover[voter]) & (weights >= _MIN_FRACTION * scores[kept[winner]])
    totals = np.bincount(winner, weights, len(kept))
    for side, values in enumerate(voters.sides):
        sums = np.bincount(winner, weights * values[voter], len(kept))
        np.divide(sums, totals, out=result[:, side], where=totals > 0, casting="same_kind")
    return result
