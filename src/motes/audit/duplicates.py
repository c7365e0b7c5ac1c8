"""Finds images that show nearly the same: re-encoded or resized copies, and neighbouring frames of a video.

Images with a like spread of light are candidates. A pair of those counts if one small movement of the camera takes many
corners of the one, all over it, onto corners of the other that look the same.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

SIDE = 224
_COARSE = 6
_TREES, _LEAF, _CANDIDATES = 8, 1024, 5
_LEAST_ALIKE = 0.5
_CELLS, _CORNERS_A_CELL = 4, 10
_LEAST_MATCHES = 20
# A logo or a clock that is burnt into every frame matches too, but in few cells.
_LEAST_CELLS = 7
_FARTHEST_MOVE = SIDE / 4


class ImageSignature(NamedTuple):
    """At most 7 KB that stand for an image, squeezed to SIDE by SIDE.

    Attributes:
        light: its lowest frequencies, as a unit vector.
        places, looks: the (N, 2) positions and the (N, 32) ORB descriptors of its corners.
    """

    light: np.ndarray
    places: np.ndarray
    looks: np.ndarray


def describe(values: np.ndarray) -> ImageSignature:
    """From (H, W, bands) pixels of any range."""
    small = cv2.resize(np.ascontiguousarray(values), (SIDE, SIDE), interpolation=cv2.INTER_AREA).reshape(
        SIDE * SIDE, -1
    )
    grey = (small @ np.ones(small.shape[1], np.float32)).reshape(SIDE, SIDE)
    picture = ((grey - grey.min()) * (255 / (np.ptp(grey) or 1))).astype(np.uint8)
    # The frequencies of a photo fall as 1 / f, which the weights even out.
    weights = np.hypot(*np.indices((_COARSE, _COARSE), np.float32))
    light = (cv2.dct(picture.astype(np.float32))[:_COARSE, :_COARSE] * weights).ravel()
    # The best corners of each cell, since the best of all would crowd into one part.
    corners = cv2.goodFeaturesToTrack(picture[16:-16, 16:-16], 1000, 0.005, 5)
    places = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) + 16
    cells = _cells(places)
    places = np.concatenate([places[cells == cell][:_CORNERS_A_CELL] for cell in range(_CELLS**2)])
    upright = [cv2.KeyPoint(x, y, 31, 0) for x, y in places.tolist()]
    kept, looks = cv2.ORB.create(nlevels=1, edgeThreshold=16).compute(picture, upright)
    places = np.array([corner.pt for corner in kept], np.float32).reshape(-1, 2)
    return ImageSignature(light / (np.linalg.norm(light) or 1), places, looks)


def _cells(places: np.ndarray) -> np.ndarray:
    return (places * (_CELLS / SIDE)).astype(int) @ (1, _CELLS)


def near_duplicates(images: Sequence[ImageSignature], groups: np.ndarray) -> dict[int, int]:
    """For the position of each image that has a near duplicate in a group of a lower number, the position of that."""
    found = {}
    for row, candidates in _candidates(np.array([image.light for image in images]), groups):
        for other in candidates:
            if _same_view(images[row], images[other]):
                found[row] = other
                break
    return found


def _same_view(first: ImageSignature, second: ImageSignature) -> bool:
    if min(len(first.places), len(second.places)) < _LEAST_MATCHES:
        return False
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.looks, second.looks)
    starts, ends = first.places[[x.queryIdx for x in matches]], second.places[[x.trainIdx for x in matches]]
    near = np.hypot(*(ends - starts).T) <= _FARTHEST_MOVE
    if near.sum() < _LEAST_MATCHES:
        return False
    _, agreeing = cv2.estimateAffine2D(starts[near], ends[near], ransacReprojThreshold=3, maxIters=200, refineIters=0)
    cells = _cells(starts[near][agreeing.ravel() > 0])
    return len(cells) >= _LEAST_MATCHES and len(set(cells)) >= _LEAST_CELLS


def _candidates(vectors: np.ndarray, groups: np.ndarray) -> Iterator[tuple[int, list[int]]]:
    """Each row with its few most alike of lower groups. Only rows that share a leaf of a random tree are compared."""
    random = np.random.default_rng(0)
    best: dict[int, dict[int, float]] = {}
    for _ in range(_TREES if len(vectors) > _LEAF else 1):
        for leaf in _leaves(vectors, np.arange(len(vectors)), random):
            later = leaf[groups[leaf] > groups.min()]
            alike = np.where(groups[later, None] > groups[leaf], vectors[later] @ vectors[leaf].T, -1)
            for _ in range(_CANDIDATES):
                columns = alike.argmax(axis=1)
                values = alike[np.arange(len(later)), columns]
                alike[np.arange(len(later)), columns] = -1
                for at in np.flatnonzero(values >= _LEAST_ALIKE).tolist():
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
