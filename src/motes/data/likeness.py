"""Finds images that show nearly the same: re-encoded or resized copies, and neighbouring frames of a video.

Images with a like spread of light are candidates. A pair of those counts if its finer detail agrees too, once one is
moved onto the other.
"""

from collections.abc import Iterator

import cv2
import numpy as np

SIDE = 48
_COARSE = 6
_TREES, _LEAF, _CANDIDATES = 8, 1024, 3
_LEAST_COARSE, _LEAST_FINE = 0.6, 0.7
_FARTHEST_SHIFT = SIDE // 6
# The least spread of detail, in 255ths of an image's range. A blank or smooth image resembles too many others.
_LEAST_DETAIL = 1.5


def thumbnail(values: np.ndarray) -> np.ndarray:
    """(H, W, bands) pixels as (SIDE, SIDE) uint8 grey at full contrast."""
    grey = cv2.resize(values.mean(axis=2, dtype=np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return ((grey - grey.min()) * (255 / (np.ptp(grey) or 1))).round().astype(np.uint8)


def near_duplicates(thumbnails: np.ndarray, groups: np.ndarray) -> dict[int, int]:
    """For each of (N, SIDE, SIDE) thumbnails that has a near duplicate in a group of a lower number, that one."""
    coarse = np.array([_coarse(picture) for picture in thumbnails])
    found = {}
    for row, candidates in _candidates(coarse, groups):
        for other in candidates:
            if agreement(thumbnails[row], thumbnails[other]) >= _LEAST_FINE:
                found[row] = other
                break
    return found


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two thumbnails' detail where they overlap, at the best shift."""
    one, two = _detail(first), _detail(second)
    reach = _FARTHEST_SHIFT
    _, _, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(two, one[reach:-reach, reach:-reach], cv2.TM_CCORR))
    x, y = x - reach, y - reach
    one, two = (
        picture[max(0, down) : SIDE + min(0, down), max(0, across) : SIDE + min(0, across)]
        for picture, across, down in ((one, -x, -y), (two, x, y))
    )
    spreads = np.sqrt([(one * one).mean(), (two * two).mean()])
    return float((one * two).mean() / spreads.prod()) if spreads.min() >= _LEAST_DETAIL else 0.0


def _detail(picture: np.ndarray) -> np.ndarray:
    """Without the lighting, and without what a shift by part of a pixel would change."""
    values = picture.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 0.7) - cv2.GaussianBlur(values, (0, 0), 2)


def _coarse(picture: np.ndarray) -> np.ndarray:
    """The lowest frequencies as a unit vector. In photos they fall as 1 / f, which the weights even out."""
    weights = np.hypot(*np.indices((_COARSE, _COARSE), np.float32))
    vector = (cv2.dct(picture.astype(np.float32))[:_COARSE, :_COARSE] * weights).ravel()
    return vector / (np.linalg.norm(vector) or 1)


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
                for at in np.flatnonzero(values >= _LEAST_COARSE).tolist():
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
