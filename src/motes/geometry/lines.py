"""Straight lines across a picture, at which traffic is counted."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from motes.utils.errors import MotesError

_SHORTEST_PIXELS = 2
_FARTHEST_PIXELS = 1_000_000


class Line(NamedTuple):
    """Two ends in pixels."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def of(cls, numbers: Sequence[float]) -> Self:
        """From a user's numbers, checked."""
        text = ",".join(f"{number:g}" for number in numbers)
        if len(numbers) != len(cls._fields):
            raise MotesError(f"a line is X1,Y1,X2,Y2 in pixels, such as 0,400,1920,400, not {text}")
        line = cls(*numbers)
        if not all(abs(value) <= _FARTHEST_PIXELS for value in line) or line.length < _SHORTEST_PIXELS:
            raise MotesError(f"the line {text} needs two ends that are apart, in pixels of the first frame")
        return line

    @property
    def length(self) -> float:
        return math.dist(self[:2], self[2:])

    @property
    def directions(self) -> tuple[str, str]:
        """What a crossing to the negative and to the positive side looks like on the screen."""
        return ("left", "right") if self._steep else ("up", "down")

    def place(self, points: np.ndarray) -> np.ndarray:
        """(N, 2): how far each point lies along the line, as a share of it, and how far to its side, in pixels.

        Both grow to the right or downwards, so the order of the ends plays no part.
        """
        (u1, v1), (u2, v2) = sorted(np.reshape(self, (2, 2))[:, :: -1 if self._steep else 1].tolist())
        u, v = (points[:, :: -1 if self._steep else 1] - (u1, v1)).T
        along = (u * (u2 - u1) + v * (v2 - v1)) / ((u2 - u1) ** 2 + (v2 - v1) ** 2)
        return np.column_stack([along, (v * (u2 - u1) - u * (v2 - v1)) / self.length])

    @property
    def _steep(self) -> bool:
        return abs(self.y2 - self.y1) > abs(self.x2 - self.x1)
