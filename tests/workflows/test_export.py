import json
import logging
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import motes
from motes.datasets.dataset import Dataset
from motes.inference.backends.base import BackendInfo
from motes.inference.backends.exported import ExportedBackend, read_exported
from motes.models import to_onnx
from motes.models.registry import PRESETS, describe
from motes.models.serialization import load_model, save_model
from motes.nn.folding import fold
from motes.utils.errors import MotesError
from motes.workflows import export as workflow
from motes.workflows.export import export
from tests.made import assert_same_boxes, hasten_norms, plain_card, saved_sample
from tests.nn.checks import randomised

FILES = ["model.onnx", "model.xml"]


def responsive(network):
    """Norms that have seen an input keep the signal alive in the deepest layers, where a fault could otherwise hide."""
    hasten_norms(randomised(network))
    with torch.no_grad():
        network(torch.randn(2, 4, 96, 96))
    return network.eval()


@pytest.fixture(scope="module")
def photo(scenes):
    return sorted(path for path in scenes.rglob("*") if path.suffix in (".jpg", ".png"))[0]


@pytest.mark.parametrize(
    ("preset", "oriented", "name"),
    [(preset, oriented, "model.onnx") for preset in ("mote-s", "dernet-s", "dernet-m") for oriented in (False, True)]
    + [("mote-s", True, "model.xml"), ("dernet-s", False, "model.xml")],
)
def test_a_model_file_exports_with_free_shapes(preset, oriented, name, tmp_path):
    """The contract test exports the other families."""
    torch.manual_seed(0)
    network = responsive(PRESETS[preset].build(4, 2, oriented))
    card = plain_card(4, ("bee", '蜂 <&">'), architecture=describe(PRESETS[preset]), oriented=oriented)
    save_model(tmp_path / "model.safetensors", network, card)
    exported, stored = read_exported(export(tmp_path, tmp_path / name).path)
    assert (stored.classes, stored.oriented, exported.info.stride) == (card.classes, oriented, 32)
    images = torch.randn(2, 4, 96, 32)
    with torch.no_grad():
        for ours, theirs in zip(exported.engine(images.numpy()), network(images), strict=True):
            assert np.isclose(ours, theirs, 1e-3, 1e-3).mean() > 0.999
    if name.endswith(".onnx"):
        onnx.checker.check_model(tmp_path / name)


@pytest.mark.parametrize("arguments", [["m.ONNX"], ["m.xml"], ["földer.v2", "--format", "openvino"]], ids=str)
def test_an_export_works_where_the_model_does(arguments, cli, trained, scenes, photo, tmp_path):
    out = tmp_path / arguments[0]
    assert cli("export", trained, "--out", out, *arguments[1:]).code == 0
    source, exported = motes.load(trained, "cpu"), motes.load(out, "cpu")
    assert exported.card == source.card
    for tile in (None, 128):
        expected = source.predict(photo, tile=tile)
        assert len(expected)
        assert_same_boxes(exported.predict(photo, tile=tile).boxes, expected.boxes, 0.01)
    assert len(exported.predict(np.zeros((1, 1), np.uint8), threshold=1)) == 0
    scored = json.loads(cli("eval", scenes, "--model", out, "--json").out)
    assert scored["AP50"] == pytest.approx(motes.evaluate(source, scenes).summary["AP50"], abs=0.01)

    again = cli("export", trained, "--out", out, *arguments[1:])
    assert again.code == 1 and "--overwrite" in again.err
    assert cli("export", trained, "--out", out, *arguments[1:], "--overwrite").code == 0
    assert "needs the .safetensors" in cli("export", out, "--out", tmp_path / "twice.onnx").err


def documented_recipe():
    page = Path(__file__).parents[2].joinpath("docs", "export.md").read_text(encoding="utf-8")
    [code], names = re.findall(r"```python\n(.*?)```", page, re.S), {}
    assert set(re.findall(r"import (\w+)", code)) == {"json", "numpy", "onnxruntime"}
    exec(code, names)
    return names["detect"]


@pytest.mark.parametrize("changes", [{}, {"scale": 1.25}, {"imgsz": 300}], ids=str)
def test_the_documented_recipe_gives_the_same_boxes(changes, trained, photo, tmp_path):
    network, card = load_model(trained)
    save_model(tmp_path / "model.safetensors", network, replace(card, **changes))
    path = export(tmp_path, tmp_path / "model.onnx").path
    pixels = np.atleast_3d(Image.open(photo))[:203, :221]
    found = sorted(documented_recipe()(path, pixels), key=lambda row: -row[1])
    detector = motes.load(tmp_path, "cpu")
    detector.card = replace(detector.card, calibration=None, thresholds=tuple(card.raw_scores(card.thresholds)))
    expected = detector.predict(pixels)
    expected = expected[np.argsort(-expected.scores)]
    assert found and [name for name, _, _ in found] == [card.classes[label] for label in expected.labels]
    np.testing.assert_allclose([box for _, _, box in found], expected.boxes, atol=0.01)


def test_the_documented_recipe_applies_thresholds_after_class_agnostic_nms(monkeypatch):
    """A car below its threshold still takes the object from a van above its own."""
    card = plain_card(classes=("car", "van"), thresholds=(0.8, 0.2))
    outputs = [np.float32([[[9, 9, 8, 8], [24, 24, 8, 8]]]), np.float32([[[0.6, 0.4], [0, 0.4]]])]
    metadata = SimpleNamespace(custom_metadata_map={"motes": card.to_json(), "motes_stride": "32"})
    session = SimpleNamespace(get_modelmeta=lambda: metadata, run=lambda *_: outputs)
    monkeypatch.setattr("onnxruntime.InferenceSession", lambda _: session)
    pixels = np.zeros((32, 32, 1), np.uint8)
    expected = motes.Detector(ExportedBackend(lambda _: outputs, BackendInfo()), card, "").predict(pixels)
    assert (
        [box.tolist() for _, _, box in documented_recipe()("", pixels)] == expected.boxes.tolist() == [[20, 20, 28, 28]]
    )


def test_calibration_sees_images_at_the_stated_ground_resolution(tmp_path):
    samples = {"train": [saved_sample(tmp_path / "a.png", np.zeros((64, 96), np.uint8), [])]}
    data = Dataset(tmp_path, "made", ("thing",), (0,), samples, gsd=0.2)
    assert [tile.shape for tile in workflow._calibration(data, plain_card(resolution=0.1), 32).tiles] == [
        (1, 1, 128, 192)
    ]


@pytest.mark.parametrize("name", FILES)
def test_int8_keeps_the_accuracy_and_reports_it_by_size(name, cli, trained, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "CALIBRATION_TILES", 6)
    monkeypatch.setattr(logging.root, "handlers", [])
    outcome = cli("export", trained, "--out", tmp_path / name, "--int8", scenes)
    assert outcome.code == 0 and not logging.root.handlers
    rows = {row[0]: row[1:] for row in map(str.split, outcome.out.splitlines())}
    assert len([name for name in rows if name.startswith("AP")]) > 4
    before, after = (motes.evaluate(model, scenes).summary["AP50"] for model in (trained, tmp_path / name))
    assert rows["AP50"] == [f"{before:.1f}", f"{after:.1f}", f"{after - before:+.1f}"]
    assert after > before - 3 > 20
    assert (b"QuantizeLinear" if name.endswith("onnx") else b"FakeQuantize") in (tmp_path / name).read_bytes()


def test_int8_that_ruins_the_model_is_not_written(trained, scenes, tmp_path, monkeypatch):
    quantise, blank = workflow.quantise, np.zeros((1, 3, 64, 64), np.float32)
    monkeypatch.setattr(workflow, "CALIBRATION_TILES", 1)
    monkeypatch.setattr(workflow, "quantise", lambda graph, _, format: quantise(graph, [blank + 0.01], format))
    with pytest.raises(MotesError, match="INT8 takes AP50 from"):
        export(trained, tmp_path / "model.onnx", int8=scenes)
    assert not list(tmp_path.iterdir())


def shifted(network, bands):
    network = fold(network)
    network.head.classifiers[0].bias += 0.05
    return to_onnx.forward_graph(network, bands)


def fixed_size(network, bands):
    model = onnx.load_from_string(to_onnx.forward_graph(network, bands))
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 32
    return model.SerializeToString()


@pytest.mark.parametrize("fault", [shifted, fixed_size])
@pytest.mark.parametrize("name", FILES)
def test_drift_fails_and_leaves_the_earlier_file(fault, name, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "forward_graph", fault)
    (tmp_path / name).write_text("earlier")
    with pytest.raises(MotesError, match="differs from"):
        export(trained, tmp_path / name, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["model.safetensors", "--overwrite"], "does not suit the format onnx"),
        (["model.safetensors", "--overwrite", "--format", "openvino"], "does not suit"),
        (["m.onnx", "--format", "openvino"], "does not suit"),
        (["m.onnx", "--format", "tflite"], "unknown export format"),
        (["m.onnx", "--int8", "nowhere"], "nowhere"),
        (["taken.xml"], "taken.bin already exists"),
    ],
)
def test_mistakes_get_one_line(arguments, cause, cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained, "model.safetensors")
    Path("taken.bin").touch()
    outcome = cli("export", "model.safetensors", "--out", *arguments)
    assert outcome.code == 1 and cause in outcome.err and outcome.err.count("\n") == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.safetensors", "taken.bin"]


def test_a_missing_extra_is_named(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert "[openvino]" in cli("export", trained, "--out", tmp_path / "m.xml").err
