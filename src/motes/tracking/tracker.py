"""Identities across frames: a constant-velocity Kalman filter, matched by distance through a k-d tree."""

from collections.abc import Iterable, Iterator
from copy import replace
from pathlib import Path

import numpy as np

from motes.geometry.homography import transform_points
from motes.geometry.pairing import greedy_pairs, nearest_candidates
from motes.io.prediction import Prediction
from motes.io.video import is_video

# How far from its predicted place an object is still itself: this many pixels, plus this many times its size.
# IoU would not do: a small, fast object does not touch its box of the frame before.
REACH_PIXELS = 12.0
REACH_SIZES = 0.75
MAX_LOST_FRAMES = 30
_HITS_TO_CONFIRM = 3
_MISSES_BEFORE_CONFIRMED = 2
_HITS_FOR_VELOCITY = 5
_CANDIDATES = 4
# Variances in pixels and frames. A new object's velocity is unknown, so its second detection counts for much.
_MEASUREMENT_NOISE, _PROCESS_NOISE, _FIRST_VELOCITY_NOISE = 4.0, 0.1, 100.0

_TRACK = np.dtype(
    [
        ("id", np.int64),
        ("centre", float, 2),
        ("velocity", float, 2),
        ("size", float, 2),
        ("covariance", float, (2, 2)),  # Of position and velocity, the same for both axes.
        ("hits", int),
        ("whole_hits", int),  # Since the frame's edge last cut its box.
        ("misses", int),
        ("frames_lost", int),
    ]
)


class Tracker:
    """Follows the objects of one sequence, in time that is linear in their number.

    Scores play no part, so any threshold works, and nor do classes, which flicker on small objects.

    Attributes:
        count: the identities given so far, which run from 1.
    """

    def __init__(self) -> None:
        self.count = 0
        self._tracks = np.zeros(0, _TRACK)

    def end_tracks(self) -> None:
        """Give new identities to all that is seen from now on, as after a cut."""
        self._tracks = self._tracks[:0]

    def update(
        self, boxes: np.ndarray, frames: int = 1, motion: np.ndarray | None = None, cut: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (N,) identities of a frame's (N, 4) boxes, and their (N, 2) own velocities in pixels a frame.

        A velocity is NaN until the object has been seen whole often enough.

        Args:
            frames: how many have passed since the last update.
            motion: the (3, 3) homography from that update's frame to this one, if the camera moves.
            cut: (N,) true for boxes that the frame's edge cuts, whose centres do not move as their objects do.
        """
        tracks = self._predict(frames, motion)
        centres, sizes = (boxes[:, :2].astype(float) + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
        seen, known = self._match(centres, sizes, tracks, frames)

        matched = tracks[known]
        gains = matched["covariance"][:, :, 0] / (matched["covariance"][:, :1, 0] + _MEASUREMENT_NOISE)
        errors = centres[seen] - matched["centre"]
        matched["centre"] += gains[:, :1] * errors
        matched["velocity"] += gains[:, 1:] * errors
        matched["size"] += gains[:, :1] * (sizes[seen] - matched["size"])
        matched["covariance"] -= gains[:, :, None] * matched["covariance"][:, None, 0]
        matched["hits"] += 1
        matched["whole_hits"] = (matched["whole_hits"] + 1) * (1 if cut is None else ~cut[seen])
        matched["misses"] = matched["frames_lost"] = 0
        tracks[known] = matched

        fresh = np.delete(np.arange(len(boxes)), seen)
        new = np.zeros(len(fresh), _TRACK)
        new["id"], new["hits"] = self.count + 1 + np.arange(len(fresh)), 1
        new["centre"], new["size"] = centres[fresh], sizes[fresh]
        new["covariance"] = np.diag([_MEASUREMENT_NOISE, _FIRST_VELOCITY_NOISE])
        self._tracks, self.count = np.concatenate([tracks, new]), self.count + len(fresh)

        identities, velocities = np.zeros(len(boxes), np.int64), np.full((len(boxes), 2), np.nan)
        identities[seen], identities[fresh] = matched["id"], new["id"]
        velocities[seen] = np.where(matched["whole_hits"][:, None] >= _HITS_FOR_VELOCITY, matched["velocity"], np.nan)
        return identities, velocities

    def _predict(self, frames: int, motion: np.ndarray | None) -> np.ndarray:
        """The tracks that are still alive, moved on to this frame and marked as missed in it."""
        tracks = self._tracks
        tracks["centre"] += frames * tracks["velocity"]
        step = np.array([(1, frames), (0, 1)])
        tracks["covariance"] = step @ tracks["covariance"] @ step.T + frames * _PROCESS_NOISE * np.eye(2)
        if motion is not None:
            probes = (tracks["centre"] + offset for offset in (0, tracks["velocity"], (1, 0)))
            centres, ahead, beside = (transform_points(probe, motion) for probe in probes)
            tracks["centre"], tracks["velocity"] = centres, ahead - centres
            tracks["size"] *= np.linalg.norm(beside - centres, axis=1, keepdims=True)
        alive = (tracks["hits"] >= _HITS_TO_CONFIRM) | (tracks["misses"] <= _MISSES_BEFORE_CONFIRMED)
        alive &= tracks["frames_lost"] + frames - 1 <= MAX_LOST_FRAMES
        tracks["misses"] += 1
        tracks["frames_lost"] += frames
        return tracks[alive & np.isfinite(tracks["velocity"] + tracks["size"]).all(axis=1)]

    @staticmethod
    def _match(
        centres: np.ndarray, sizes: np.ndarray, tracks: np.ndarray, frames: int
    ) -> tuple[np.ndarray, np.ndarray]:
        seen, known = nearest_candidates(centres, tracks["centre"], _CANDIDATES)
        old_centres, old_sizes = tracks["centre"][known], tracks["size"][known]
        # The root mean square distance between the boxes' corners.
        distances = np.sqrt(((centres[seen] - old_centres) ** 2 + (sizes[seen] - old_sizes) ** 2 / 4).sum(axis=1))
        reach = REACH_PIXELS + REACH_SIZES * np.minimum(sizes[seen].mean(axis=1), old_sizes.mean(axis=1))
        costs = distances / reach / frames**0.5
        near = costs < 1
        # Confirmed tracks choose first, so that a flickering box cannot steal from them.
        costs += tracks["hits"][known] < _HITS_TO_CONFIRM
        return greedy_pairs(seen[near], known[near], costs[near])


def track(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Give each detection from a still camera an identity in `tracks`, from 1 again in each video or folder.

    Images with no `frame` are numbered in the order in which they come. For a moving camera, use `track_frames`.
    """
    tracker, sequence, last = Tracker(), None, 0
    for prediction in predictions:
        if sequence_of(prediction.path) != sequence or (prediction.frame is not None and prediction.frame <= last):
            tracker, sequence, last = Tracker(), sequence_of(prediction.path), 0
        frame = last + 1 if prediction.frame is None else prediction.frame
        identities, _ = tracker.update(prediction.detections.boxes, frame - last)
        last = frame
        yield replace(prediction, detections=replace(prediction.detections, tracks=identities), frame=frame)


def sequence_of(path: Path | None) -> Path | None:
    """What a file's frames belong to: a video is its own sequence, and an image is part of its folder's."""
    return path if path is None or is_video(path) else path.parent
