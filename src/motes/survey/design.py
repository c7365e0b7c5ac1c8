"""Which patches to check: sequential Poisson sampling (Ohlsson 1998), guided by the detections.

Every patch gets a place in one random order, and the first n of that order are a probability sample for any n. So a
user can stop early or add patches later without biasing the estimate.
"""

import numpy as np


def size_measures(detected: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """(N,) what each patch's chance of being drawn is proportional to, from its detections and its area.

    The best chance is proportional to the standard deviation of the detector's error, which grows about as the square
    root of the count. Half of the count is assumed to be spread evenly, so empty-looking patches keep a fair chance.
    """
    return np.sqrt(detected / (detected.mean() or 1) + areas / areas.mean())


def sampling_order(sizes: np.ndarray, seed: int) -> np.ndarray:
    """(N,) the patches in the order in which they are drawn."""
    return np.argsort(np.random.default_rng(seed).random(len(sizes)) / sizes)


def inclusion_probabilities(sizes: np.ndarray, drawn: int) -> np.ndarray:
    """(N,) each patch's chance of being among the first `drawn`: proportional to its size, but at most 1."""
    certain = np.zeros(len(sizes), bool)
    while not certain.all():
        chances = np.where(certain, 1, sizes * (drawn - certain.sum()) / sizes[~certain].sum())
        if chances.max() <= 1:
            return chances
        certain = chances >= 1
    return np.ones(len(sizes))
