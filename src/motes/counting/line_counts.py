"""Crossings counted by line, direction, time and class."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from motes.counting.counts import CountTable
from motes.counting.crossings import CrossingCounter
from motes.geometry.lines import Line
from motes.io.prediction import Prediction
from motes.io.video import frame_times, is_video
from motes.tracking.tracker import sequence_of
from motes.utils.errors import MotesError

_SHORTEST_BIN_SECONDS = 0.01
_MOST_BINS = 1_000_000
# So that a time on the edge of a bin is not taken for one just before it.
_DECIMALS = 6


@dataclass(frozen=True)
class Traffic:
    """What to count.

    Attributes:
        bin_seconds: None for one bin of the whole sequence.
        fps: frames a second, for a folder of frames or in place of a video's own times.
    """

    lines: Sequence[Line] = ()
    bin_seconds: float | None = None
    fps: float | None = None

    def check(self, paths: Iterable[Path | None], counts: Path | None) -> None:
        if not self.lines and (counts or self.bin_seconds is not None or self.fps is not None):
            raise MotesError("--counts, --bin and --fps are for counting crossings: add --line X1,Y1,X2,Y2")
        if self.fps is not None and not 0 < self.fps < math.inf:
            raise MotesError(f"--fps must be above 0, not {self.fps:g}")
        if self.bin_seconds is not None and not _SHORTEST_BIN_SECONDS <= self.bin_seconds < math.inf:
            raise MotesError(f"--bin must be {_SHORTEST_BIN_SECONDS} seconds or more, not {self.bin_seconds:g}")
        if self.bin_seconds and not all(map(self.is_timed, paths)):
            raise MotesError("a folder of frames has no times, so --bin needs --fps")

    def is_timed(self, path: Path | None) -> bool:
        return bool(self.fps or (path and is_video(path)))


def counted_at_lines(tracked: Iterable[Prediction], traffic: Traffic, table: CountTable) -> Iterator[Prediction]:
    """Pass tracked frames through, and write a row for each sequence, time bin, line and direction, zeros included."""
    rows: list[tuple[object, ...]] = []
    for _, group in itertools.groupby(tracked, lambda result: sequence_of(result.path)):
        counter, frames = CrossingCounter(traffic.lines), iter(group)
        first, end = next(frames), 0.0
        _check_inside(traffic.lines, first)
        for result, start, end in _with_times(itertools.chain([first], frames), first.path, traffic.fps):  # noqa: B007
            counter.update(result.detections, start)
            yield result
        rows += _rows(counter, first, end, traffic, table)
    with table.writing("source", "line", "direction", "start_s", "end_s", "total", *table.names) as write:
        for row in rows:
            write(*row)


def _with_times(
    results: Iterable[Prediction], path: Path | None, fps: float | None
) -> Iterator[tuple[Prediction, float, float]]:
    """Each frame with its start and end in seconds or, where those are unknown, in frames."""
    if path and is_video(path) and not fps:
        with closing(frame_times(path)) as times:
            yield from ((result, *span) for result, span in zip(results, times, strict=False))
        return
    for result in results:
        assert result.frame
        yield result, (result.frame - 1) / (fps or 1), result.frame / (fps or 1)


def _check_inside(lines: Sequence[Line], frame: Prediction) -> None:
    width, height = frame.size
    for line in lines:
        x1, y1, x2, y2 = map(round, line)
        if not cv2.clipLine((0, 0, width, height), (x1, y1), (x2, y2))[0]:
            raise MotesError(f"the line {x1},{y1},{x2},{y2} lies outside {frame.name}, which is {width} x {height}")


def _rows(
    counter: CrossingCounter, first: Prediction, end: float, traffic: Traffic, table: CountTable
) -> Iterator[tuple[object, ...]]:
    assert first.path
    source = first.name if is_video(first.path) else first.name.rpartition("/")[0] or first.path.absolute().parent.name
    step = traffic.bin_seconds or end
    if (bins := max(1, math.ceil(round(end / step, _DECIMALS)))) > _MOST_BINS:
        raise MotesError(f"{source} lasts {end:g} s, which is over {_MOST_BINS:,} bins: choose a longer --bin")
    counts = np.zeros((bins, len(traffic.lines), 2, len(table.classes)), int)
    for line, direction, time, label in counter.crossings():
        counts[min(bins - 1, int(round(time / step, _DECIMALS))), line, direction, label] += 1
    counts, timed = counts[..., table.labels], traffic.is_timed(first.path)
    for period, line, direction in np.ndindex(counts.shape[:3]):
        span = [round(float(min(edge * step, end)), 3) if timed else None for edge in (period, period + 1)]
        by_class = counts[period, line, direction].tolist()
        yield source, line + 1, traffic.lines[line].directions[direction], *span, sum(by_class), *by_class
