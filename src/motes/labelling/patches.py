"""Cutting images into patches, and choosing the patch to label next."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from motes.labelling.labels import Box
from motes.labelling.project import Place

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def grid(size: tuple[int, int], side: int) -> tuple[list[int], list[int]]:
    """The x and y of the edges of equal patches, about `side` pixels wide, that cover an image."""
    xs, ys = (np.linspace(0, length, max(1, round(length / side)) + 1).round().astype(int).tolist() for length in size)
    return xs, ys


def spread(count: int, start: float = 0.0) -> Iterator[int]:
    """The numbers below `count`, in an order whose every beginning is spread evenly. `start` is from 0 to 1."""
    step = next(step for step in itertools.count(round(count * _GOLDEN_RATIO)) if math.gcd(step, count) <= 1)
    return ((int(start * count) + turn * step) % count for turn in range(count))


def patches_of(size: tuple[int, int], side: int, start: float = 0.0) -> Iterator[Box]:
    """Every patch of an image once, with neighbours far apart. A slide may have millions, so they are made lazily."""
    xs, ys = grid(size, side)
    for number in spread((len(xs) - 1) * (len(ys) - 1), start):
        row, column = divmod(number, len(xs) - 1)
        yield xs[column], ys[row], xs[column + 1], ys[row + 1]


def take_turns(names: list[str], size_of: Callable[[str], tuple[int, int] | None], side: int) -> Iterator[Place]:
    """One patch of each image, then a second of each, and so on. An image whose size is None is left out."""

    def places(turn: int, name: str) -> Iterator[Place]:
        if size := size_of(name):
            # Images start at different places, and the first near its middle.
            yield from (Place(name, patch) for patch in patches_of(size, side, (0.45 + turn * _GOLDEN_RATIO) % 1))

    images: Iterable[Iterator[Place]] = (places(turn, names[at]) for turn, at in enumerate(spread(len(names))))
    while images:
        unfinished = []
        for image in images:
            if place := next(image, None):
                unfinished.append(image)
                yield place
        images = unfinished


def informativeness(scores: np.ndarray, thresholds: np.ndarray, labelled: np.ndarray) -> float:
    """How much checking a patch would teach, from its detections' scores and their classes' thresholds.

    A detection counts most when its score is at the threshold, where the model is most in doubt. One of a class that
    has few objects so far counts more: `labelled` holds that number for each detection.
    """
    chance = scores**2 / (scores**2 + thresholds**2)
    return float((4 * chance * (1 - chance) / np.sqrt(1 + labelled)).sum())
