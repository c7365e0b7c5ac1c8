"""The score thresholds that balance misses against false alarms."""

import numpy as np

_FEW_OBJECTS = 20  # With fewer, the best threshold of a class says more about the sample than about the model.
_UNTUNED = 0.25


def best_thresholds(scores: np.ndarray, labels: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> list[float]:
    """For each class, the threshold that maximises F1. One with few objects or no hit gets that of all together.

    Args:
        scores: (N,) of the detections that count, by class and then descending.
        labels: (N,) their classes.
        hits: (N,) true for those that found an object.
        objects: (classes,) how many there are to find.
    """
    bounds = labels.searchsorted(np.arange(len(objects) + 1))
    own = [
        _best(scores[low:high], hits[low:high], count) if count >= _FEW_OBJECTS else None
        for low, high, count in zip(bounds[:-1], bounds[1:], objects, strict=True)
    ]
    pooled = None
    if None in own:
        order = np.argsort(-scores, stable=True)
        pooled = _best(scores[order], hits[order], objects.sum())
    return [next(value for value in (threshold, pooled, _UNTUNED) if value is not None) for threshold in own]


def _best(scores: np.ndarray, hits: np.ndarray, objects: int) -> float | None:
    if not hits.any():
        return None
    cuts = np.flatnonzero(np.diff(scores, append=-np.inf))  # No threshold can part equal scores.
    last = cuts[(hits.cumsum()[cuts] / (cuts + 1 + objects)).argmax()]
    return float(scores[last : last + 2].mean())  # Halfway to the next score leaves room on both sides.
