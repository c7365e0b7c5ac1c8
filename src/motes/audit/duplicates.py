"""Finds images that show nearly the same: re-encoded or resized copies, and neighbouring frames of a video.

Images whose lowest DCT frequencies are similar are candidates. A pair counts if one small affine motion, fitted by
RANSAC, maps many ORB keypoints from all over one image onto matching keypoints of the other.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDE = 224
_COARSE = 6
_TREES, _LEAF, _CANDIDATES = 8, 1024, 5
_MIN_SIMILARITY = 0.5
_CELLS, _CORNERS_PER_CELL = 4, 10
_MIN_MATCHES = 20
# A logo or a clock that is burnt into every frame matches too, but in few cells.
_MIN_CELLS = 7
_MAX_SHIFT = SIDE / 4


class ImageSignature(NamedTuple):
    """At most 7 KB that stand for an image, resized to SIDE by SIDE.

    Attributes:
        frequencies: its lowest frequencies, as a unit vector.
        keypoints, descriptors: the (N, 2) positions and the (N, 32) ORB descriptors of its corners.
    """

    frequencies: np.ndarray
    keypoints: np.ndarray
    descriptors: np.ndarray


def describe(values: np.ndarray) -> ImageSignature:
    """From (H, W, bands) pixels of any range."""
    small = cv2.resize(np.ascontiguousarray(values), (SIDE, SIDE), interpolation=cv2.INTER_AREA).reshape(
        SIDE * SIDE, -1
    )
    grey = (small @ np.ones(small.shape[1], np.float32)).reshape(SIDE, SIDE)
    scaled = ((grey - grey.min()) * (255 / (np.ptp(grey) or 1))).astype(np.uint8)
    # The frequencies of a photo fall as 1 / f, which the weights even out.
    weights = np.hypot(*np.indices((_COARSE, _COARSE), np.float32))
    frequencies = (cv2.dct(scaled.astype(np.float32))[:_COARSE, :_COARSE] * weights).ravel()
    # The best corners of each cell, since the best of all would crowd into one part.
    corners = cv2.goodFeaturesToTrack(scaled[16:-16, 16:-16], 1000, 0.005, 5)
    keypoints = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) + 16
    cells = _cells(keypoints)
    keypoints = np.concatenate([keypoints[cells == cell][:_CORNERS_PER_CELL] for cell in range(_CELLS**2)])
    upright = [cv2.KeyPoint(x, y, 31, 0) for x, y in keypoints.tolist()]
    kept, descriptors = cv2.ORB.create(nlevels=1, edgeThreshold=16).compute(scaled, upright)
    keypoints = np.array([corner.pt for corner in kept], np.float32).reshape(-1, 2)
    return ImageSignature(frequencies / (np.linalg.norm(frequencies) or 1), keypoints, descriptors)


def _cells(keypoints: np.ndarray) -> np.ndarray:
    return (keypoints * (_CELLS / SIDE)).astype(int) @ (1, _CELLS)


def near_duplicates(images: Sequence[ImageSignature], groups: np.ndarray) -> dict[int, int]:
    """For the position of each image that has a near duplicate in a group of a lower number, the position of that."""
    found = {}
    for row, candidates in _candidates(np.array([image.frequencies for image in images]), groups):
        for other in candidates:
            if _same_view(images[row], images[other]):
                found[row] = other
                break
    return found


def _same_view(first: ImageSignature, second: ImageSignature) -> bool:
    if min(len(first.keypoints), len(second.keypoints)) < _MIN_MATCHES:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    starts, ends = first.keypoints[[x.queryIdx for x in matches]], second.keypoints[[x.trainIdx for x in matches]]
    near = np.hypot(*(ends - starts).T) <= _MAX_SHIFT
    if near.sum() < _MIN_MATCHES:
        return False
    _, inliers = cv2.estimateAffine2D(starts[near], ends[near], ransacReprojThreshold=3, maxIters=200, refineIters=0)
    cells = _cells(starts[near][inliers.ravel() > 0])
    return len(cells) >= _MIN_MATCHES and len(set(cells)) >= _MIN_CELLS


def _candidates(vectors: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each row with its few most similar of lower groups. Only rows that share a leaf of a random tree are compared."""
    random = np.random.default_rng(0)
    best: dict[int, dict[int, float]] = {}
    for _ in range(_TREES if len(vectors) > _LEAF else 1):
        for leaf in _leaves(vectors, np.arange(len(vectors)), random):
            later = leaf[groups[leaf] > groups.min()]
            similarity = np.where(groups[later, None] > groups[leaf], vectors[later] @ vectors[leaf].T, -1)
            for _ in range(_CANDIDATES):
                columns = similarity.argmax(axis=1)
                values = similarity[np.arange(len(later)), columns]
                similarity[np.arange(len(later)), columns] = -1
                for at in np.flatnonzero(values >= _MIN_SIMILARITY).tolist():
                    best.setdefault(int(later[at]), {})[int(leaf[columns[at]])] = float(values[at])
    for row, others in sorted(best.items()):
        yield row, sorted(others, key=others.__getitem__, reverse=True)[:_CANDIDATES]


def _leaves(vectors: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    if len(rows) <= _LEAF:
        yield rows
        return
    order = np.argsort(vectors[rows] @ random.standard_normal(vectors.shape[1], np.float32))
    for half in np.array_split(rows[order], 2):
        yield from _leaves(vectors, half, random)
