"""What is needed to relate two views of the same ground."""

import cv2
import numpy as np

_MAX_DISTANCE_RATIO = 0.85
_EDGE_PIXELS = 2.0


def transform_points(points: np.ndarray, homography: np.ndarray) -> np.ndarray:
    """(..., 2) points in the other view. NaN for those that fall behind its camera."""
    moved = points @ homography[:, :2].T + homography[:, 2]
    depths = moved[..., 2:] * np.sign(np.linalg.det(homography))
    return np.asarray(moved[..., :2] / np.where(depths > 0, moved[..., 2:], np.nan))


def match_descriptors(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """(N, 2) rows of the binary descriptors that pass Lowe's ratio test. `other` must have two or more."""
    distances, nearest = cv2.batchDistance(one, other, cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2)
    clear = np.flatnonzero(distances[:, 0] < _MAX_DISTANCE_RATIO * distances[:, 1])
    return np.column_stack([clear, nearest[clear, 0]])


def touches_edge(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(N,) whether the edge of an image may cut each of its (N, 4) boxes, whose centre is then not the object's."""
    return np.asarray((np.minimum(boxes[:, :2], size - boxes[:, 2:]) < _EDGE_PIXELS).any(axis=1))
