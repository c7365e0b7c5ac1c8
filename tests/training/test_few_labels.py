import logging
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

import motes
from motes.datasets.dataset import Annotations, Sample
from motes.datasets.synthetic import write_scenes
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.geometry.detections import Detections
from motes.training.auto_config import prepare
from motes.training.data.orientation import looks_upright
from motes.training.few_labels import has_few_labels, thresholds_from_training_images
from motes.training.hard_negatives import false_positives
from motes.training.run import Request
from tests.io.pictures import save_raster
from tests.made import SMALL, painted


def grid_sample(path, objects):
    """An image of 640 px with boxes of 20 px in rows of 15."""
    corners = 20.0 + 40 * np.array([divmod(index, 15) for index in range(objects)]).reshape(-1, 2)
    labels = Annotations(np.hstack([corners, corners + 20]), np.zeros(objects, int), np.zeros(objects, bool))
    return Sample(path, path.name, (640, 640), labels)


@pytest.mark.parametrize(
    ("images", "objects", "few"), [(30, 3, True), (2, 600, True), (2, 2000, False), (100, 10, False), (300, 1, True)]
)
def test_labels_are_few_if_a_validation_split_would_say_little(scenes, images, objects, few):
    dataset = replace(motes.open_dataset(scenes), splits={"train": [grid_sample(scenes, objects)] * images})
    assert has_few_labels(dataset) == few


@pytest.mark.parametrize("holdout", [None, True])
def test_few_labels_are_all_trained_on_and_give_no_score_unless_asked(tmp_path, caplog, holdout):
    write_scenes(tmp_path / "data", {"train": 7})
    settings = SMALL | {"holdout": holdout, "hard_negatives": 0.5, "patience": 5}
    options = {"out": tmp_path / "run", "epochs": 1, "settings": settings}
    with caplog.at_level(logging.INFO, "motes"):
        card = motes.train(tmp_path / "data", **options).card
    assert ("on 7 images for" in caplog.text) == ("too few labels" in caplog.text) == (not holdout)
    assert bool(card.scores) == bool(holdout) == ("patience cannot stop" not in caplog.text)
    assert motes.train(tmp_path / "data", resume=True, **options).card == card


def test_the_threshold_is_below_the_one_that_counts_the_training_images_right(tmp_path):
    sample = grid_sample(tmp_path, 200)
    boxes = np.vstack([sample.annotations.boxes, sample.annotations.boxes + 20]).astype(np.float32)
    scores = np.linspace(0.9, 0.1, 400, dtype=np.float32)  # 200 of them reach 0.5.
    assessment = assess([sample], [Detections(boxes, scores, np.zeros(400, int), ("a",))], ["a"], PROTOCOLS["dense"])
    assert 0.3 < thresholds_from_training_images(assessment, "count", "mote-backbone")[0] < 0.45
    assert thresholds_from_training_images(assessment, "count", "mote")[0] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("rotated", "objects", "upright"), [(False, 60, True), (True, 60, False), (True, 3, True)])
def test_objects_are_upright_unless_enough_of_them_point_every_way(tmp_path, rotated, objects, upright):
    random, samples = np.random.default_rng(0), []
    for number in range(3):
        samples.append(grid_sample(tmp_path / f"{number}.png", objects))
        pixels = random.integers(60, size=(640, 640), dtype=np.uint8)
        for box in samples[-1].annotations.boxes:
            angles = np.array([0, 2.6, -2.6]) + (random.uniform(0, 2 * np.pi) if rotated else 0)
            cv2.fillPoly(pixels, [(box[:2] + 10 + 10 * np.c_[np.sin(angles), np.cos(angles)]).astype(np.int32)], 255)
        cv2.imwrite(str(samples[-1].path), pixels)
    assert looks_upright(samples) == upright


def test_the_most_confident_detections_away_from_every_label_are_hard_negatives(tmp_path):
    sample = grid_sample(tmp_path / "a.png", 40)
    on_labels, between = sample.annotations.boxes + 3, grid_sample(tmp_path, 100).annotations.boxes + 20
    boxes, scores = np.vstack([on_labels, between]).astype(np.float32), np.linspace(1, 0.1, 140, dtype=np.float32)
    found = Detections(boxes, scores, np.zeros(140, int), ("a",))
    assert false_positives([sample], [found]) == {"a.png": between[:40].tolist()}


def test_few_labels_choose_the_regularisation_that_the_user_left_open(tmp_path):
    write_scenes(tmp_path, {"train": 3})
    dataset, cpu = motes.open_dataset(tmp_path), torch.device("cpu")
    run, _ = prepare(dataset, Request(), cpu)
    assert (run.card.architecture["layers"]["dropout"], run.config.hard_negatives) == (0.25, 0.5)
    run, _ = prepare(dataset, Request("mote-convnext", settings={"dropout": "0.1", "hard_negatives": "0"}), cpu)
    assert (run.card.architecture["layers"]["dropout"], run.config.hard_negatives) == (0.1, 0)
    assert "open-s" in run.card.license


def test_the_default_model_trains_on_five_bands_of_16_bits_with_oriented_boxes(tmp_path):
    boxes = np.array([(x, y, x + 16, y + 12) for x in (12, 52, 92) for y in (12, 52, 92)], float)
    pixels = 1000 + 500.0 * painted((128, 128), boxes.astype(int), 1)[..., None] * np.ones(5)
    save_raster(tmp_path / "a.tif", pixels.astype(np.uint16))
    corners = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)
    labels = Annotations(boxes, np.zeros(9, int), np.zeros(9, bool), corners)
    samples = [Sample(tmp_path / "a.tif", "a.tif", (128, 128), labels)]
    dataset = motes.Dataset(tmp_path, "made", ("thing",), (0,), {"train": samples}, oriented=True)
    detector = motes.train(dataset, out=tmp_path / "run", epochs=30, settings={"crop": 96, "batch": 2}, device="cpu")
    assert (detector.card.bands, detector.card.oriented) == (5, True)
    assert len(detector.predict(tmp_path / "a.tif")) == pytest.approx(9, abs=2)
