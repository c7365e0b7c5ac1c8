import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import motes
from motes.checkpoint.calibration import Calibration
from motes.datasets.dataset import Dataset
from motes.datasets.synthetic import make_scene
from motes.geometry.candidates import Candidates
from motes.inference.backends import pytorch
from motes.io.sources import list_sources
from motes.nn.devices import choose_device
from tests.made import BlobFinder, assert_same_boxes, painted, plain_card, saved_sample, stand_in, write_raster

SCENE, OBJECTS, _ = make_scene(1000, (1100, 900))
BOX = (40, 30, 60, 44)


@pytest.fixture
def detector(trained):
    return motes.load(trained, "cpu")


def test_a_path_an_array_a_pil_image_and_16_bits_give_the_same_boxes(detector, tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.png")
    expected = detector.predict(SCENE)
    assert len(expected) > 0.7 * len(OBJECTS)
    assert expected.boxes.dtype == np.float32
    for image in (tmp_path / "a.png", str(tmp_path / "a.png"), Image.fromarray(SCENE), SCENE.astype(np.uint16) * 257):
        assert_same_boxes(detector.predict(image).boxes, expected.boxes, within=1e-2)


def test_tiles_give_the_boxes_of_the_whole_image(detector):
    whole, tiled = (detector.predict(SCENE, threshold=0.3, tile=tile) for tile in (None, 512))
    nearest = np.abs(whole.boxes[None] - tiled.boxes[:, None]).max(2)
    assert (nearest.min(0) < 1).mean() > 0.97
    assert (nearest.min(1) < 1).mean() > 0.97


@pytest.mark.parametrize("tile", [None, 512])
def test_filtering_a_low_threshold_equals_a_high_one(detector, tile):
    low, high = (detector.predict(SCENE, threshold, tile=tile) for threshold in (0.001, 0.3))
    assert len(low) > len(high) > 100
    np.testing.assert_array_equal(low[low.scores >= 0.3].scores, high.scores)
    np.testing.assert_allclose(low[low.scores >= 0.3].boxes, high.boxes, atol=1e-3)


@pytest.mark.parametrize("tile", [None, 512])
def test_no_two_boxes_of_a_class_overlap_by_more_than_half(detector, tile):
    found = detector.predict(SCENE, 0.02, tile=tile)
    found = found[((found.boxes > 0) & (found.boxes < SCENE.shape[1::-1] * 2)).all(1)]  # The others were trimmed.
    overlaps = box_iou(*[torch.from_numpy(found.boxes)] * 2).triu(1).numpy()
    assert overlaps[found.labels[:, None] == found.labels].max() < 0.5001


def test_the_route_of_a_gpu_gives_the_same_results_in_order(trained, tmp_path):
    """Files are decoded together and a batch runs ahead, here on the CPU."""
    for seed, suffix in enumerate([".jpg", ".jpg", ".png", ".jpg", ".jpg", ".jpg", ".jpg"]):
        Image.fromarray(make_scene(seed, (400, 200 + 40 * (seed > 4)))[0]).save(tmp_path / f"{seed}{suffix}")
    (tmp_path / "3.jpg").write_bytes((tmp_path / "3.jpg").read_bytes()[:-900])
    detector, results = motes.load(trained, "cpu"), []
    for accelerated in (False, True):
        detector.backend.info = replace(detector.backend.info, accelerated=accelerated)
        results.append(list(detector.stream(tmp_path, 0.3, on_error=(errors := []).append)))
        assert ["3.jpg" in str(error) for error in errors] == [True]
    for plain, ahead in zip(*results, strict=True):
        assert (plain.name, len(plain.detections) > 0) == (ahead.name, True)
        assert_same_boxes(ahead.detections.boxes, plain.detections.boxes, within=0.1)


def test_a_replayed_result_outlives_the_next_replay(monkeypatch):
    memory = torch.zeros(1, 1, 2, 2)
    monkeypatch.setattr(pytorch, "CudaGraphCache", lambda *_, **__: lambda images: [memory.copy_(images)])
    scan = pytorch._replayed_if_small(None, torch.device("cpu"))
    assert [values.sum() for [values] in [scan(torch.full((1, 1, 2, 2), x)) for x in (1.0, 2.0)]] == [4, 8]


def test_the_batch_does_not_change_boxes(detector):
    images = [make_scene(seed, size)[0] for seed, size in enumerate([(200, 150)] * 3 + [(210, 140), (100, 300)])]
    detector.backend.info = replace(detector.backend.info, batch_pixels=10**7)
    together = [prediction.detections for prediction in detector.stream(images)]
    for image, found in zip(images, together, strict=True):
        assert len(found)
        assert_same_boxes(found.boxes, detector.predict(image).boxes, within=1e-2)


def test_each_class_has_its_own_default_threshold(detector):
    everything = detector.predict(SCENE, 0.05).distinct()
    sheep, bushes = (everything.scores[everything.labels == label] for label in (0, 2))
    detector.card = replace(detector.card, thresholds=(0.05, 1.0, middle := float(np.sort(bushes)[len(bushes) // 2])))
    found = detector.predict(SCENE)
    assert set(found.names.tolist()) == {"sheep", "bush"}
    assert sheep.min() < middle and bushes.min() < middle
    assert found.scores[found.labels == 0].tolist() == sheep.tolist()
    assert found.scores[found.labels == 2].tolist() == bushes[bushes >= middle].tolist()


def test_scores_and_thresholds_are_calibrated():
    detector = stand_in(calibration=Calibration((1.0,), (np.log(4),)))
    image = painted((200, 50), [(x, 10, x + 9, 19) for x in range(5, 190, 20)])
    raw = stand_in().predict(image)
    expected = 4 * raw.scores / (1 + 3 * raw.scores)
    found = detector.predict(image, float(expected[4:6].mean()))
    assert found.scores == pytest.approx(expected[:5])
    assert_same_boxes(found.boxes, raw.boxes[:5], within=1e-3)


class Undecided(BlobFinder):
    """Also calls each object the second class, at half the score."""

    def __call__(self, images, threshold):
        found = super().__call__(images, threshold)
        again = found._replace(scores=found.scores / 2, labels=found.labels + 1)
        return Candidates(*map(torch.cat, zip(found[:4], again[:4], strict=True)))


def test_an_object_has_one_class_unless_multi_label_is_on_and_always_counts_once(tmp_path):
    sample = saved_sample(tmp_path / "a.png", painted((99, 99), [BOX]), [BOX], [1])
    detector = motes.Detector(Undecided(), plain_card(classes=("car", "van")), "undecided")
    assert detector.predict(sample.path).names.tolist() == ["car"]
    assert detector.predict(sample.path, classes=["van"]).names.tolist() == []
    assert detector.predict(sample.path, threshold=0.1).names.tolist() == ["car"]
    found = detector.predict(sample.path, threshold=0.1, multi_label=True)
    assert (found.names.tolist(), found.runner_up.tolist(), found.distinct().names.tolist()) == (
        ["car", "van"],
        [False, True],
        ["car"],
    )
    outputs = {"out": tmp_path / "boxes.csv", "counts": tmp_path / "n.csv"}
    motes.predict(sample.path, detector, **outputs, threshold=0.1, multi_label=True)
    assert ",van," in outputs["out"].read_text()
    assert (tmp_path / "n.csv").read_text() == "image,car,van\na.png,1,0\n"
    summary = motes.evaluate(detector, Dataset(tmp_path, "made", ("car", "van"), (0, 1), {"val": [sample]})).summary
    assert (summary["AP"], summary["recall"], summary["count_bias"]) == (100, 0, 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (33, 2)])
def test_a_tiny_image_gives_a_valid_empty_result(shape):
    found = stand_in().predict(np.zeros(shape, np.uint8))
    assert (found.boxes.shape, found.scores.shape, found.names.tolist()) == ((0, 4), (0,), [])


@pytest.mark.parametrize("card", [{"scale": 0.5}, {"scale": 1.25}, {"scale": 3}, {"imgsz": 640}])
def test_boxes_come_back_in_source_pixels(card):
    assert_same_boxes(stand_in(**card).predict(painted((202, 100), [BOX])).boxes, [BOX], within=0.5)


def test_a_raster_is_rescaled_to_the_models_ground_resolution(tmp_path):
    detector = stand_in(resolution=0.1)
    found = detector.predict(write_raster(tmp_path / "a.tif", painted((160, 96), [BOX]), 0.2))
    assert detector.backend.shapes == [(192, 320)]
    assert_same_boxes(found.boxes, [BOX], within=0.5)
    with pytest.raises(motes.ImageError, match="too coarse"):
        detector.predict(write_raster(tmp_path / "b.tif", painted((160, 96), [BOX]), 10))


def test_tiles_without_data_are_skipped_and_no_data_is_not_an_object(tmp_path):
    pixels = np.full((1500, 1500), 255, np.uint8)
    pixels[:100, :100] = painted((100, 100), [BOX], 200)
    detector = stand_in(tile=512, largest=30)
    assert_same_boxes(detector.predict(write_raster(tmp_path / "a.tif", pixels, 0.1, nodata=255)).boxes, [BOX], 0)
    assert len(detector.backend.shapes) == 1


@pytest.mark.parametrize(("dtype", "factor", "highest"), [("float32", 1, "255"), ("uint16", 16, "4080")])
def test_values_in_other_units_are_refused_and_not_seen_as_blank(detector, tmp_path, dtype, factor, highest):
    pixels = np.maximum(SCENE[:200, :200, 0], painted((200, 200), [BOX])).astype(dtype) * factor
    with pytest.raises(motes.ImageError, match=f"a.tif has values up to {highest}"):
        detector.predict(write_raster(tmp_path / "a.tif", pixels, 0.1))
    assert not len(detector.predict(write_raster(tmp_path / "black.tif", pixels * 0, 0.1), threshold=0.9))


def test_a_wrong_band_count_is_refused(detector):
    with pytest.raises(motes.ImageError, match="has 5 bands, but the model takes 3"):
        detector.predict(np.zeros((40, 40, 5), np.uint8))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threshold": 25}, "from 0 to 1"), ({"scale": 0}, "above 0"), ({"tile": 5}, "from 128"), ({"tile": "x"}, "soda")],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(motes.MotesError, match=message):
        stand_in().predict(painted((64, 64), []), **options)


@pytest.mark.parametrize(("name", "message"), [("tpu", "unknown device"), ("cuda:99", "has no such device")])
def test_a_bad_device_is_named(name, message):
    with pytest.raises(motes.MotesError, match=message):
        choose_device(name)


def test_files_of_one_name_stay_apart_and_one_file_counts_once(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        cv2.imwrite(str(tmp_path / folder / "x.png"), painted((8, 8), []))
    assert [source.name for source in list_sources(tmp_path / "a")] == ["x.png"]
    given = [tmp_path / "a", tmp_path / "b/x.png", tmp_path / "b/../a/x.png"]
    assert [source.name for source in list_sources(given)] == ["a/x.png", "b/x.png"]


def test_awkward_images_give_the_boxes_of_their_plain_twins(detector, real_data):
    cases = [case for case in json.loads((real_data / "cases/cases.json").read_text()) if case["kind"] == "image"]
    for case in cases:
        found, expected = (detector.predict(real_data / "cases" / case[key], 0.02) for key in ("path", "same_as"))
        assert len(expected), case["name"]
        assert_same_boxes(found.boxes, expected.boxes, within=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_gives_the_cpus_boxes_before_and_after_capture(detector, trained, tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "a.jpg", quality=95, subsampling=0)
    expected, on_gpu = detector.predict(tmp_path / "a.jpg", 0.4), motes.load(trained, "cuda")
    for _ in range(6):
        found = on_gpu.predict(tmp_path / "a.jpg", 0.3)
        assert (np.abs(found.boxes[None] - expected.boxes[:, None]).max(2).min(1) < 1.5).mean() > 0.98
