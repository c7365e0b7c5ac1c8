"""Following objects through a video, a folder of frames or a live stream, and counting their movements."""

import io
import logging
import math
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Unpack

import numpy as np
import shapely

from motes.counting.counts import CountTable, text_output
from motes.counting.line_counts import counted_at_lines, counted_between_zones, marks_of
from motes.datasets.formats import csv
from motes.datasets.formats.mot import mot_rows
from motes.datasets.parsing.writing import ImageBoxes
from motes.drawing.recording import record, refuse_drawing_over
from motes.geometry.lines import Line
from motes.inference.config import BackendName, PredictConfig, PredictSettings, with_settings
from motes.inference.detector import Detector, as_detector
from motes.io.frames import TrackedFrame
from motes.io.sources import Source
from motes.io.streams import LiveStream
from motes.io.video import is_video
from motes.results.files import write_predictions
from motes.results.tally import Tally
from motes.tracking.sequences import RECONNECT_SECONDS, open_sequences, track_frames
from motes.tracking.tracker import sequence_of
from motes.utils.errors import MotesError
from motes.utils.outputs import OutputFolder, claim_outputs

logger = logging.getLogger(__name__)

_MIN_BIN_SECONDS = 0.01
_LIVE_BIN_SECONDS = 60.0


def track(
    source: str | os.PathLike[str],
    model: Detector | str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    draw: str | os.PathLike[str] | None = None,
    lines: Sequence[Sequence[float]] = (),
    counts: str | os.PathLike[str] | None = None,
    zones: Mapping[str, Sequence[Sequence[float]]] | None = None,
    movements: str | os.PathLike[str] | None = None,
    bin_seconds: float | None = None,
    fps: float | None = None,
    stabilize: bool = True,
    reconnect: float = RECONNECT_SECONDS,
    device: str | None = None,
    backend: BackendName | None = None,
    overwrite: bool = False,
    config: PredictConfig | None = None,
    **settings: Unpack[PredictSettings],
) -> Tally:
    """Track objects, and write their tracks, line crossings and movements between zones.

    A table that has no file goes to standard output. So do the tracks, if nothing is counted. For a live source, files
    grow as results come, and Ctrl-C ends the run with all of them complete. `track_frames` yields frames instead.

    Args:
        source: a video, a folder of frames, a stream's address, or a camera such as "camera:0".
        out: a .txt file for MOT text, or a .csv file.
        draw: a folder for the annotated video or frames.
        lines: each x1, y1, x2, y2 in pixels of the first frame. Their crossings go to the .csv file `counts`.
        zones: by name, the (x, y) corners of polygons in the first frame. Movements go to the .csv file `movements`.
        bin_seconds: the length of a time bin. The default is the whole video, or a minute of a live source.
        fps, stabilize, reconnect, config, settings: as for `track_frames`.
    """
    config, opened = with_settings(config, settings), open_sequences(source, reconnect)
    files, live = ([], True) if isinstance(opened, LiveStream) else (opened, False)
    tracks, drawings, crossings, turns = (None if x is None else Path(x) for x in (out, draw, counts, movements))
    segments, polygons = [Line.of(ends) for ends in lines], _polygons(zones or {})
    _check_counting(files, bool(segments), crossings, bool(polygons), turns, bin_seconds, fps)
    _check_outputs(source, files, tracks, drawings)
    bin_seconds = bin_seconds or (_LIVE_BIN_SECONDS if live else None)
    detector, tally = as_detector(model, device, backend), Tally()
    logger.info("tracking with %s", detector.name)
    tables = [CountTable(file, detector.card.classes, config.classes, live) for file in (crossings, turns)]

    with ExitStack() as stack:
        inputs = [None if live else source, detector.path, *(item.path for item in files)]
        folder = drawings and OutputFolder(drawings, "drawings")
        stack.enter_context(claim_outputs(tracks, crossings, turns, folder, inputs=inputs, overwrite=overwrite))
        if isinstance(opened, LiveStream):
            stack.enter_context(_stopped_by_signals(opened))
        frames = track_frames(detector, opened, stabilize=stabilize, fps=fps, on_error=tally.fail, config=config)
        watched = tally.watch(stack.enter_context(closing(frames)), [item.path for item in files], "tracking")
        results: Iterable[TrackedFrame] = stack.enter_context(closing(watched))
        results = _noting_highest(results, highest := Counter[str]())
        if segments:
            results = counted_at_lines(results, segments, tables[0], bin_seconds)
        if polygons:
            results = counted_between_zones(results, polygons, tables[1], bin_seconds)
        if drawings:
            results = record(results, drawings, marks_of(segments, polygons))
        if tracks or not (segments or polygons):
            _write_tracks(results, tracks, detector, live)
        else:
            deque(results, maxlen=0)
    logger.info("%d tracks in %d frames", highest.total(), tally.images)
    return tally


def _polygons(zones: Mapping[str, Sequence[Sequence[float]]]) -> dict[str, np.ndarray]:
    if len(zones) == 1:
        raise MotesError("movements are between zones, so `zones` must give two or more")
    for name, corners in zones.items():
        finite = all(len(corner) == 2 and all(map(math.isfinite, corner)) for corner in corners)
        if len(corners) < 3 or not finite or not shapely.Polygon(corners).is_valid:
            raise MotesError(f"zone {name} needs three or more corners, in order around it")
    return {name: np.array(corners, float) for name, corners in zones.items()}


def _check_counting(
    files: Sequence[Source],
    lines: bool,
    counts: Path | None,
    zones: bool,
    movements: Path | None,
    bin_seconds: float | None,
    fps: float | None,
) -> None:
    if counts and not lines:
        raise MotesError("`counts` is for crossings: add `lines`" + ", or write the zones' to `movements`" * zones)
    if movements and not zones:
        raise MotesError("`movements` is for movements between zones: add `zones`")
    if lines and zones and not (counts or movements):
        raise MotesError("only one table can be printed: give a file as `counts` or as `movements`")
    if bin_seconds is None:
        return
    if not (lines or zones):
        raise MotesError("`bin_seconds` is for counting: add `lines` or `zones`")
    if not _MIN_BIN_SECONDS <= bin_seconds < math.inf:
        raise MotesError(f"`bin_seconds` must be {_MIN_BIN_SECONDS} seconds or more, not {bin_seconds:g}")
    if fps is None and not all(item.path and is_video(item.path) for item in files):
        raise MotesError("a folder of frames has no times, so `bin_seconds` needs `fps`")


def _check_outputs(
    source: str | os.PathLike[str], files: Sequence[Source], out: Path | None, draw: Path | None
) -> None:
    if out and (out.suffix.lower() not in (".txt", ".csv") or out.is_dir()):
        raise MotesError(f"tracks go to a .txt file (MOT) or a .csv file, which {out} is not")
    if out and out.suffix.lower() == ".txt" and len({sequence_of(item.path) for item in files}) > 1:
        raise MotesError(f"{source} holds several sequences, and MOT text holds one: write .csv, or name one")
    if draw and files:
        refuse_drawing_over(Path(source), draw)


def _write_tracks(frames: Iterable[TrackedFrame], out: Path | None, detector: Detector, live: bool) -> None:
    card, is_mot = detector.card, bool(out and out.suffix.lower() == ".txt")
    if not (live or is_mot):
        return write_predictions(frames, out or sys.stdout, "csv", card.classes, card.class_ids)
    with ExitStack() as stack:
        for position, frame in enumerate(frames):
            if not position:  # Only now, so that a stream that never opens replaces no earlier result.
                stream = stack.enter_context(text_output(out, live))
            if is_mot:
                stream.write(mot_rows(frame))
            else:
                csv.write([ImageBoxes.of(frame)], table := io.StringIO(), card.classes)
                stream.write(table.getvalue().partition("\n")[2] if position else table.getvalue())
            stream.flush()


@contextmanager
def _stopped_by_signals(stream: LiveStream) -> Iterator[None]:
    """The first Ctrl-C, or a request to terminate, ends the stream as if it were over. The second acts as usual."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def stop(*_: object) -> None:
        stream.stop()
        restore()

    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        restore()


def _noting_highest(frames: Iterable[TrackedFrame], highest: Counter[str]) -> Iterator[TrackedFrame]:
    """Keep each sequence's highest identity, which is its number of tracks."""
    for frame in frames:
        assert frame.detections.tracks is not None
        highest[frame.sequence] = max(highest[frame.sequence], int(frame.detections.tracks.max(initial=0)))
        yield frame
