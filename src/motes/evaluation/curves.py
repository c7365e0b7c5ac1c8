"""Precision-recall curves: their area, and the score threshold at their best point."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from motes.evaluation.matching import Matches
from motes.evaluation.tables import Found
from motes.models.card import UNTUNED_THRESHOLD

Goal = Literal["f1", "count"]
_FEW_OBJECTS = 20  # With fewer, the best threshold of a class says more about the sample than about the model.


def average_precisions(
    found: Found, eligible: np.ndarray, matches: Sequence[Matches], objects: np.ndarray, recalls: Sequence[float] | None
) -> np.ndarray:
    """(overlaps, classes) from 0 to 1, and NaN for a class without objects.

    The envelope of a curve only steps at hits, so nothing here visits the other detections.

    Args:
        eligible: true for the detections that are false alarms unless they match.
        objects: (classes,) how many there are to find.
        recalls: where precision is sampled, or None for the whole area.
    """
    result = np.tile(np.where(objects, 0.0, np.nan), (len(matches), 1))
    points = None if recalls is None else np.array(recalls)
    before = np.concatenate([[0], eligible.cumsum()])
    starts = found.labels.searchsorted(np.arange(len(objects) + 1))
    for row, outcome in zip(result, matches, strict=True):
        matched = [rows[eligible[rows]] for rows in (outcome.hits, outcome.excused)]
        alarms, earlier = (before[at] - sum(rows.searchsorted(at) for rows in matched) for at in (outcome.hits, starts))
        bounds = outcome.hits.searchsorted(starts)
        for label in np.flatnonzero(np.diff(bounds)):
            wrong = alarms[bounds[label] : bounds[label + 1]] - earlier[label]
            right = np.arange(1, len(wrong) + 1)
            envelope = np.maximum.accumulate((right / (right + wrong))[::-1])[::-1]
            if points is None:
                row[label] = envelope.sum() / objects[label]
            else:
                reached = (right / objects[label]).searchsorted(points)
                row[label] = envelope[reached[reached < len(right)]].sum() / len(points)
    return result


def best_thresholds(
    scores: np.ndarray, labels: np.ndarray, hits: np.ndarray, objects: np.ndarray, goal: Goal = "f1"
) -> list[float]:
    """For each class, the threshold that serves `goal` best. One with few objects or no hit gets that of all together.

    Args:
        scores: (N,) of the detections that count, by class and then descending.
        labels: (N,) their classes.
        hits: (N,) for F1, true for those that found an object. For counting, true for those that bring their
            image's count nearer to the truth.
        objects: (classes,) how many there are to find.
    """
    bounds = labels.searchsorted(np.arange(len(objects) + 1))
    own = [
        _best(scores[low:high], hits[low:high], count, goal) if count >= _FEW_OBJECTS else None
        for low, high, count in zip(bounds[:-1], bounds[1:], objects, strict=True)
    ]
    pooled = None
    if None in own:
        order = np.argsort(-scores)
        pooled = _best(scores[order], hits[order], objects.sum(), goal)
    return [next(value for value in (threshold, pooled, UNTUNED_THRESHOLD) if value is not None) for threshold in own]


def _best(scores: np.ndarray, hits: np.ndarray, objects: int, goal: Goal) -> float | None:
    if not hits.any():
        return None
    cuts = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    right, kept = hits.cumsum()[cuts], cuts + 1
    last = cuts[(right / (kept + objects) if goal == "f1" else 2 * right - kept).argmax()]
    return float(scores[last : last + 2].mean())  # Halfway to the next score leaves room on both sides.
