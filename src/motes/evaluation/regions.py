"""Ignored regions and unlabelled parts, which remove boxes before any matching."""

from dataclasses import replace

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Sample
from motes.geometry.detections import Detections


def outside_regions(sample: Sample, found: Detections, rule: str) -> tuple[Sample, Detections]:
    """The image without its regions, and without what they remove under `rule` (see `Protocol.regions`)."""
    truth = sample.annotations
    keep = truth.labels != ANY_CLASS
    if keep.all():
        return sample, found
    regions = truth.boxes[~keep]
    if rule == "mask":
        covered = _half_masked(np.concatenate([truth.boxes, found.boxes]), regions, sample.size)
        keep, found = keep & ~covered[: len(keep)], found[~covered[len(keep) :]]
    elif rule == "inside":
        boxes = found.boxes[:, None]
        found = found[~((boxes[..., :2] > regions[:, :2]) & (boxes[..., 2:] < regions[:, 2:])).all(2).any(1)]
    return replace(sample, annotations=truth[keep]), found


def inside_area(sample: Sample, found: Detections) -> Detections:
    """The detections centred in the part of the image that counts."""
    if sample.area is None:
        return found
    import shapely

    return found[shapely.intersects_xy(sample.area, *((found.boxes[:, :2] + found.boxes[:, 2:]) / 2).T)]


def _half_masked(boxes: np.ndarray, regions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Which boxes the VisDrone toolkit drops, with its rounding and its pixels that count from 1."""
    corner, extent = _whole_pixels(regions)
    low, high = np.minimum(corner - 1, size), np.minimum(corner + extent, size)
    # The mask is constant between the regions' sides, so it needs one cell for each gap and not for each pixel.
    xs, ys = (np.unique([low[:, axis], high[:, axis]]) for axis in (0, 1))
    mask = np.zeros((len(ys) - 1, len(xs) - 1))
    columns, rows = xs.searchsorted([low[:, 0], high[:, 0]]), ys.searchsorted([low[:, 1], high[:, 1]])
    for left, right, top, bottom in zip(*columns, *rows, strict=True):
        mask[top:bottom, left:right] = 1
    corner, extent = _whole_pixels(boxes)
    end = corner + extent
    widths = np.diff(xs.clip(corner[:, :1], end[:, :1]))
    heights = np.diff(ys.clip(corner[:, 1:], end[:, 1:]))
    return 2 * ((heights @ mask) * widths).sum(1) >= extent.prod(1)


def _whole_pixels(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """x, y and w, h, rounded with halves up and at least 1."""
    # A width that a file gave as 10.5 may come back from its corners as 10.499999999999998.
    corner, extent = (np.floor(value + 0.5 + 1e-9).clip(min=1) for value in (boxes[:, :2], boxes[:, 2:] - boxes[:, :2]))
    return corner, extent
