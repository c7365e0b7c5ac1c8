import importlib
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import motes
from motes.exporting.quantisation import CALIBRATION_TILES, Collector
from motes.inference.backends import pytorch, runtimes
from motes.models.registry import PRESETS
from tests.made import assert_same_boxes
from tests.nn.checks import randomised


@pytest.fixture
def runs(monkeypatch):
    """The shapes that have gone through ONNX Runtime."""
    shapes = []

    def watched(graph):
        engine = runtimes.onnx_engine(graph)
        return lambda images: shapes.append(images.shape) or engine(images)

    monkeypatch.setattr(pytorch, "onnx_engine", watched)
    return shapes


@pytest.fixture(scope="module")
def photos(scenes):
    return sorted(path for path in scenes.rglob("*") if path.suffix in (".jpg", ".png"))[:4]


def loaded(path, photo, repaid_by):
    detector = motes.load(path, "cpu")
    width, height = next(motes.load(path, "cpu").stream(photo)).size
    detector.runner.repaying_pixels = repaid_by * width * height
    return detector


def test_the_work_seen_moves_it_to_onnx_runtime_with_the_same_boxes(trained, photos, runs):
    detector = loaded(trained, photos[0], repaid_by=2)
    first, _ = detector.predict(photos[0]), detector.predict(photos[0])
    assert len(first) and not runs
    assert_same_boxes(detector.predict(photos[0]).boxes, first.boxes, 0.001)
    assert runs


def test_one_photo_never_converts_but_a_long_list_does_at_once(trained, photos, runs):
    loaded(trained, photos[0], repaid_by=0.5).predict(photos[0])
    assert not runs
    next(loaded(trained, photos[0], repaid_by=3).stream(photos))
    assert runs


@pytest.mark.parametrize("engine", [None, lambda images: []], ids=["broken", "wrong"])
def test_a_failed_conversion_stays_on_torch(engine, trained, photos, monkeypatch, caplog):
    monkeypatch.setattr(pytorch, "onnx_engine", engine and (lambda graph: engine))
    detector, expected = loaded(trained, photos[0], repaid_by=0), motes.load(trained, "cpu").predict(photos[0])
    for _ in range(2):
        assert_same_boxes(detector.predict(photos[0]).boxes, expected.boxes, 0)
    assert caplog.text.count("staying on torch") == 1


@pytest.mark.parametrize(("preset", "oriented"), [("mote-s", True), ("dernet-s", False)])
def test_presets_convert(preset, oriented, runs, caplog):
    torch.manual_seed(0)
    network, images = randomised(PRESETS[preset].build(3, 2, oriented)), torch.randn(2, 3, 96, 64)
    converted = pytorch.CpuRunner(network, 3)
    converted.repaying_pixels = 0
    expected = pytorch.TorchBackend(network, torch.device("cpu"))(images, 0)
    torch.testing.assert_close(converted(images, 0), expected, rtol=1e-3, atol=1e-3)
    assert runs[-1] == images.shape and not caplog.text


@pytest.mark.parametrize(
    ("load", "switch"),
    [(runtimes.import_onnxruntime, "ORT_DISABLE_TELEMETRY"), (runtimes.import_openvino, "OPENVINO_TELEMETRY_OPTOUT")],
)
def test_telemetry_is_off_before_a_runtime_loads(load, switch, monkeypatch):
    def stand_in(name):
        return SimpleNamespace(switch=os.environ[switch], disable_telemetry_events=list)

    monkeypatch.setenv(switch, "0")
    monkeypatch.setattr(importlib, "import_module", stand_in)
    assert load().switch == "1"


def test_openvino_honours_that_switch():
    runtimes.import_openvino()
    assert importlib.import_module("openvino_telemetry").Telemetry().consent is False


def test_calibration_keeps_a_bounded_sample_from_start_to_end():
    collector = Collector(32)
    collector(torch.arange(1000.0).view(-1, 1, 1, 1), 0)
    kept = np.concatenate(collector.tiles).ravel()
    assert len(set(kept)) == len(kept) == CALIBRATION_TILES
    assert 400 < kept.mean() < 600
