import copy
import os
import pathlib

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.testing import assert_close

import motes
from benchmarks.common import OFFLINE
from motes.models.serialization import load_model
from motes.workflows.importing import import_weights
from tests.made import hasten_norms
from tests.models import foreign


def awakened(model, bands=3):
    """Random norms, with statistics near those of the maps, so that every layer tells on the output."""
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 1:
                parameter.normal_(0.5 if name.endswith(("bn.weight", "gamma")) else 0, 0.1)
        norms = hasten_norms(model)
        model.train()(torch.rand(2, bands, 96, 96))
        for norm in norms:
            norm.running_var.mul_(torch.empty_like(norm.running_var).uniform_(1, 2))
    return model.eval().requires_grad_(False)


def raw_outputs(path, images):
    """Box logits and class logits, both (B, channels, cells)."""
    network = load_model(path)[0].requires_grad_(False)
    scanned = network.scan(images)
    boxes = [network.head.regress(level, codes) for level, codes in enumerate(scanned[1::2])]
    return [torch.cat([x.flatten(1, 2) for x in levels], 1).transpose(1, 2) for levels in (boxes, scanned[::2])]


def imported(checkpoint, folder, **options):
    torch.save(checkpoint, folder / "best.pt")
    return import_weights(folder / "best.pt", folder / "m.safetensors", overwrite=True, **options)


def assert_same_outputs(path, model, bands=3):
    images = torch.rand(2, bands, 64, 96)
    expected = model(images)
    assert (expected[1][0] - expected[1][1]).abs().max() > 0.01
    assert_close(raw_outputs(path, images), expected, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def original():
    return awakened(foreign.DetectionModel(8))


@pytest.fixture
def model(original):
    return copy.deepcopy(original)


@pytest.mark.parametrize(("generation", "p2", "bands"), [(8, True, 3), (11, False, 1), (12, False, 5)])
def test_each_generation_gives_its_outputs(generation, p2, bands, tmp_path):
    model = awakened(foreign.DetectionModel(generation, p2, bands), bands)
    assert_same_outputs(imported({"model": model}, tmp_path), model, bands)


def test_an_unfinished_run_gives_its_averaged_half_precision_weights(model, tmp_path):
    extras = {"best_fitness": np.float64(0.5), "train_args": {"imgsz": 1000, "data": pathlib.PureWindowsPath("C:/d")}}
    path = imported({"model": foreign.DetectionModel(8), "ema": model.half(), **extras}, tmp_path)
    assert_same_outputs(path, model.float())
    assert load_model(path)[1].imgsz == 1024


def test_a_fused_network_saved_by_itself(model, tmp_path):
    for unit in [layer for layer in model.modules() if isinstance(layer, foreign.Conv)]:
        unit.conv = fuse_conv_bn_eval(unit.conv, unit.bn)
        unit.method = unit.forward
        del unit.bn
    assert_same_outputs(imported(model, tmp_path), model)


def test_the_command_keeps_names_licence_and_pixel_scaling(model, cli, tmp_path):
    model.names = {1: "žaba", 0: 7}
    torch.save({"model": model, "license": "AGPL-3.0", "train_args": {"imgsz": [64, 96]}}, tmp_path / "best.pt")
    outcome = cli("import", tmp_path / "best.pt", "--out", tmp_path / "m")
    assert outcome.code == 0
    assert "keep their licence: AGPL-3.0" in outcome.err
    detector = motes.load(tmp_path / "m", "cpu")
    assert (detector.card.classes, detector.card.imgsz) == (("7", "žaba"), 96)
    assert "AGPL-3.0" in detector.card.license
    pixels = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    expected = model(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)[1].sigmoid().max()
    assert detector.predict(pixels).scores.max() == pytest.approx(expected.item(), abs=1e-4)

    assert "already exists" in cli("import", tmp_path / "best.pt", "--out", tmp_path / "m").err
    assert cli("import", tmp_path / "best.pt", "--out", tmp_path / "m", "--scale", 2, "--overwrite").code == 0
    card = motes.load(tmp_path / "m", "cpu").card
    assert (card.scale, card.imgsz) == (2, None)
    assert ".safetensors" in cli("import", tmp_path / "best.pt", "--out", tmp_path / "best.pt", "--overwrite").err


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_no_code_from_the_file_runs(model, tmp_path):
    mark = tmp_path / "mark"
    for call in (Calls(open, (str(mark), "w")), Calls(exec, (f"open({str(mark)!r}, 'w').close()",))):
        imported({"model": model, "note": call}, tmp_path)
    with pytest.raises(motes.MotesError, match="without running code"):
        imported({"model": model, "note": Calls(os.mkdir, (str(mark),))}, tmp_path)
    assert not mark.exists()
    torch.load(tmp_path / "best.pt", weights_only=False)
    assert mark.exists()


class Segment(foreign.Detect):
    pass


class C3(foreign.C2f):
    pass


EDITS = {
    "for segmentation": lambda layers: setattr(layers[-1], "__class__", Segment),
    "another kind": lambda layers: setattr(layers[-1], "one2one_cv2", nn.Identity()),
    r"at model\.4 \(C3\)": lambda layers: setattr(layers[4], "__class__", C3),
    r"at model\.3\.act \(ReLU\)": lambda layers: setattr(layers[3], "act", nn.ReLU()),
    r"at model\.3\.conv": lambda layers: setattr(layers[3].conv, "dilation", (2, 2)),
    r"at model\.11 \(Concat\)": lambda layers: setattr(layers[11], "f", [6, -1]),
    r"at model\.12\.m\.0 ": lambda layers: setattr(layers[12].m[0], "add", True),
    r"at model\.6 ": lambda layers: setattr(layers[6], "gate", nn.Sigmoid()),
    "has 24 layers": lambda layers: layers.insert(10, nn.Identity()),
    r"not numbers, in model\.1\.bn": lambda layers: layers[1].bn.running_var.fill_(torch.nan),
    "not a standard": lambda layers: delattr(layers[0], "conv"),
}


@pytest.mark.parametrize("message", EDITS)
def test_other_networks_are_refused(message, model, tmp_path):
    EDITS[message](model.model)
    with pytest.raises(motes.MotesError, match=message):
        imported({"model": model}, tmp_path)
    assert not (tmp_path / "m.safetensors").exists()


def test_other_files_are_refused_in_one_line(model, cli, tmp_path):
    path = tmp_path / "best.pt"

    def refusal():
        outcome = cli("import", path, "--out", tmp_path / "m.safetensors")
        assert (outcome.code, outcome.err.count("\n")) == (1, 1)
        return outcome.err

    assert "no such file" in refusal()
    for content in (model.state_dict(), {"model": model.state_dict()}, torch.zeros(3), None):
        torch.save(content, path)
        assert "no whole network" in refusal()
    torch.save({"model": model}, path)
    whole = path.read_bytes()
    flipped = whole[: len(whole) // 2] + bytes(64) + whole[len(whole) // 2 + 64 :]
    for content in (whole[:-1000], flipped, b"", b"version https://git-lfs.github.com/spec/v1"):
        path.write_bytes(content)
        assert "damaged" in refusal()


@pytest.fixture
def peer(monkeypatch, tmp_path):
    for name, value in (OFFLINE | {"YOLO_CONFIG_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    return pytest.importorskip("ultralytics")


@pytest.mark.parametrize(
    "name",
    [f"yolo{g}{size}" for g in ("v8", 11, 12) for size in "ns"]
    + ["yolov8n-p2"]
    + [pytest.param(f"yolo{g}{size}", marks=pytest.mark.slow) for g in ("v8", 11, 12) for size in "mlx"],
)
def test_ultralytics_gives_the_same_outputs(name, peer, tmp_path):
    model = peer.YOLO(f"{name}.yaml")
    awakened(model.model)
    if name.endswith("s"):
        model.fuse()
    model.save(tmp_path / "best.pt")
    path, images = import_weights(tmp_path / "best.pt", tmp_path / "m"), torch.rand(2, 3, 64, 96)
    decoded, raw = model.model.half().float().eval()(images)  # It saves in half precision.
    assert_close(raw_outputs(path, images), [raw["boxes"], raw["scores"]], atol=1e-4, rtol=0)
    assert_close(torch.cat(load_model(path)[0](images), 2), decoded.transpose(1, 2), atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    "name",
    ["yolo11n-seg", "yolo11n-pose", "yolov8n-obb", "yolo11n-cls", "yolo26n", "yolov10n", "yolov5n", "yolov8n-p6"],
)
def test_its_other_networks_are_refused(name, peer, tmp_path):
    peer.YOLO(f"{name}.yaml").save(tmp_path / "best.pt")
    with pytest.raises(motes.MotesError, match="Motes imports YOLOv8, YOLO11 and YOLO12 detectors"):
        import_weights(tmp_path / "best.pt", tmp_path / "m")
