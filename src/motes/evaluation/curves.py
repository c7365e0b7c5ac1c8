"""Precision-recall curves: their area, and the score threshold at their best point."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from motes.checkpoint.card import UNTUNED_THRESHOLD
from motes.evaluation.matching import Matches

type Goal = Literal["f1", "count"]
"""What default thresholds are chosen for."""

_FEW_OBJECTS = 20  # With fewer, the best threshold of a class says more about the sample than about the model.


def average_precisions(
    labels: np.ndarray,
    eligible: np.ndarray,
    matches: Sequence[Matches],
    objects: np.ndarray,
    recalls: Sequence[float] | None,
) -> np.ndarray:
    """(overlaps, classes) from 0 to 1, and NaN for a class without objects.

    Args:
        labels: the classes of the detections, which are sorted by class and then by descending score.
        eligible: true for the detections that are false positives unless they match.
        objects: (classes,) how many there are to find.
        recalls: where precision is sampled, or None for the whole area.
    """
    result = np.tile(np.where(objects, 0.0, np.nan), (len(matches), 1))
    points = None if recalls is None else np.array(recalls)
    for row, label, envelope in _envelopes(labels, eligible, matches, len(objects)):
        if points is None:
            result[row, label] = envelope.sum() / objects[label]
        else:
            result[row, label] = _sampled(envelope, objects[label], points).sum() / len(points)
    return result


def precision_curves(
    labels: np.ndarray, eligible: np.ndarray, outcome: Matches, objects: np.ndarray, recalls: np.ndarray
) -> np.ndarray:
    """(classes, recalls): the best precision at each recall or beyond. Otherwise as `average_precisions`."""
    result = np.tile(np.where(objects, 0.0, np.nan)[:, None], len(recalls))
    for _, label, envelope in _envelopes(labels, eligible, [outcome], len(objects)):
        reached = _sampled(envelope, objects[label], recalls)
        result[label, : len(reached)] = reached
    return result


def _envelopes(
    labels: np.ndarray, eligible: np.ndarray, matches: Sequence[Matches], classes: int
) -> Iterator[tuple[int, int, np.ndarray]]:
    """A position in `matches`, a class that has hits there, and the best precision from each of those hits on.

    The envelope of a curve only steps at hits, so nothing here visits the other detections.
    """
    before = np.concatenate([[0], eligible.cumsum()])
    starts = labels.searchsorted(np.arange(classes + 1))
    for row, outcome in enumerate(matches):
        matched = [rows[eligible[rows]] for rows in (outcome.hits, outcome.excused)]
        alarms, earlier = (before[at] - sum(rows.searchsorted(at) for rows in matched) for at in (outcome.hits, starts))
        bounds = outcome.hits.searchsorted(starts)
        for label in np.flatnonzero(np.diff(bounds)).tolist():
            wrong = alarms[bounds[label] : bounds[label + 1]] - earlier[label]
            right = np.arange(1, len(wrong) + 1)
            yield row, label, np.maximum.accumulate((right / (right + wrong))[::-1])[::-1]


def _sampled(envelope: np.ndarray, objects: int, recalls: np.ndarray) -> np.ndarray:
    """The envelope at those of the ascending `recalls` that it reaches."""
    reached = (np.arange(1, len(envelope) + 1) / objects).searchsorted(recalls)
    return envelope[reached[reached < len(envelope)]]


def best_thresholds(scores: np.ndarray, labels: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> list[float]:
    """For each class, the threshold with the best F1. One with few objects or no hit gets that of all together.

    Args:
        scores: (N,) of the detections that count, by class and then descending.
        labels: (N,) their classes.
        hits: (N,) true for true positives.
        objects: (classes,) how many there are to find.
    """
    bounds = labels.searchsorted(np.arange(len(objects) + 1))
    own = [
        _best(scores[low:high], hits[low:high], count) if count >= _FEW_OBJECTS else None
        for low, high, count in zip(bounds[:-1], bounds[1:], objects, strict=True)
    ]
    pooled = None
    if None in own:
        order = np.argsort(-scores)
        pooled = _best(scores[order], hits[order], objects.sum())
    return [next(value for value in (threshold, pooled, UNTUNED_THRESHOLD) if value is not None) for threshold in own]


def _best(scores: np.ndarray, hits: np.ndarray, objects: int) -> float | None:
    if not hits.any():
        return None
    cuts = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    right, kept = hits.cumsum()[cuts], cuts + 1
    last = cuts[(right / (kept + objects)).argmax()]
    return float(scores[last : last + 2].mean())  # Halfway to the next score leaves room on both sides.
