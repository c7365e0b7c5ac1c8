"""How far a detector's counts are from the labels', with 95% intervals over the images."""

import math

import numpy as np

from motes.evaluation.bootstrap import FEWEST_IMAGES
from motes.evaluation.intervals import student_t
from motes.evaluation.metrics import CountError
from motes.evaluation.scoring import Assessment


def image_counts(assessment: Assessment) -> tuple[np.ndarray, np.ndarray]:
    """The objects and the detections in each image, all classes together."""
    outcomes, images = assessment.outcomes, assessment.metrics.images
    return (
        np.bincount(outcomes.objects.images[outcomes.wanted], minlength=images),
        np.bincount(outcomes.found.images[assessment.kept], minlength=images),
    )


def count_errors(assessment: Assessment) -> tuple[CountError, ...]:
    """The error in each image's total, and then in each class's count."""
    outcomes, names, images = assessment.outcomes, assessment.names, assessment.metrics.images
    claimed, real = outcomes.found.shapes.groups[assessment.kept], outcomes.objects.shapes.groups[outcomes.wanted]
    # Only the pairs of image and class that hold something are listed, since most hold nothing in a large dataset.
    groups = np.union1d(claimed, real)
    objects, detections = (np.bincount(groups.searchsorted(part), minlength=len(groups)) for part in (real, claimed))
    labels = groups % len(names)
    by_class = (_error(name, objects[labels == at], detections[labels == at], images) for at, name in enumerate(names))
    return _error("all", *image_counts(assessment), images), *by_class


def _error(name: str, objects: np.ndarray, detections: np.ndarray, images: int) -> CountError:
    """From the counts in some of the `images`. The others have no object and no detection."""
    errors, total = detections - objects, int(objects.sum())
    mean, absolute, square = (float(values.sum() / images) for values in (errors, abs(errors), errors**2))
    bias = 100 * float(errors.sum() / total) if total else None
    if bias is None or np.count_nonzero(objects) < FEWEST_IMAGES:
        return CountError(name, mean, absolute, math.sqrt(square), bias)
    critical = student_t(int(np.count_nonzero(objects + detections)) - 1) / math.sqrt(images - 1)
    absolute_margin = critical * math.sqrt(max(square - absolute**2, 0))
    # The bias is a ratio of two sums over the images, so its variance is that of the residuals about the ratio.
    bias_margin = 100 * critical * math.sqrt(images * ((errors - bias / 100 * objects) ** 2).sum()) / total
    return CountError(
        name,
        mean,
        absolute,
        math.sqrt(square),
        bias,
        MAE_interval=(max(absolute - absolute_margin, 0), absolute + absolute_margin),
        bias_interval=(max(bias - bias_margin, -100), bias + bias_margin),
    )
