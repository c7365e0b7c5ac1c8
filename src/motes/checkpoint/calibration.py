"""The map from a network's raw scores to the chance that a detection is right."""

import math
from dataclasses import dataclass

import numpy as np

_EPSILON = 1e-7
# A network scores nearly every cell above some tiny value, and no calibration has seen such scores.
_MIN_RAW_SCORE = 0.001


def logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.astype(float).clip(_EPSILON, 1 - _EPSILON)
    return np.asarray(np.log(scores / (1 - scores)))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


@dataclass(frozen=True)
class Calibration:
    """Platt scaling for each class: score = sigmoid(slope * logit(raw score) + intercept).

    It keeps the order of a class's detections, so it does not change AP.
    """

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]

    def __post_init__(self) -> None:
        pairs = zip(self.slopes, self.intercepts, strict=True)
        if not all(slope > 0 and math.isfinite(slope + intercept) for slope, intercept in pairs):
            raise ValueError("a calibration needs finite numbers and slopes above zero")

    def apply(self, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(N,) calibrated scores, from the raw scores of detections of the classes `labels`."""
        logits = np.take(self.slopes, labels) * logit(scores) + np.take(self.intercepts, labels)
        return sigmoid(logits).astype(scores.dtype)

    def invert(self, scores: np.ndarray) -> np.ndarray:
        """(classes,) the raw score that gives each class's calibrated score, but at least 0.001."""
        return sigmoid((logit(scores) - self.intercepts) / self.slopes).clip(min=_MIN_RAW_SCORE)
