"""From the true counts of a sample of patches to the count of all, with a 95% interval.

The estimate is a generalised regression estimator (Särndal, Swensson and Wretman 1992): the checked patches count as
they were checked, and the others as a weighted regression on the detections predicts. A plain interval around it is
too short on the high side, because a small sample usually lacks the rare patches in which the detector missed a
clump. Three things widen it: leave-one-out residuals, a correction for skewness, and half an imagined missed clump.

The constants were chosen on made scenes and on other open sets than those that benchmarks/surveys.py reports on.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motes.evaluation.intervals import student_t
from motes.survey.design import inclusion_probabilities

MIN_PATCHES = 10
# The weight, in patches, of the prior belief that one detection is one object. It steadies the slope of a rare class.
_SLOPE_PRIOR = 0.5
# The weight, in patches, of an error that the sample may have missed: half an event, as in Jeffreys' prior.
_UNSEEN_WEIGHT = 0.5
# Samples that underestimate a skewed total also underestimate its skewness.
_SKEWNESS_GAIN = 1.5
# A patch that was certain to be drawn says nothing about the others, but a weight of 0 could leave no data to fit.
_MIN_WEIGHT = 0.02
_MAX_LEVERAGE = 0.95


class Bounds(NamedTuple):
    """Estimates and the ends of their 95% intervals, in arrays of one shape. `checked` of the objects were seen."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    checked: np.ndarray

    def moved_to(self, estimate: np.ndarray) -> Bounds:
        """With other estimates, and intervals that reach them."""
        return Bounds(estimate, np.minimum(self.low, estimate), np.maximum(self.high, estimate), self.checked)


@dataclass(frozen=True, eq=False)
class Estimator:
    """Estimates counts from one sample.

    Attributes:
        sizes: (N,) the size measures by which the sample was drawn.
        rows: (n,) the patches that were checked.
    """

    sizes: np.ndarray
    rows: np.ndarray

    def total(self, detected: np.ndarray, counts: np.ndarray) -> Bounds:
        """The count in all patches, as (1,) arrays, from (N,) detections and the (n,) true counts of the sample."""
        fit, whole = self._fit(detected, counts), np.zeros(len(self.sizes), int)
        # Each patch's part in the error. For a weight of 1/chance - 1, its square is Hájek's (1 - chance) e² / chance².
        errors = fit.residuals * np.sign(fit.weights) * np.sqrt(np.abs(fit.weights * (fit.weights + 1)))
        moments = np.array([[(errors**2).sum()], [(errors**3).sum()]])
        expansion = self._unchecked(self.sizes, whole) / max(fit.spare.sum(), _MIN_WEIGHT)
        return self._bounds(fit, whole, self._unchecked(fit.predicted, whole), moments, expansion)

    def by_zone(self, detected: np.ndarray, counts: np.ndarray, zones: np.ndarray) -> Bounds:
        """As `total`, for each of the zones that (N,) `zones` numbers from 0.

        A zone may hold few checked patches or none. So the prediction for it is corrected by its own residuals and by
        one more patch that is typical of the whole sample, and its residuals are taken to vary no less than the others.
        """
        fit = self._fit(detected, counts)
        rates, homes, number = fit.residuals / self.sizes[self.rows], zones[self.rows], zones.max() + 1
        patches = np.bincount(homes, fit.spare, number) + 1
        expansion = self._unchecked(self.sizes, zones) / patches
        own = np.array([np.bincount(homes, fit.spare * rates**power, number) for power in (1, 2, 3)])
        _, square, cube = own.sum(1) / max(fit.spare.sum(), _MIN_WEIGHT)
        moments = np.array(
            [np.maximum(own[1] + square, patches * square) * expansion**2, (own[2] + cube) * expansion**3]
        )
        return self._bounds(fit, zones, self._unchecked(fit.predicted, zones) + expansion * own[0], moments, expansion)

    def patches_for(self, total: Bounds, half_width: float) -> int:
        """About how many patches in all would narrow this sample's interval of a `total` to `half_width` objects."""
        shorter, longer = sorted([(total.estimate - total.low).item(), (total.high - total.estimate).item()])

        def variance(drawn: int) -> float:
            return float((self.sizes**2 * (1 / inclusion_probabilities(self.sizes, drawn) - 1)).sum())

        def is_enough(drawn: int) -> bool:
            """The symmetric part of an interval shrinks like the standard error, and the rest like its square."""
            left = variance(drawn) / now
            return shorter * math.sqrt(left) + (longer - shorter) / 2 * left <= half_width

        now = variance(len(self.rows))
        return bisect_left(range(len(self.sizes)), True, lo=len(self.rows), key=is_enough)

    def _fit(self, detected: np.ndarray, counts: np.ndarray) -> _Fit:
        """Regress the detector's error on the size measure and the detections, with a variance of the size squared."""
        sizes, rows = self.sizes, self.rows
        spare = 1 - inclusion_probabilities(sizes, len(rows))[rows]
        columns = np.column_stack([sizes, detected])
        sampled, errors = columns[rows], counts - detected[rows]
        weighted = sampled.T * (np.maximum(spare, _MIN_WEIGHT) / sizes[rows] ** 2)
        prior = _SLOPE_PRIOR * ((detected**2 / sizes).sum() / sizes.sum() or 1)
        solution = np.linalg.solve(weighted @ sampled + np.diag([0, prior]), weighted)
        slopes, leverages = solution @ errors, np.vecdot(sampled, solution.T).clip(max=_MAX_LEVERAGE)
        residuals = (errors - sampled @ slopes) / (1 - leverages)
        weights = np.delete(columns, rows, 0).sum(0) @ solution
        return _Fit(detected, counts, spare, detected + columns @ slopes, residuals, weights)

    def _unchecked(self, values: np.ndarray, zones: np.ndarray) -> np.ndarray:
        """Each zone's sum of (N,) values over the patches that were not checked."""
        values = values.copy()
        values[self.rows] = 0
        return np.bincount(zones, values)

    def _bounds(
        self, fit: _Fit, zones: np.ndarray, predicted: np.ndarray, moments: np.ndarray, expansion: np.ndarray
    ) -> Bounds:
        """The interval of each zone.

        Args:
            predicted: (Z,) the objects in its unchecked patches.
            moments: (2, Z) the second and third moments of that prediction's error.
            expansion: (Z,) what one more object in a checked patch of size 1 would add to it.
        """
        reach = self._unchecked(self.sizes, zones).clip(min=np.finfo(float).tiny)

        def unseen(chance: np.ndarray | float, objects: float, power: int) -> np.ndarray:
            """The moment from an error of `objects` in one more patch, which has that error with (N,) `chance`."""
            mean = self._unchecked(chance / self.sizes ** (power - 1), zones) / reach
            return np.asarray(_UNSEEN_WEIGHT * mean * (objects * expansion) ** power)

        # The detector may be off by one anywhere, and where it saw nothing it may have missed a clump.
        looks_empty = np.exp(-fit.detected)
        clump = max(1, _crowding(fit.detected, 1), _crowding(fit.counts, 1 / self.sizes[self.rows]))
        variance, third = moments[0] + unseen(1.0, 1, 2), moments[1]
        critical = student_t(max(len(self.rows) - 2, 1))
        below = _margin(variance, unseen(1.0, 1, 3) - third, critical)
        above = _margin(variance + unseen(looks_empty, clump, 2), third + unseen(looks_empty, clump, 3), critical)
        checked, predicted = np.bincount(zones[self.rows], fit.counts, len(reach)), predicted.clip(min=0)
        return Bounds(
            checked + predicted, checked + (predicted - below).clip(min=0), checked + predicted + above, checked
        )


class _Fit(NamedTuple):
    """A regression of true counts on detections.

    Attributes:
        spare: (n,) each checked patch's chance of not being drawn.
        predicted: (N,) counts.
        residuals: (n,) each from the regression that leaves its patch out.
        weights: (n,) what one more object in a checked patch adds to the prediction for all unchecked patches.
    """

    detected: np.ndarray
    counts: np.ndarray
    spare: np.ndarray
    predicted: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray


def _crowding(counts: np.ndarray, weights: np.ndarray | float) -> float:
    """How many objects are in the patch of a typical object."""
    return float((weights * counts**2).sum() / ((weights * counts).sum() or 1))


def _margin(variance: np.ndarray, third: np.ndarray, critical: float) -> np.ndarray:
    """How far the interval reaches on the side that the `third` moment points to.

    The skewness term is the Cornish-Fisher one for a studentised mean (Johnson 1978). It only ever widens.
    """
    skewness = (third / np.where(variance > 0, variance, np.inf) ** 1.5).clip(0, 1)
    return np.asarray(np.sqrt(variance) * (critical + _SKEWNESS_GAIN * skewness * (2 * critical**2 + 1) / 6))


def adding_up_to(parts: Bounds, total: float) -> Bounds:
    """Scale the predicted objects of separate estimates, such as the classes', so that they add up to `total`."""
    predicted = parts.estimate - parts.checked
    shares = predicted if predicted.any() else parts.high - parts.checked
    return parts.moved_to(parts.checked + shares * (total - parts.checked.sum()) / (shares.sum() or 1))
