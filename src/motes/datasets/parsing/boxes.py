"""Checking the coordinates of labels, and turning outlines into boxes and back."""

import math
from collections.abc import Sequence

import numpy as np

MAX_COORDINATE = 1e8
_NOT_FINITE = f"coordinates must be finite and under {MAX_COORDINATE:,.0f} pixels"


def check_box(x1: float, y1: float, x2: float, y2: float) -> None:
    if not (-MAX_COORDINATE < x1 <= x2 < MAX_COORDINATE and -MAX_COORDINATE < y1 <= y2 < MAX_COORDINATE):
        if all(abs(value) < MAX_COORDINATE for value in (x1, y1, x2, y2)):
            raise ValueError("the box has a negative width or height")
        raise ValueError(_NOT_FINITE)


def bounds(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x, y, x, y, ..."""
    if not math.isfinite(sum(points)):
        raise ValueError(_NOT_FINITE)
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def smallest_rectangle(points: Sequence[float]) -> list[float]:
    import cv2

    # OpenCV works in float32, which is fine enough only near the origin.
    outline = np.reshape(points, (-1, 2))
    corners = cv2.boxPoints(cv2.minAreaRect((outline - outline[0]).astype(np.float32)))
    return list((corners + outline[0]).ravel())


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) boxes as (N, 4, 2) corners, clockwise from the top left."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def is_upright(corners: np.ndarray) -> np.ndarray:
    """Whether each of (N, 4, 2) quadrilaterals keeps within 3 degrees of the axes, as a reprojected box does."""
    sides = np.abs(corners - np.roll(corners, 1, axis=1))
    return (sides.min(axis=2) <= 0.05 * sides.max(axis=2)).all(axis=1)
