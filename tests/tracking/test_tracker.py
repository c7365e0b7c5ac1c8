from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.tracking.tracker import Tracker, track


def frame(points, path="a.mp4", number=None, score=0.2, label=0):
    points = np.array(points, np.float32).reshape(-1, 2)
    found = Detections(np.hstack([points, points + 6]), np.full(len(points), score), np.full(len(points), label))
    return Prediction(path, (999, 999), found, Path(path), frame=number)


def identities(frames):
    return [result.detections.tracks.tolist() for result in track(frames)]


@given(st.floats(0, 2 * np.pi), st.integers(0, 99))
def test_a_faint_6_px_object_at_10_px_a_frame_keeps_its_identity(angle, seed):
    jitter = np.random.default_rng(seed).uniform(-1, 1, (25, 2))
    path = 300 + 10 * np.arange(25)[:, None] * (np.cos(angle), np.sin(angle)) + jitter
    assert identities(frame(point, label=step % 2) for step, point in enumerate(path)) == [[1]] * 25


def test_objects_that_pass_each_other_keep_theirs_in_any_order():
    pairs = [[(10 * step, 50), (200 - 10 * step, 53)][:: (-1) ** step] for step in range(20)]
    assert identities(map(frame, pairs)) == [[1, 2], [2, 1]] * 10


def test_an_object_survives_missed_and_missing_frames_but_not_for_ever():
    frames = [frame([] if step in (6, 7) else (10 * step, 0), number=step) for step in (*range(1, 10), 15, 16, 90)]
    assert identities(frames) == [[1]] * 5 + [[], []] + [[1]] * 4 + [[2]]


def test_each_video_and_folder_starts_again():
    names = ["a.mp4", "a.mp4", "b.mp4", "x/1.jpg", "x/2.jpg", "y/1.jpg"]
    results = list(track(frame((100 * step, 0), name) for step, name in enumerate(names)))
    assert [result.frame for result in results] == [1, 2, 1, 1, 2, 1]
    assert [result.detections.tracks.item() for result in results] == [1, 2, 1, 1, 2, 1]


@given(st.lists(st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=8), max_size=8))
def test_every_detection_gets_an_identity_of_its_own(scenes):
    for points, tracks in zip(scenes, identities(map(frame, scenes)), strict=True):
        assert len(set(tracks) - {0}) == len(points)


def test_a_crowd_keeps_its_identities_and_velocities_while_the_camera_jumps():
    random, tracker = np.random.default_rng(0), Tracker()
    places, velocity = np.mgrid[:1200:30, :1200:30].reshape(2, -1).T + random.uniform(0, 9, (1600, 2)), (3, -1)
    before = np.zeros(2)
    for step in range(12):
        pan, order = random.uniform(-60, 60, 2), random.permutation(len(places)) if step else np.arange(len(places))
        corners = (places + np.multiply(velocity, step) + pan + random.normal(0, 0.3, places.shape))[order]
        motion, before = np.array([(1, 0, (pan - before)[0]), (0, 1, (pan - before)[1]), (0, 0, 1)]), pan
        identities, velocities = tracker.update(np.hstack([corners, corners + 8]), motion=motion)
        assert (identities == order + 1).all() and np.isnan(velocities).all() == (step < 5)
    assert np.abs(velocities - velocity).max() < 0.5
