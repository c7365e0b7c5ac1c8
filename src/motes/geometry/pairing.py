"""One-to-one matching between two sets, in time that grows with the candidates and not with all pairs."""

import cv2
import numpy as np

_EXACT_KD_TREE: dict[str, bool | int | float | str] = {"algorithm": 4}  # FLANN_INDEX_KDTREE_SINGLE


def nearest_candidates(points: np.ndarray, others: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of (N, 2) `points` and of (M, 2) `others`, which pair each point with its `count` nearest."""
    if not (count := min(count, len(others))) or not len(points):
        return np.zeros(0, int), np.zeros(0, int)
    # OpenCV's tree keeps SciPy out of the small install. It takes float32, so coordinates are moved to the origin.
    queries, data = (np.ascontiguousarray(x - others[0], np.float32) for x in (points, others))
    nearest = cv2.flann.Index(data, _EXACT_KD_TREE).knnSearch(queries, count, params={})[0].astype(int)
    return np.arange(len(points)).repeat(count), nearest.ravel()


def greedy_pairs(rows: np.ndarray, columns: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The candidates that remain when the cheapest choose first, and no row or column is used twice."""
    order = np.argsort(costs, stable=True)
    chosen: dict[int, int] = {}
    taken: set[int] = set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in chosen and column not in taken:
            chosen[row] = column
            taken.add(column)
    return np.fromiter(chosen, int), np.fromiter(chosen.values(), int)
