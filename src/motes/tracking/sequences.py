"""From a video, a folder of frames or a live stream to tracked frames."""

import itertools
import logging
import math
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from copy import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from motes.drawing.images import viewable
from motes.geometry.homography import touches_edge, transform_points
from motes.inference.config import PredictConfig, PredictSettings, with_settings
from motes.inference.detector import Detector
from motes.inference.pipeline import Pipeline
from motes.io.frames import Frame, TrackedFrame
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.sources import OnError, Source, list_sources, with_pages
from motes.io.streams import LiveStream, is_live
from motes.io.video import read_video
from motes.tracking.stabilizer import STILL, Stabilizer, working_size
from motes.tracking.tracker import Tracker, sequence_of
from motes.utils.errors import ImageError, MotesError

logger = logging.getLogger(__name__)

RECONNECT_SECONDS = 60.0
_FRAMES_TO_FIND_BACKGROUND = 30
_KMH_A_METRE_A_SECOND = 3.6

# A prediction, and its frame unless that is an image file.
type _Detected = tuple[Prediction, Frame | None]


def _raise(error: ImageError) -> None:
    raise error


def open_sequences(source: str | os.PathLike[str], reconnect: float) -> LiveStream | list[Source]:
    """A stream that is not yet connected, or else the files of `source`, with each sequence's together."""
    if is_live(source):
        return LiveStream(str(source), reconnect)
    return sorted(list_sources(source), key=lambda item: str(sequence_of(item.path)))


def track_frames(
    detector: Detector,
    source: str | os.PathLike[str] | LiveStream | list[Source],
    *,
    stabilize: bool = True,
    fps: float | None = None,
    reconnect: float = RECONNECT_SECONDS,
    on_error: OnError | None = None,
    config: PredictConfig | None = None,
    **settings: Unpack[PredictSettings],
) -> Generator[TrackedFrame]:
    """Detect and track objects, and yield each frame as soon as it is done.

    Args:
        source: a video, a folder of frames, a stream's address, or a camera such as "camera:0".
        stabilize: estimate the camera's motion, and take it out of the objects' motion.
        fps: frames a second, for a folder of frames or in place of a video's own times.
        reconnect: for how many seconds a lost stream is tried again.
        on_error: receives the ImageError of a damaged file or a lost stream. By default it is raised.
        config, settings: see `PredictConfig`. With `gsd`, the first frame's metres a pixel, objects get `speeds`.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise MotesError(f"`fps` must be above 0, not {fps:g}")
    config, on_error = replace(with_settings(config, settings), multi_label=False), on_error or _raise
    opened = source if isinstance(source, LiveStream | list) else open_sequences(source, reconnect)
    pipeline = Pipeline(detector.backend, detector.card, config)

    def detect(sources: Iterable[Source]) -> Iterator[Prediction]:
        return pipeline.run(sources, on_error, detector.executor)

    def from_frames(frames: Generator[Frame], name: str, path: Path | None) -> Generator[_Detected]:
        waiting: deque[Frame] = deque()

        def sources() -> Iterator[Source]:
            try:
                for frame in frames:
                    waiting.append(frame)
                    yield Source(name, frame.pixels, path, frame.number)
            except ImageError as error:
                on_error(error)

        # A file is read ahead and in batches. A live frame waits for no other.
        results = detect(sources()) if path else (result for item in sources() for result in detect([item]))
        with closing(frames):
            for result in results:
                while (frame := waiting.popleft()).number != result.frame:
                    continue
                yield result, frame

    def sequences() -> Iterator[tuple[str, Iterable[_Detected]]]:
        if isinstance(opened, LiveStream):
            yield opened.name, from_frames(opened.frames(), opened.name, None)
            return
        for path, group in itertools.groupby(opened, lambda item: sequence_of(item.path)):
            items = list(group)
            if path and path == items[0].path:
                yield items[0].name, from_frames(read_video(path), items[0].name, path)
            else:
                # Numbered before any is read, so that an unreadable image leaves a gap.
                results = detect(replace(item, frame=number) for number, item in enumerate(with_pages(items), 1))
                yield items[0].name.rpartition("/")[0] or Path(path or "").absolute().name, ((x, None) for x in results)

    return (frame for name, each in sequences() for frame in _tracked(name, each, stabilize, fps, config.gsd))


def _tracked(
    name: str, detected: Iterable[_Detected], stabilize: bool, fps: float | None, gsd: float | None
) -> Iterator[TrackedFrame]:
    tracker, stabilizer = Tracker(), Stabilizer()
    last: TrackedFrame | None = None
    recent: deque[tuple[int, float]] = deque(maxlen=10)
    for count, (prediction, frame) in enumerate(detected, 1):
        found, number = prediction.detections, prediction.frame or 0
        view = stabilizer.update(_pixels(prediction, frame), prediction.size, found.boxes) if stabilize else STILL
        if stabilize and count == _FRAMES_TO_FIND_BACKGROUND and not stabilizer.has_background:
            logger.info("%s has no steady background to follow, so the camera is taken to stand still", name)
        start, end = (frame.start, frame.end) if frame and not fps else ((number - 1) / (fps or 1), number / (fps or 1))
        connection, passed = frame.connection if frame else 0, number - ((last and last.frame) or 0)
        if view.from_previous is None or (last and last.connection != connection):
            tracker.end_tracks()
            recent.clear()
        cut = touches_edge(found.boxes, prediction.size)
        identities, velocities = tracker.update(found.boxes, passed, view.from_previous, cut)
        timed, speeds = bool(fps or frame), None
        if gsd and timed:
            recent.append((number, start))
            # A frame's length is smoothed as the velocities are, since a camera's frames arrive unevenly.
            seconds = max((start - recent[0][1]) / max(1, number - recent[0][0]), 1e-6)
            speeds = _distances(found.centres, velocities, view.from_first) * gsd / seconds * _KMH_A_METRE_A_SECOND
        tracked = TrackedFrame(
            **vars(replace(prediction, detections=replace(found, tracks=identities, speeds=speeds))),
            sequence=name,
            start=start,
            end=end,
            timed=timed,
            from_first=view.from_first,
            pixels=frame and frame.pixels,
            connection=connection,
        )
        _report_view(tracked, last)
        yield (last := tracked)


def _pixels(prediction: Prediction, frame: Frame | None) -> np.ndarray:
    if frame:
        return frame.pixels
    assert prediction.path
    with open_image(prediction.path, prediction.page) as image:
        return viewable(image.read(size=working_size(prediction.size)))


def _distances(centres: np.ndarray, steps: np.ndarray, from_first: np.ndarray | None) -> np.ndarray:
    """(N,) lengths, in the first frame's pixels, of (N, 2) steps in this frame."""
    if from_first is None:
        return np.full(len(centres), np.nan)
    here, there = transform_points(np.stack([centres, centres + steps]), np.linalg.inv(from_first))
    return np.asarray(np.linalg.norm(there - here, axis=1))


def _report_view(frame: TrackedFrame, last: TrackedFrame | None) -> None:
    if last and last.from_first is not None and frame.from_first is None:
        logger.warning(
            "%s: the view is lost or cut at %s. Tracks start again, and nothing is counted until the first scene is "
            "back. For a fixed camera, pass `stabilize=False`",
            *(frame.sequence, frame.moment()),
        )
    elif last and last.from_first is None and frame.from_first is not None:
        logger.info("%s: the first scene is back at %s", frame.sequence, frame.moment())
