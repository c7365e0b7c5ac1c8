"""Identities across frames, through Norfair's Kalman tracker."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.io.video import is_video
from motes.utils.errors import import_extra

# How far from its expected place an object is still itself: this many pixels, plus this many times its size.
REACH_PIXELS = 12.0
REACH_SIZES = 0.75
PATIENCE_FRAMES = 30


def track(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Give every detection an identity in `tracks`, from 1 again for each video or folder of frames.

    Scores play no part, so any threshold works, and nor do classes, which flicker on small objects. Pictures with no
    `frame` are numbered in the order in which they come.
    """
    tracker, sequence, last = _Tracker(), None, 0
    for prediction in predictions:
        if sequence_of(prediction.path) != sequence or (prediction.frame is not None and prediction.frame <= last):
            tracker, sequence, last = _Tracker(), sequence_of(prediction.path), 0
        frame = last + 1 if prediction.frame is None else prediction.frame
        for _ in range(min(frame - last - 1, PATIENCE_FRAMES + 1)):
            tracker.identify(Detections.empty())
        last = frame
        found = replace(prediction.detections, tracks=tracker.identify(prediction.detections))
        yield replace(prediction, detections=found, frame=frame)


def sequence_of(path: Path | None) -> Path | None:
    """What a file's frames belong to: a video is its own sequence, and a picture is part of its folder's."""
    return path if path is None or is_video(path) else path.parent


class _Tracker:
    def __init__(self) -> None:
        self._norfair = norfair = import_extra("norfair", "track")
        self._tracker = norfair.Tracker(
            "euclidean",
            distance_threshold=1,
            hit_counter_max=PATIENCE_FRAMES,
            initialization_delay=2,  # Established tracks choose first, so a flicker cannot steal from them.
            past_detections_length=0,
            # A new object's speed is unknown, so its second sighting counts for much.
            filter_factory=norfair.OptimizedKalmanFilterFactory(R=4, Q=0.1, pos_variance=4, vel_variance=10),
        )
        self._tracker.distance_function = norfair.VectorizedDistance(_distances)
        self._tracker.match_dets_and_objs = _nearest_first

    def identify(self, found: Detections) -> np.ndarray:
        """Advance one frame, and return the (N,) identities of what was found in it."""
        corners = found.boxes.astype(float).reshape(-1, 2, 2)
        self._tracker.update([self._norfair.Detection(box, data=row) for row, box in enumerate(corners)])
        identities = np.zeros(len(found), np.int64)
        for tracked in self._tracker.tracked_objects:
            if tracked.last_detection.age == tracked.age:
                # Unlike `id`, this one exists from the first sighting.
                identities[tracked.last_detection.data] = tracked.initializing_id
        return identities


def _nearest_first(distances: np.ndarray, reach: float) -> tuple[Collection[int], Collection[int]]:
    """The rows and columns that Norfair would pair, without its sorting of all pairs and its searching of lists."""
    rows, columns = np.nonzero(distances < reach)
    order = np.argsort(distances[rows, columns], stable=True)
    seen: dict[int, None] = {}
    expected: dict[int, None] = {}
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in seen and column not in expected:
            seen[row] = expected[column] = None
    return seen, expected


def _distances(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(N, M) from N seen and M expected boxes, where 1 is out of reach.

    Overlap would not do: a small, fast object does not touch its box of the frame before.
    """
    from scipy.spatial.distance import cdist

    seen_size, expected_size = (np.abs(boxes[:, 2:] - boxes[:, :2]).mean(axis=1) for boxes in (seen, expected))
    reach = np.minimum.outer(*(REACH_PIXELS + REACH_SIZES * sizes for sizes in (seen_size, expected_size)))
    return np.asarray(cdist(seen, expected) / 2**0.5 / reach)
