"""Cutting images into patches, and choosing the patch to label next."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise, product, starmap

import numpy as np

from motes.labelling.labels import Box
from motes.labelling.project import Place

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def grid(size: tuple[int, int], side: int) -> tuple[list[int], list[int]]:
    """The x and y of the edges of equal patches, about `side` pixels wide, that cover an image."""
    xs, ys = (np.linspace(0, length, max(1, round(length / side)) + 1).round().astype(int).tolist() for length in size)
    return xs, ys


def patches_of(size: tuple[int, int], side: int) -> list[Box]:
    xs, ys = grid(size, side)
    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in product(pairwise(ys), pairwise(xs))]


def spread[T](items: list[T], start: float = 0.0) -> list[T]:
    """The items in an order whose every beginning is spread evenly over them. `start` is the first's place, 0 to 1."""
    order = np.argsort((np.arange(len(items)) * _GOLDEN_RATIO) % 1).argsort()
    return [items[at] for at in ((order + int(start * len(items))) % max(len(items), 1)).tolist()]


def take_turns(names: list[str], patches: Callable[[str], list[Box]]) -> Iterator[Place]:
    """Every patch once: one of each image, then a second of each, and so on. Neighbours come far apart."""

    def places(number: int, name: str) -> Iterator[Place]:
        yield from (Place(name, patch) for patch in spread(patches(name), (0.45 + number * _GOLDEN_RATIO) % 1))

    waiting = deque(starmap(places, enumerate(spread(names))))
    while waiting:
        if place := next(image := waiting.popleft(), None):
            yield place
            waiting.append(image)


def informativeness(scores: np.ndarray, thresholds: np.ndarray, labelled: np.ndarray) -> float:
    """How much checking a patch would teach, from its detections' scores and their classes' thresholds.

    A detection counts most when its score is at the threshold, where the model is most in doubt. One of a class that
    has few objects so far counts more: `labelled` holds that number for each detection.
    """
    chance = scores**2 / (scores**2 + thresholds**2)
    return float((4 * chance * (1 - chance) / np.sqrt(1 + labelled)).sum())
