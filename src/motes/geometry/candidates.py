"""A network's scored boxes before NMS, as NumPy arrays or as torch tensors on any device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motes.geometry.arrays import Array, library
from motes.utils.device_errors import NotFinite
from motes.utils.errors import TooManyDetections

# Predictions are refused when they exceed both limits: the mean number of classes for each box, and the total.
MAX_CLASSES_PER_BOX, MAX_CANDIDATES = 16, 2**20


class Candidates(NamedTuple):
    """The N scored boxes of a whole batch, before NMS.

    Attributes:
        images: (N,) the index in the batch of each row's image.
        rectangles: (N, 4 or 5) centre x, centre y, width and height in input pixels, then any angle in radians.
        scores: (N,) from 0 to 1.
        labels: (N,) class indices.
        uncertainty: (N,) from 0 to 1, if the network predicts it.
    """

    images: Array
    rectangles: Array
    scores: Array
    labels: Array
    uncertainty: Array | None = None


def places_above(scores: Array, lowest: float) -> tuple[Array, ...]:
    """The indices, one array for each axis, at which (..., classes) scores or logits reach `lowest`."""
    xp, above = library(scores), scores >= lowest
    if scores.shape[-1] > MAX_CLASSES_PER_BOX:
        count, boxes = int(xp.count_nonzero(above)), math.prod(scores.shape[:-1])
        if count > max(MAX_CANDIDATES, MAX_CLASSES_PER_BOX * boxes):
            raise TooManyDetections(f"the model sees {count // boxes} classes at every position: raise `threshold`")
    return xp.where(above)


def require_finite(*arrays: Array) -> None:
    """NaN is below no threshold and above none, so without this check it would give no boxes and no message."""
    xp = library(arrays[0])
    with np.errstate(invalid="ignore", over="ignore"):
        total = sum(values.sum(dtype=xp.float32) for values in arrays)
    if not math.isfinite(total):
        raise NotFinite("the network's outputs are not finite: its weights are damaged, or its training diverged")


def candidates_above(predictions: Sequence[Array], threshold: float) -> Candidates:
    """Select by score from rectangles (B, N, 4 or 5), scores (B, N, classes) and any uncertainty (B, N)."""
    rectangles, scores, *uncertainty = predictions
    image, row, label = places_above(scores, threshold)
    chosen = rectangles[image, row]
    require_finite(scores, chosen)
    extra = (values[image, row] for values in uncertainty)
    return Candidates(image, chosen, scores[image, row, label], label, *extra)
