"""Tables of line crossings and of movements between zones, by time and class."""

import itertools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from motes.counting.counts import CountTable
from motes.counting.crossings import CrossingCounter, Event, EventCounter, MovementCounter
from motes.geometry.homography import transform_points
from motes.geometry.lines import Line
from motes.io.frames import TrackedFrame
from motes.tracking.tracker import sequence_of
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

_MAX_BINS = 1_000_000
# So that a time on the edge of a bin is not taken for one just before it.
_DECIMALS = 6
# How long a stream's bin waits for objects that are still on the line, in seconds.
_GRACE_SECONDS = 2.0
_PIECES_A_MARK = 32


class _Row(NamedTuple):
    """A row of each bin: its events' key, the cells that name it, and the marks that must be in view for it."""

    key: int
    cells: tuple[object, ...]
    marks: tuple[str, ...]


def marks_of(lines: Sequence[Line], zones: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Lines and zones by what they are called, as (N, 2) paths of short pieces, since a turn of the camera may put a
    part of one behind it."""
    paths = {f"line {number}": shapely.LineString(np.reshape(line, (2, 2))) for number, line in enumerate(lines, 1)}
    paths |= {f"zone {name}": shapely.LinearRing(corners) for name, corners in zones.items()}
    return {name: shapely.get_coordinates(x.segmentize(x.length / _PIECES_A_MARK)) for name, x in paths.items()}


def counted_at_lines(
    frames: Iterable[TrackedFrame], lines: Sequence[Line], table: CountTable, bin_seconds: float | None
) -> Iterator[TrackedFrame]:
    """Pass frames through, and write a row for each sequence, time bin, line and direction, zeros included."""
    rows = [
        _Row(2 * position + way, (position + 1, direction), (f"line {position + 1}",))
        for position, line in enumerate(lines)
        for way, direction in enumerate(line.directions)
    ]
    layout = _Layout(("line", "direction"), rows, marks_of(lines, {}), table, bin_seconds, with_speeds=True)
    return _counted(frames, layout, lambda: CrossingCounter(lines, len(table.classes)))


def counted_between_zones(
    frames: Iterable[TrackedFrame], zones: Mapping[str, np.ndarray], table: CountTable, bin_seconds: float | None
) -> Iterator[TrackedFrame]:
    """Pass frames through, and write a row for each sequence, time bin and ordered pair of zones, zeros included."""
    rows = [
        _Row(key, pair, tuple(f"zone {name}" for name in pair))
        for key, pair in enumerate(itertools.product(zones, repeat=2))
        if pair[0] != pair[1]
    ]
    layout = _Layout(("from", "to"), rows, marks_of([], zones), table, bin_seconds, with_speeds=False)
    return _counted(frames, layout, lambda: MovementCounter(list(zones.values()), len(table.classes)))


@dataclass(frozen=True)
class _Layout:
    columns: tuple[str, str]
    rows: list[_Row]
    marks: dict[str, np.ndarray]
    table: CountTable
    bin_seconds: float | None
    with_speeds: bool


def _counted(
    frames: Iterable[TrackedFrame], layout: _Layout, new_counter: Callable[[], EventCounter]
) -> Iterator[TrackedFrame]:
    with ExitStack() as stack:
        write = None
        for _, group in itertools.groupby(frames, lambda frame: (frame.sequence, sequence_of(frame.path))):
            counter, bins = new_counter(), _Bins(layout, first := next(group))
            if write is None:
                header = "source", *layout.columns, "start_s", "end_s", "total", *layout.table.names
                write = stack.enter_context(layout.table.writing(*header, *["mean_speed_kmh"] * bins.with_speeds))
            for frame in itertools.chain([first], group):
                bins.add(counter.update(frame))
                bins.watch(frame)
                if layout.table.live and (closed := bins.closed_by(frame.start - _GRACE_SECONDS)):
                    bins.add(counter.settle(closed))
                    for row in bins.take(closed):
                        write(*row)
                yield frame
            bins.add(counter.settle(math.inf))
            for row in bins.finish():
                write(*row)


class _Bins:
    """The counts of one sequence that have not been written yet, and the times at which its marks were unseen."""

    def __init__(self, layout: _Layout, first: TrackedFrame) -> None:
        self.with_speeds = layout.with_speeds and first.detections.speeds is not None
        self._layout, self._last, self._written = layout, first, 0
        self._length, classes = layout.bin_seconds or math.inf, len(layout.table.classes)
        self._counts: defaultdict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(classes, np.int64))
        self._speeds: defaultdict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(2))
        self._unseen: dict[str, list[list[float]]] = {name: [] for name in layout.marks}
        width, height = first.size
        for name, path in layout.marks.items():
            if not _in_view(path, first):
                raise MotesError(f"{name} lies outside {first.name}, which is {width} x {height}")

    def add(self, events: Iterable[Event]) -> None:
        for key, time, label, speed in events:
            # An event that comes after its bin was written goes into the next.
            cell = max(self._written, int(round(time / self._length, _DECIMALS))), key
            self._counts[cell][label] += 1
            if not math.isnan(speed):
                self._speeds[cell] += speed, 1

    def watch(self, frame: TrackedFrame) -> None:
        """Note the marks that this frame does not show, and the time for which a stream was lost before it."""
        for name, spans in self._unseen.items():
            is_open, shown = bool(spans) and spans[-1][1] == math.inf, _in_view(self._layout.marks[name], frame)
            if frame.connection != self._last.connection and not is_open:
                spans.append([self._last.end, math.inf])
            elif not shown and not is_open:
                spans.append([frame.start, math.inf])
                if frame.from_first is not None:
                    logger.warning("%s: %s leaves the view at %s", frame.sequence, name, frame.moment())
            if shown and spans and spans[-1][1] == math.inf:
                spans[-1][1] = frame.start
        self._last = frame

    def closed_by(self, time: float) -> float:
        """The end of the last bin that is complete at `time`, or 0 if that has been written."""
        complete = time // self._length
        return complete * self._length if complete > self._written else 0.0

    def finish(self) -> Iterator[tuple[object, ...]]:
        return self.take(self._last.end)

    def take(self, end: float) -> Iterator[tuple[object, ...]]:
        """The rows up to `end` seconds. Counts are empty where a mark was out of view for the whole bin."""
        last, labels = self._last, self._layout.table.labels
        length = self._layout.bin_seconds or end
        if (bins := max(1, math.ceil(round(end / length, _DECIMALS)))) - self._written > _MAX_BINS:
            raise MotesError(f"{last.sequence} lasts {end:g} s, which is over {_MAX_BINS:,} bins: choose longer ones")
        for period in range(self._written, bins):
            start, stop = period * length, min((period + 1) * length, end)
            times = [round(float(edge), 3) if last.timed else None for edge in (start, stop)]
            for spans in self._unseen.values():
                spans[:] = [span for span in spans if span[1] > start]
            for key, cells, marks in self._layout.rows:
                counts = self._counts[period, key][labels].tolist()
                total, measured = self._speeds[period, key].tolist()
                del self._counts[period, key], self._speeds[period, key]
                unseen = any(a <= start and stop <= b for mark in marks for a, b in self._unseen[mark])
                values = [None] * (len(counts) + 1) if unseen and not any(counts) else [sum(counts), *counts]
                speed = [round(total / measured, 1) if measured else None] * self.with_speeds
                yield last.sequence, *cells, *times, *values, *speed
        self._written = bins


def _in_view(path: np.ndarray, frame: TrackedFrame) -> bool:
    if frame.from_first is None:
        return False
    points = transform_points(path, frame.from_first)
    if len(points := points[np.isfinite(points[:, 0])]) < 2:
        return False
    closed = (path[0] == path[-1]).all() and len(points) > 3
    return bool(
        shapely.intersects(
            shapely.box(0, 0, *frame.size), (shapely.polygons if closed else shapely.linestrings)(points)
        )
    )
