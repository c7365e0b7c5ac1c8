"""Calibrated scores and default thresholds, from a model's detections on images that it did not train on."""

from typing import NamedTuple

import numpy as np

from motes.checkpoint.calibration import Calibration, logit, sigmoid
from motes.checkpoint.card import THRESHOLD_DECIMALS
from motes.evaluation.curves import Goal
from motes.evaluation.scoring import Assessment

# Detections far below any useful threshold are nearly all false, and so many that they would bend the fit.
_DETECTIONS_PER_OBJECT = 3
# Priors on Platt scaling's slope and intercept, as means and standard deviations. Detectors that learn IoU as their
# score are underconfident, all by about this much. Each class's prior is centred on the fit to all classes.
_PRIOR, _PRIOR_SPREAD, _CLASS_SPREAD = (1.5, 1.0), (0.5, 1.5), (0.15, 0.3)
_MIN_SLOPE = 0.25
_NEWTON_STEPS = 20

# Thresholds are chosen on this grid of calibrated logits.
_STEP = 0.02
_LOGITS = np.arange(-9, 5, _STEP)
# Each detection counts through a sigmoid of this width, so a threshold falls midway in a gap between scores and does
# not jump with one detection.
_SMOOTHING = 0.1
# Priors on the threshold's logit: of all classes together, and of each class about that.
_THRESHOLD_PRIOR, _THRESHOLD_SPREAD, _CLASS_THRESHOLD_SPREAD = -0.7, 4.0, 0.7
# Objects come in groups, so their counts vary about this many times more than Poisson counts.
_DISPERSION = 4.0


class OperatingPoint(NamedTuple):
    """How to calibrate a model's scores, and each class's lowest calibrated score to keep."""

    calibration: Calibration | None
    thresholds: tuple[float, ...]


def choose_operating_point(assessment: Assessment, goal: Goal = "count") -> OperatingPoint:
    """Calibrate on an assessment of raw scores, and choose thresholds that give unbiased counts or the best F1.

    A model that found nothing stays uncalibrated, with the default threshold.
    """
    outcomes, objects = assessment.outcomes, assessment.scorer.count(assessment.scorer.protocol.scope)
    scores, labels, hits = (x[outcomes.counted] for x in (outcomes.found.scores, outcomes.found.labels, outcomes.hits))
    if not hits.any():
        return OperatingPoint(None, assessment.metrics.thresholds)
    calibration = fit_calibration(scores, labels, hits, objects)
    if goal == "count":
        thresholds = unbiased_thresholds(calibration.apply(scores, labels), labels, objects)
    else:
        thresholds = calibration.apply(np.array(assessment.metrics.thresholds), np.arange(len(objects))).tolist()
    return OperatingPoint(calibration, tuple(round(threshold, THRESHOLD_DECIMALS) for threshold in thresholds))


def fit_calibration(scores: np.ndarray, labels: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> Calibration:
    """Platt scaling for each class, shrunk towards that of all classes together.

    Args:
        scores: (N,) uncalibrated.
        labels: (N,) classes.
        hits: (N,) true for true positives.
        objects: (classes,) how many there are to find.
    """
    rows = np.argsort(-scores)[: _DETECTIONS_PER_OBJECT * objects.sum()]
    logits, labels, hits = logit(scores[rows]), labels[rows], hits[rows]
    pooled = _logistic_fits(logits, np.zeros_like(labels), hits, np.array([_PRIOR]), _PRIOR_SPREAD)
    slopes, intercepts = _logistic_fits(logits, labels, hits, pooled.repeat(len(objects), 0), _CLASS_SPREAD).T
    return Calibration(tuple(slopes.clip(min=_MIN_SLOPE).round(4).tolist()), tuple(intercepts.round(4).tolist()))


def _logistic_fits(
    logits: np.ndarray, groups: np.ndarray, hits: np.ndarray, priors: np.ndarray, spreads: tuple[float, float]
) -> np.ndarray:
    """(groups, 2) the most probable slope and intercept of each group, under normal priors with the means `priors`."""
    fits, precision = priors.astype(float), np.diag(np.power(spreads, -2.0))

    def sums(values: np.ndarray, *powers: int) -> np.ndarray:
        return np.column_stack([np.bincount(groups, values * logits**power, len(fits)) for power in powers])

    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(fits[groups, 0] * logits + fits[groups, 1])
        gradient = sums(hits - chances, 1, 0) - (fits - priors) @ precision
        hessian = sums(chances * (1 - chances), 2, 1, 1, 0).reshape(-1, 2, 2) + precision
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        fits += step / np.abs(step).max(1, keepdims=True).clip(min=1)  # A full step can overshoot on separable data.
    return fits


def unbiased_thresholds(
    scores: np.ndarray, labels: np.ndarray, objects: np.ndarray, dispersion: float = _DISPERSION
) -> list[float]:
    """For each class, the calibrated score at which false positives and false negatives cancel.

    A class follows the threshold of all classes together, the more so the fewer its objects. Last, all thresholds move
    together until the total is right. The arguments are as for `fit_calibration`, with calibrated scores. A lower
    `dispersion` trusts these counts more, and the priors less.
    """
    classes, steps = len(objects), len(_LOGITS)
    cells = ((logit(scores) - _LOGITS[0]) / _STEP).round().clip(0, steps - 1).astype(int)
    histogram = np.bincount(labels * steps + cells, minlength=classes * steps).reshape(classes, steps)
    kept = histogram @ sigmoid((_LOGITS[:, None] - _LOGITS) / _SMOOTHING)

    def cost(counted: np.ndarray, true: np.ndarray, offsets: np.ndarray, spread: float) -> np.ndarray:
        """Twice the negative log posterior. The square root of a Poisson count has a variance of a quarter."""
        return np.asarray(4 * (np.sqrt(counted) - np.sqrt(true)) ** 2 / dispersion + (offsets / spread) ** 2)

    pooled = cost(kept.sum(0), objects.sum(), _LOGITS - _THRESHOLD_PRIOR, _THRESHOLD_SPREAD).argmin()
    own = cost(kept, objects[:, None], _LOGITS - _LOGITS[pooled], _CLASS_THRESHOLD_SPREAD).argmin(1)
    shifted = (own[:, None] - pooled + np.arange(steps)).clip(0, steps - 1)
    totals = np.take_along_axis(kept, shifted, 1).sum(0)
    best = cost(totals, objects.sum(), _LOGITS - _THRESHOLD_PRIOR, _THRESHOLD_SPREAD).argmin()
    return list(sigmoid(_LOGITS[shifted[:, best]]).tolist())
