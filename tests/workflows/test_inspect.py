import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import rasterio
import torch

from motes.checkpoint.weights import BUNDLED
from motes.datasets.dataset import Annotations, Dataset
from motes.exporting.quantisation import TileCollector
from motes.inference.detector import Detector, load
from motes.inspection.probe import Probe
from motes.inspection.windows import object_energies
from motes.io.images import open_image
from motes.io.raster import Raster
from motes.io.reader import Window
from motes.models.cost import folded_cost
from motes.models.families.dernet import DERNetConfig
from motes.models.families.mote import MoteConfig
from motes.models.one_stage.network import OneStageConfig
from motes.models.registry import PRESETS, describe, family
from motes.models.serialization import build, load_model, save_model
from motes.nn.d2fm.encoder import D2FMConfig
from motes.nn.dyfrdet.dyfrfpn import DyFrFPNConfig
from motes.utils.errors import MotesError
from motes.workflows.inspect import inspect
from tests.made import assert_same_boxes, plain_card, saved_sample, write_raster

TINY = OneStageConfig(MoteConfig(4, (4, 4, 4, 4), (0, 0, 0, 0), 4))
WITH_BLOCKS = OneStageConfig(
    DERNetConfig((8,) * 5, (16, 16, 16, 128), (16,) * 4, 16),
    suppression=DyFrFPNConfig(band="dynamic"),
    encoding=D2FMConfig("hierarchy", 16),
)
QUICK = {"side": 64, "device": "cpu"}


def untrained(path, architecture=TINY, change=None, **fields):
    card = replace(plain_card(**fields), architecture=describe(architecture))
    torch.manual_seed(0)
    network = build(card)
    if change:
        with torch.no_grad():
            change(network)
    save_model(path, network, card)
    return path


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("inspect") / "tiny.safetensors")


def stripes(frequency, width, height):
    return np.tile(127.5 + 100 * np.cos(2 * np.pi * frequency * np.arange(width)), (height, 1)).round().astype(np.uint8)


def speckle(*shape):
    return np.random.default_rng(0).integers(1, 256, shape, np.uint8)


@pytest.mark.parametrize(("frequency", "scale", "band"), [(0.2, 1, "middle"), (0.3, 1, "high"), (0.15, 0.5, "high")])
def test_a_grating_reaches_the_network_at_the_models_scale(tmp_path, frequency, scale, band):
    model = untrained(tmp_path / "m.safetensors", scale=scale)
    # The network's input is padded, and that edge must not count.
    rows = inspect(model, stripes(frequency, 60 if scale == 1 else 120, 40), **QUICK).models[0].energy_by_layer()
    assert (rows[0]["name"], rows[0][band]) == ("input", pytest.approx(100, abs=0.1))


def test_a_layer_that_halves_the_map_doubles_a_gratings_frequency(tmp_path):
    def subsample(network):
        network.body.stem.conv.weight.zero_()[:, :, 1, 1] = 1
        network.body.stem.norm.bias.fill_(20)  # Where SiLU is a straight line.

    model = untrained(tmp_path / "m.safetensors", change=subsample)
    [findings] = inspect(model, stripes(1 / 6, 60, 40), layer="body.stem", **QUICK).models
    image, stem = findings.energy_by_layer()[:2]
    assert (image["middle"], stem["stride"], stem["high"]) == pytest.approx((100, 2, 100), abs=0.1)
    assert np.argwhere(findings.features[0].spectrum > 1).tolist() == [[10, 15 - 10], [10, 15 + 10]]


def test_objects_are_measured_in_their_own_boxes_by_size(tmp_path, tiny):
    pixels = np.full((120, 200), 90, np.uint8)
    pixels[10:22, 10:22], pixels[50:90, 100:140] = stripes(1 / 3, 12, 12), stripes(1 / 20, 40, 40)
    pixels[90:110, 20:40] = stripes(0.5, 20, 20)
    boxes = [10, 10, 22, 22], [100, 50, 140, 90], [20, 90, 40, 110], [60, 5, 61, 6], [300, 0, 310, 9]
    sample = saved_sample(tmp_path / "a.png", pixels, boxes, ignored=[False, False, True, False, False])
    rows = inspect(tiny, Dataset(tmp_path, "made", ("thing",), (0,), {"train": [sample]}), **QUICK).energy_by_size()
    assert [(row["from"], row["below"], row["objects"]) for row in rows] == [(8, 16, 1), (32, 64, 1)]
    assert [row["high"] for row in rows] == pytest.approx([100, 0], abs=0.01)


def test_an_object_counts_unless_much_of_it_is_missing():
    pixels = stripes(1 / 20, 80, 20) / 255
    pixels[3, 5] = pixels[:, 50:60] = np.nan
    labels = Annotations(np.array([[0.0, 0, 20, 20], [40, 0, 60, 20]]), np.zeros(2, int), np.zeros(2, bool))
    rows = object_energies(open_image(pixels), Window(0, 0, 80, 20), labels, np.random.default_rng(0))
    assert np.sort(rows[:, 1]) == pytest.approx([0, np.nan], abs=1e-3, nan_ok=True)


@pytest.mark.parametrize("fields", [{"scale": 1.5, "bands": 3}, {"scale": 0.5}, {"imgsz": 64}, {"tile": 96}])
def test_the_network_sees_what_it_sees_in_prediction(tmp_path, fields):
    network, card = load_model(untrained(tmp_path / "m.safetensors", **fields))
    card = replace(card, band_means=(0.4,) * card.bands, band_spreads=(0.2,) * card.bands)
    pixels = speckle(30, 42).astype(np.uint16) * 257
    pixels[:9, :9] = 0
    path = write_raster(tmp_path / "a.tif", pixels, 0.1, nodata=0)
    Detector(collector := TileCollector(32), card, "").predict(path)
    with open_image(path) as picture:
        probe = Probe("", network, card, torch.device("cpu"), 64, None)
        fed, _ = probe.feed(picture, Window(0, 0, 42, 30), card.scale_for((42, 30)))
    np.testing.assert_allclose(fed, collector.tiles[0], atol=1e-6)


def test_the_pictured_boxes_are_those_of_predict(trained, scenes):
    image = cv2.imread(str(next((scenes / "val").iterdir())))[:128, :128, ::-1]
    corners = inspect(trained, image, side=128, device="cpu").models[0].features[0].found
    expected = load(trained, "cpu").predict(image).boxes
    assert len(expected)
    assert_same_boxes(corners[:, ::2].clip(0, 128), expected, within=1e-3)


def test_a_huge_raster_is_sampled_where_it_has_data_and_by_the_seed(tmp_path, tiny, monkeypatch):
    options = {"dtype": "uint8", "nodata": 0, "tiled": True, "sparse_ok": True, "transform": rasterio.Affine.scale(2)}
    with rasterio.open(path := tmp_path / "huge.tif", "w", "GTiff", 60_000, 2048, 1, **options) as file:
        file.write(speckle(2048, 6000), 1, window=((0, 2048), (30_000, 36_000)))
    read, plain = [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda self, window, size: read.append(window) or plain(self, window, size))
    runs = [inspect(tiny, path, windows=3, seed=seed, **QUICK) for seed in (0, 0, 1)]
    first, again, other = ([view.window for view in run.views] for run in runs)
    assert first == again != other
    assert len(first) == 3
    assert all(30_000 - 32 <= window.left <= 36_000 - 32 for window in first + other)
    # Besides the windows, only the picture of each one's surroundings is read.
    sizes = [(window.width, window.height) for window in read]
    assert sizes.count((8192, 2048)) <= 9
    assert max(width * height for width, height in sizes if width != 8192) == 64 * 64


def test_two_models_make_one_page_that_loads_nothing(cli, tmp_path, scenes):
    model = untrained(tmp_path / "<script>$\\x{$.safetensors", WITH_BLOCKS, bands=3)
    arguments = "inspect", scenes, "--model", "bundled", "--model", model, "--side", 64, "--windows", 1
    outcome = cli(*arguments, "--out", tmp_path / "page.html", "--json")
    assert outcome.code == 0
    result, page = json.loads(outcome.out), (tmp_path / "page.html").read_text()
    plain, full = result["models"]
    parameters, gflops = folded_cost(load_model(BUNDLED)[0], 64)
    assert (plain["parameters"], plain["gflops"]) == (parameters, pytest.approx(gflops))
    assert [len(full[key]) for key in ("wdg_gates", "dyfrfpn_bands", "d2fm_dilations")] == [3, 2, 12]
    assert [row["on_objects"] for row in full["d2fm_dilations"]] == pytest.approx([2] * 12)
    assert [row["stride"] for row in full["energy_by_layer"] if row["name"] == "suppressor"] == [4, 8]
    blocks = ["WDG gates", "DyFrFPN bands", "D2FM dilations"]
    assert [(row["model"], row["sections"]) for row in result["left_out"]] == [(plain["name"], blocks)]
    assert re.findall("<h2>(.*)</h2>", page)[-4:] == [*blocks, "Left out"]
    assert page.count("How to read it") == 8 and page.count("<h3>Heat map") == 2
    assert "&lt;script&gt;$" in page
    assert not re.search(r'<script>|(src|href)="(?!data:|#)', page)
    assert "already exists" in cli(*arguments, "--out", tmp_path / "page.html").err


def test_a_preset_needs_no_images_and_replaces_no_page(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inspection.html").write_text("mine")
    outcome = cli("inspect", "--model", "mote-s", "--side", 64)
    assert re.search(r"^body\.stem +ConvNorm +16x32x32 +448 ", outcome.out, re.M)
    assert "a preset has no weights: Energy by layer; Features" in outcome.err
    assert (tmp_path / "inspection.html").read_text() == "mine"
    assert re.findall("<h2>(.*)</h2>", (tmp_path / "inspection-2.html").read_text()) == [
        "Overview",
        "Layers",
        "Left out",
    ]


def test_a_folder_without_labels_is_inspected_around_a_broken_image(cli, tmp_path, tiny):
    saved_sample(tmp_path / "good.png", speckle(40, 40), [])
    (tmp_path / "bad.jpg").write_text("not an image")
    outcome = cli("inspect", tmp_path, "--model", tiny, "--side", 64, "--json")
    result = json.loads(outcome.out)
    assert (result["images"], result["windows"], result["energy_by_size"]) == (1, 1, [])
    assert "bad.jpg" in outcome.err


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (speckle(40, 40), {"layer": "body.stages"}, "gives no feature map"),
        (None, {"layer": "body.stme"}, "did you mean 'body.stem'"),
        (speckle(40, 40, 5), {}, "has 5 bands"),
        (speckle(3, 40), {}, "too small"),
        (np.full((40, 40), np.nan), {}, "holds any data"),
        ("dernet-s", {}, "name it with --model"),
        ("clip.mp4", {}, "is a video"),
        ("nowhere", {}, "does not exist"),
        (None, {"split": "val"}, "labelled dataset"),
        (None, {"windows": 0}, "from 1 to 1,000"),
        (None, {"out": "page.pdf"}, "ends in .html"),
    ],
)
def test_mistakes_are_named(tiny, images, options, message):
    with pytest.raises(MotesError, match=message):
        inspect(tiny, images, **options, **QUICK)


def test_a_mistyped_preset_is_named():
    with pytest.raises(MotesError, match="did you mean 'dernet-s'"):
        inspect("dernett-s")


def test_the_layer_at_which_a_model_overflows_is_named(tmp_path):
    model = untrained(tmp_path / "m.safetensors", change=lambda x: x.body.context.merge.conv.weight.fill_(np.nan))
    with pytest.raises(MotesError, match=r"body\.context is the first layer"):
        inspect(model, speckle(64, 64), **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize("preset", {family(PRESETS[name]).name: name for name in reversed([*PRESETS])}.values())
def test_every_family_can_be_inspected(tmp_path, preset):
    model = untrained(tmp_path / "m.safetensors", PRESETS[preset], bands=3)
    [findings] = inspect(model, speckle(100, 128, 3), side=128, device="cpu").models
    parameters, gflops = folded_cost(load_model(model)[0], 128)
    assert (findings.totals()["parameters"], findings.totals()["gflops"]) == (parameters, pytest.approx(gflops))
    assert 10 <= len(findings.costs) <= 80
    assert len({stride for _, stride in findings.shares}) >= 4
    assert findings.features[0].stride <= 8
