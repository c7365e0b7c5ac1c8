import cv2
import numpy as np
import pytest

from motes.geometry.homography import transform_points
from motes.tracking.stabilizer import Stabilizer
from tests.flights.rendering import texture
from tests.tracking.filming import film, sweep

SIZE, SCENE, NONE = (320, 240), texture((800, 700)), np.zeros((0, 4))
PROBES = np.array([(100, 80), (220, 80), (220, 160), (100, 160)], float)
PATH = sweep(60, (800, 700), SIZE)


def views_of(frames):
    stabilizer = Stabilizer()
    return [stabilizer.update(pixels, SIZE, boxes) for pixels, boxes in frames]


def error(view, homography):
    truth = transform_points(PROBES, homography @ np.linalg.inv(PATH[0]))
    return np.abs(transform_points(PROBES, view.from_first) - truth).max()


def test_pan_turn_zoom_and_exposure_under_a_caption():
    frames = []
    for number, homography in enumerate(PATH):
        pixels = cv2.convertScaleAbs(film(SCENE, NONE, homography, SIZE)[0], alpha=1 + number / 60)
        frames.append((cv2.putText(pixels, "REC 12:00 ISO 100", (5, 20), 0, 0.6, (255, 255, 255), 2), NONE))
    views = views_of(frames)
    assert max(map(error, views, PATH, strict=True)) < 1.5
    step = transform_points(PROBES, PATH[30] @ np.linalg.inv(PATH[29]))
    np.testing.assert_allclose(transform_points(PROBES, views[30].from_previous), step, atol=1)


def test_a_still_camera_does_not_drift_in_noise():
    random, still = np.random.default_rng(0), film(SCENE, NONE, PATH[0], SIZE)[0]
    views = views_of((cv2.add(still, random.integers(0, 8, still.shape, np.uint8)), NONE) for _ in range(30))
    assert all(np.array_equal(view.from_first, np.eye(3)) for view in views)


@pytest.mark.parametrize("ground", ["plain", "noise", "texture"])
def test_a_crowd_that_moves_as_one_is_not_taken_for_the_camera(ground):
    corners = np.mgrid[230:560:22, 230:470:22].reshape(2, -1).T
    random, frames = np.random.default_rng(0), []
    for step in range(15):
        scene = {"plain": 0 * SCENE, "noise": random.integers(0, 99, SCENE.shape, np.uint8), "texture": SCENE}[ground]
        frames.append(film(scene, np.hstack([corners, corners + 6]) + 2 * step, PATH[0], SIZE))
    assert all(np.allclose(view.from_first, np.eye(3)) for view in views_of(frames))


def test_objects_may_hide_the_background_of_a_still_camera():
    frames = [film(SCENE, [(0, 0, 800, 700)] if step in (3, 4) else NONE, PATH[0], SIZE) for step in range(7)]
    assert all(np.allclose(view.from_first, np.eye(3)) and view.from_previous is not None for view in views_of(frames))


@pytest.mark.parametrize("other", [texture((800, 700), seed=1), 0 * SCENE], ids=["cut", "blackout"])
def test_the_view_is_lost_in_another_scene_and_found_again(other):
    views = views_of(film(other if 8 <= step < 14 else SCENE, NONE, PATH[step], SIZE) for step in range(20))
    assert [step for step, view in enumerate(views) if view.from_first is None] == [*range(8, 14)]
    assert views[8].from_previous is None and views[14].from_previous is None
    assert (views[10].from_previous is not None) == other.any()
    assert max(map(error, views[14:], PATH[14:20], strict=True)) < 1.5


def test_a_jerk_too_large_for_optical_flow():
    views = views_of(film(SCENE, NONE, PATH[step], SIZE) for step in (0, 0, 0, 6))
    assert error(views[-1], PATH[6]) < 1 and views[-1].from_previous is not None


@pytest.mark.parametrize("size", [(1, 1), (3000, 2), (20, 20)])
def test_tiny_frames_count_as_still(size):
    stabilizer, pixels = Stabilizer(), texture(size)
    assert all(np.array_equal(stabilizer.update(pixels, size, NONE).from_first, np.eye(3)) for _ in range(3))


def test_the_ground_between_the_cars_of_a_full_car_park_is_enough():
    corners = np.mgrid[20:780:22, 20:680:22].reshape(2, -1).T
    views = views_of(film(SCENE, np.hstack([corners, corners + 8]), homography, SIZE) for homography in PATH[:20])
    assert max(map(error, views, PATH[:20], strict=True)) < 2
