"""Box voting (Gidaris and Komodakis 2015): a box that survives suppression becomes the mean of its near copies."""

import numpy as np

from motes.geometry.iou import Neighbours, Shapes
from motes.geometry.nms import rivals

# A voter needs this share of the winner's score. So a box is the same at any threshold that keeps it.
_LEAST_SHARE = 1 / 3
_LEAST_SCORE = 0.05


def lowest_voter(threshold: float) -> float:
    """The score down to which boxes are needed, to settle those that score `threshold`."""
    return min(threshold, max(_LEAST_SHARE * threshold, _LEAST_SCORE))


def box_voting(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, kept: np.ndarray, iou: float) -> np.ndarray:
    """The K rows of (N, 4) boxes that `nms` has `kept` at `iou`, each averaged by score with those it removed."""
    winners, result = Shapes.of(boxes[kept], labels[kept]), boxes[kept]
    able = np.flatnonzero((scores >= _LEAST_SCORE) & np.isfinite(boxes).all(1))
    voters = Shapes.of(boxes[able], labels[able])
    winner, voter = rivals(Neighbours(winners, voters, iou), winners, voters, iou)
    weights = scores[able[voter]].astype(np.float64)
    # Only the best of its rivals removed a box. Votes for the others would pull neighbours together.
    np.minimum.at(remover := np.full(len(able), len(kept)), voter, winner)
    weights *= (winner == remover[voter]) & (weights >= _LEAST_SHARE * scores[kept[winner]])
    totals = np.bincount(winner, weights, len(kept))
    for side, values in enumerate(voters.sides):
        sums = np.bincount(winner, weights * values[voter], len(kept))
        np.divide(sums, totals, out=result[:, side], where=totals > 0, casting="same_kind")
    return result
