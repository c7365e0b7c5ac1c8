"""The settings of prediction, and the kinds of input."""

from dataclasses import fields
from itertools import count, islice

import cv2
import numpy as np
import pytest
import torch

import motes
from motes.geometry.candidates import Candidates
from motes.inference.backends.base import Backend
from motes.inference.config import PredictSettings
from tests.made import assert_same_boxes, painted, plain_card, stand_in

BLANK = np.zeros((64, 64), np.uint8)


def box(step):
    return 4 + step, 8, 12 + step, 14


class Fixed(Backend):
    """Two cars at IoU 0.6, a van in the place of the better car, and a bus apart."""

    def submit(self, batch, threshold):
        rectangles = np.float32([[20, 20, 16, 10], [24, 20, 16, 10], [20, 20, 16, 10], [50, 50, 8, 8]])
        scores, labels = np.float32([0.9, 0.6, 0.5, 0.4]), np.array([0, 0, 1, 2])
        return lambda: Candidates(0 * labels, rectangles, scores, labels)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [("car", 13.6), ("bus", 46)]),
        ({"threshold": 0.1}, [("car", 13.6), ("bus", 46)]),
        ({"threshold": 0.45}, [("car", 13.6)]),
        ({"box_voting": False}, [("car", 12), ("bus", 46)]),
        ({"nms_iou": 0.65}, [("car", 12), ("car", 16), ("bus", 46)]),
        ({"multi_label": True}, [("car", 13.6), ("van", 12), ("bus", 46)]),
        ({"classes": []}, []),
        *(({"classes": bus}, [("bus", 46)]) for bus in (2, [2], "Bus", {"bus"}, ["2"], np.array([2]))),
        ({"classes": ["bus", 0]}, [("car", 13.6), ("bus", 46)]),
    ],
)
def test_each_setting_does_one_thing(settings, expected):
    detector = motes.Detector(Fixed(), plain_card(classes=("car", "van", "bus")), "fixed")
    for found in (detector.predict(BLANK, **settings), detector.predict(BLANK, config=motes.PredictConfig(**settings))):
        assert list(zip(found.names, found.boxes[:, 0].astype(float).round(3), strict=True)) == expected


def test_the_keywords_are_the_fields_of_the_config():
    assert PredictSettings.__annotations__ == {field.name: field.type for field in fields(motes.PredictConfig)}


@pytest.mark.parametrize(("tile", "overlap", "tiles"), [(512, 32, 3), (512, None, 4), (512, 256, 5), ("soda", 400, 3)])
def test_the_overlap_changes_the_tiles_and_not_the_boxes(tile, overlap, tiles):
    boxes, detector = [(x, 10, x + 6, 15) for x in range(2, 1390, 10)], stand_in(largest=6)
    found = detector.predict(painted((1400, 200), boxes), tile=tile, tile_overlap=overlap)
    assert_same_boxes(found.boxes, boxes, 0)
    assert len(detector.backend.shapes) == tiles


def test_an_endless_camera_that_reuses_its_buffer_gets_each_frames_boxes_at_once():
    frame, taken = BLANK.copy(), []

    def camera():
        for step in count():
            taken.append(step)
            frame[:] = painted((64, 64), [box(step)])
            yield frame

    for step, result in enumerate(islice(stand_in().stream(camera()), 5)):
        assert (result.name, len(taken)) == (f"image-{step + 1}", step + 1)
        assert_same_boxes(result.detections.boxes, [box(step)], 0)
    with pytest.raises(motes.MotesError, match=r"detector\.stream"):
        motes.predict(camera(), stand_in())


def test_a_camera_may_reuse_its_file(tmp_path):
    def camera():
        for step in range(3):
            cv2.imwrite(tmp_path / "frame.png", painted((64, 64), [box(step)]))
            yield tmp_path / "frame.png"

    assert [tuple(x.detections.boxes[0]) for x in stand_in().stream(camera())] == list(map(box, range(3)))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.bfloat16])
def test_tensors_are_images_or_batches(dtype):
    batch = torch.from_numpy(np.stack([painted((64, 48), [box(step)]) for step in range(3)]))[:, None]
    batch = batch if dtype == torch.uint8 else (batch / 255).to(dtype).requires_grad_()
    assert [tuple(x.detections.boxes[0]) for x in stand_in().stream(batch)] == list(map(box, range(3)))
    for image in (batch[1], batch[1:2], batch[1, 0]):
        assert_same_boxes(stand_in().predict(image).boxes, [box(1)], 0)
    with pytest.raises(motes.MotesError, match="more than one image"):
        stand_in().predict(batch)


def test_glob_patterns_and_iterators_of_paths_give_unique_names(tmp_path):
    for name in ("a/10.png", "a/2.png", "b/2.png", "b/[x].png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(tmp_path / name, BLANK)
    (tmp_path / "a/notes.txt").touch()

    def names(sources):
        return [result.name for result in stand_in().stream(sources)]

    assert names(f"{tmp_path}/a/*") == ["2.png", "10.png"]
    assert names(tmp_path / "**/2.png") == ["a/2.png", "b/2.png"]
    assert names(tmp_path / "b/[x].png") == ["[x].png"]
    assert len(set(names(tmp_path.rglob("*.png")))) == 4
    with pytest.raises(motes.MotesError, match="no image matches"):
        names(tmp_path / "*.jpg")
