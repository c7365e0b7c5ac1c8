"""When tracked objects cross lines, and which way."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from motes.geometry.detections import Detections
from motes.geometry.lines import Line

# An object is on one side only once its centre is this far from the line, and half its shorter side at least.
CLEAR_PIXELS = 3.0


class Crossing(NamedTuple):
    """`line` is a position among the lines, and `direction` one in that line's `directions`."""

    line: int
    direction: int
    time: float
    label: int


class _Sighting(NamedTuple):
    along: float
    beside: float
    time: float


@dataclass(slots=True)
class _Passage:
    """One track at one line. `side` is where it last stood clear: -1, 1, or 0 if it has not yet."""

    last: _Sighting
    side: int = 0
    over: _Sighting | None = None

    def step(self, now: _Sighting, clearance: float) -> _Sighting | None:
        """Where and when the centre last left the line, if the object now stands clear on a new side."""
        before, self.last = self.last, now
        if before.beside * self.side >= 0 > now.beside * self.side:
            share = before.beside / (before.beside - now.beside)
            self.over = _Sighting(*(old + share * (new - old) for old, new in zip(before, now, strict=True)))
        if abs(now.beside) <= clearance:
            return None
        left, self.side = self.side, 1 if now.beside > 0 else -1
        return self.over if left == -self.side else None


class CrossingCounter:
    """Follows the tracks of one sequence. Waiting or jitter on a line crosses nothing, and going on crosses once."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self._lines = lines
        self._passages: dict[tuple[int, int], _Passage] = {}
        self._votes: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._confidence: defaultdict[tuple[int, int], float] = defaultdict(float)
        self._found: list[tuple[int, int, float, int]] = []

    def update(self, found: Detections, time: float) -> None:
        """Take the tracked detections of the next frame."""
        assert found.tracks is not None
        boxes, tracks = found.boxes.astype(float), found.tracks.tolist()
        for track, label, score in zip(tracks, found.labels.tolist(), found.scores.tolist(), strict=True):
            self._votes[track][label] += 1
            self._confidence[track, label] += score
        clearances = np.maximum(CLEAR_PIXELS, (boxes[:, 2:] - boxes[:, :2]).min(axis=1) / 2).tolist()
        for number, line in enumerate(self._lines):
            places = line.place((boxes[:, :2] + boxes[:, 2:]) / 2).tolist()
            for track, (along, beside), clearance in zip(tracks, places, clearances, strict=True):
                now = _Sighting(along, beside, time)
                passage = self._passages.setdefault((number, track), _Passage(now))
                # One end is left out, so that two lines that meet there do not both count.
                if (over := passage.step(now, clearance)) and 0 <= over.along < 1:
                    self._found.append((number, int(passage.side > 0), over.time, track))

    def crossings(self) -> list[Crossing]:
        """All so far, each of the class that its track had in most frames. Scores settle a tie."""
        return [Crossing(line, direction, time, self._label(track)) for line, direction, time, track in self._found]

    def _label(self, track: int) -> int:
        votes = self._votes[track]
        return max(votes, key=lambda label: (votes[label], self._confidence[track, label]))
