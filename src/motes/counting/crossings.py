"""When tracked objects cross lines, and between which zones they move. All places are in the first frame's pixels."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from motes.geometry.homography import touches_edge, transform_points
from motes.geometry.lines import Line
from motes.io.frames import TrackedFrame
from motes.tracking.tracker import MAX_LOST_FRAMES

# An object is on one side only once its centre is this far from the line, and half its shorter side at least.
CLEAR_PIXELS = 3.0


class Event(NamedTuple):
    """One thing to count, in the row `key` of a table. `speed` is in km/h, or NaN."""

    key: int
    time: float
    label: int
    speed: float = math.nan


class _Places(NamedTuple):
    """N objects of one frame: (N, 2) centres, (N,) distances at which they stand clear, and (N,) speeds."""

    centres: np.ndarray
    clearances: np.ndarray
    speeds: np.ndarray


class EventCounter(ABC):
    """Follows the tracks of one sequence, and forgets each when it ends.

    An event has the class that its track had in most frames. Scores settle a tie.
    """

    def __init__(self, classes: int, fields: list[Any]) -> None:
        common = [("id", np.int64), ("frame", int), ("votes", int, (classes,)), ("scores", float, (classes,))]
        self._states = np.zeros(0, common + fields)
        self._unlabelled: defaultdict[int, list[Event]] = defaultdict(list)

    def update(self, frame: TrackedFrame) -> list[Event]:
        """Take the next frame. Returns the events of the tracks that have ended."""
        found, number = frame.detections, frame.frame or 0
        assert found.tracks is not None
        ended = self._states["frame"] < number - MAX_LOST_FRAMES - 1
        events = self._label(self._states[ended], math.inf)
        new = np.zeros(len(ids := np.setdiff1d(found.tracks, self._states["id"], True)), self._states.dtype)
        new["id"] = np.sort(ids)
        if len(new) or ended.any():  # Identities only grow, so they stay sorted.
            self._states = np.concatenate([self._states[~ended], new])
        rows = np.searchsorted(self._states["id"], found.tracks)
        self._states["frame"][rows] = number
        self._states["votes"][rows, found.labels] += 1
        self._states["scores"][rows, found.labels] += found.scores
        if frame.from_first is not None:
            places, usable = _places(frame, frame.from_first)
            states = self._states[rows[usable]]
            self._step(states, _Places(*(column[usable] for column in places)), frame.start)
            self._states[rows[usable]] = states
        return events

    def settle(self, before: float) -> list[Event]:
        """The events before a time that cannot wait for their tracks to end, with the votes so far."""
        return self._label(self._states, before)

    @abstractmethod
    def _step(self, states: np.ndarray, places: _Places, time: float) -> None:
        """Update the `states` of the objects at `places`, and note their events in `_unlabelled`."""

    def _label(self, states: np.ndarray, before: float) -> list[Event]:
        events = []
        for state in states[np.isin(states["id"], list(self._unlabelled))] if len(states) else ():
            label, waiting = int(np.lexsort((state["scores"], state["votes"]))[-1]), self._unlabelled.pop(state["id"])
            events += [event._replace(label=label) for event in waiting if event.time < before]
            if later := [event for event in waiting if event.time >= before]:
                self._unlabelled[state["id"]] = later
        return events


class CrossingCounter(EventCounter):
    """Waiting or jitter on a line crosses nothing, and going on crosses once.

    An event's key is twice the line's position, plus that of the direction in the line's `directions`.
    """

    def __init__(self, lines: Sequence[Line], classes: int) -> None:
        # For each line: the side where the track last stood clear (0: none yet), and how far along the line, how far
        # beside it and when, both for its last detection and for when its centre last left that side.
        count = len(lines)
        super().__init__(classes, [("side", int, (count,)), ("last", float, (count, 3)), ("over", float, (count, 3))])
        self._lines = lines

    def _step(self, states: np.ndarray, places: _Places, time: float) -> None:
        for number, line in enumerate(self._lines):
            side, last, over = (states[name][:, number] for name in ("side", "last", "over"))
            now = np.column_stack([line.place(places.centres), np.full(len(states), time)])
            passed = (last[:, 1] * side >= 0) & (now[:, 1] * side < 0)
            fractions = last[passed, 1:2] / (last - now)[passed, 1:2]
            over[passed] = last[passed] + fractions * (now - last)[passed]
            clear = abs(now[:, 1]) > places.clearances
            # One end is left out, so that two lines that meet there do not both count.
            for row in np.flatnonzero(clear & (now[:, 1] * side < 0) & (over[:, 0] >= 0) & (over[:, 0] < 1)):
                event = Event(2 * number + int(side[row] < 0), float(over[row, 2]), 0, float(places.speeds[row]))
                self._unlabelled[states["id"][row]].append(event)
            side[clear], last[:] = np.sign(now[clear, 1]), now


class MovementCounter(EventCounter):
    """A track moves from the first zone that it is in to the last, at the time when it enters that.

    An event's key is the first zone's position times the number of zones, plus the last zone's position.
    """

    def __init__(self, zones: Sequence[np.ndarray], classes: int) -> None:
        # Zones count from 1 here. `entered` is where the track came into `zone`.
        super().__init__(classes, [("origin", int), ("zone", int), ("entered", float, 2)])
        self._zones = [shapely.Polygon(corners) for corners in zones]
        shapely.prepare(self._zones)

    def settle(self, before: float) -> list[Event]:
        """A track's last zone is known only when it ends, or when the sequence does."""
        return super().settle(before) if before == math.inf else []

    def _step(self, states: np.ndarray, places: _Places, time: float) -> None:
        zones = np.zeros(len(states), int)
        for number, zone in reversed(list(enumerate(self._zones, 1))):
            zones[shapely.intersects_xy(zone, places.centres)] = number
        # An object that jitters on the border of two zones goes nowhere.
        travelled = np.linalg.norm(places.centres - states["entered"], axis=1) > 2 * places.clearances
        for row in np.flatnonzero((zones > 0) & (zones != states["zone"]) & (travelled | (states["zone"] == 0))):
            state, zone = states[row], zones[row]
            state["origin"], state["zone"], state["entered"] = state["origin"] or zone, zone, places.centres[row]
            self._unlabelled.pop(state["id"], None)
            if zone != state["origin"]:
                key = (state["origin"] - 1) * len(self._zones) + zone - 1
                self._unlabelled[state["id"]].append(Event(int(key), time, 0))


def _places(frame: TrackedFrame, from_first: np.ndarray) -> tuple[_Places, np.ndarray]:
    """A frame's objects on the ground, and (N,) which of them can be trusted there."""
    found = frame.detections
    centres, beside = transform_points(found.centres + np.array([[(0, 0)], [(1, 1)]]), np.linalg.inv(from_first))
    zoom = np.linalg.norm(beside - centres, axis=1) / 2**0.5
    clearances = zoom * np.maximum(CLEAR_PIXELS, (found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1) / 2)
    usable = np.isfinite(zoom)
    if not np.allclose(from_first, np.eye(3)):
        # As the frame's edge sweeps over a standing object, the centre of what is left of its box moves.
        usable &= ~touches_edge(found.boxes, frame.size)
    return _Places(centres, clearances, np.full(len(found), np.nan) if found.speeds is None else found.speeds), usable
