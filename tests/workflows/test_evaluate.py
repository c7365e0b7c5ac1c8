import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import motes
from motes.inference.detector import Detector
from motes.io.prediction import Prediction
from tests.made import plain_card

MOTH, FLY = [10, 10, 20, 20], [40, 30, 6, 6]


def write_coco(root, split, count):
    """Images with one moth and one fruit fly each."""
    (root / split).mkdir(parents=True, exist_ok=True)
    ids = range(1, count + 1)
    for image in ids:
        Image.new("RGB", (64, 48)).save(root / split / f"{image}.png")
    rows = [(image, label, box) for image in ids for label, box in ((3, MOTH), (7, FLY))]
    labels = {
        "images": [{"id": image, "file_name": f"{image}.png", "width": 64, "height": 48} for image in ids],
        "categories": [{"id": 3, "name": "moth"}, {"id": 7, "name": "fruit fly"}],
        "annotations": [{"id": n, "image_id": i, "category_id": c, "bbox": b} for n, (i, c, b) in enumerate(rows, 1)],
    }
    (root / split / "_annotations.coco.json").write_text(json.dumps(labels))
    return root


@pytest.fixture
def pests(tmp_path):
    return write_coco(tmp_path / "pests", "val", 4)


@pytest.fixture
def moths_found(tmp_path):
    rows = [{"image_id": image, "category_id": 3, "bbox": MOTH, "score": 0.8} for image in range(1, 5)]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    return tmp_path / "found.json"


class Perfect(Detector):
    """Finds the fly as its class 0, a wasp as class 1 and the moth as class 2, all with a score of 0.5."""

    def __init__(self, classes=("Fruit_Fly", "wasp", "moth")):
        super().__init__(None, replace(plain_card(classes=classes), thresholds=(0.6, 0.1, 0.4)), "perfect")

    def stream(self, sources, on_error, **settings):
        boxes = np.float32([[40, 30, 46, 36], [0, 0, 5, 5], [10, 10, 30, 30]])
        for name, path in ((source.name, source.path) for source in sources):
            if path.exists() and path.stat().st_size:
                yield Prediction(name, (64, 48), motes.Detections(boxes, np.full(3, 0.5), np.arange(3)), path)
            else:
                on_error(motes.ImageError(f"{path} is empty"))


def test_classes_are_matched_by_name_with_their_thresholds(pests, caplog):
    metrics = motes.evaluate(Perfect(), pests)
    assert (metrics.protocol, metrics.split, metrics.model, metrics.summary["AP"]) == ("dense", "val", "perfect", 100)
    assert [(row.name, row.threshold, row.recall) for row in metrics.per_class] == [
        ("moth", 0.4, 100),
        ("fruit fly", 0.6, 0),
    ]
    assert "not scored: wasp" in caplog.text


def test_a_class_that_the_model_lacks_is_missed(pests, caplog):
    assert motes.evaluate(Perfect(("bee", "wasp", "moth")), pests).summary["AP"] == 50
    assert "cannot find them: fruit fly" in caplog.text


def test_a_model_of_other_classes_is_refused(pests):
    with pytest.raises(motes.MotesError, match="shares no class with the dataset: it knows car, van, bus, not moth"):
        motes.evaluate(Perfect(("car", "van", "bus")), pests)


def test_objects_in_unreadable_images_are_missed(pests, caplog):
    (pests / "val/2.png").write_bytes(b"")
    (pests / "val/3.png").unlink()
    metrics = motes.evaluate(Perfect(), pests)
    assert (metrics.images, metrics.unreadable, metrics.summary["AR"]) == (4, 2, 50)
    assert "2 images of the split are missing or unusable; their objects count as missed" in caplog.text


def test_without_a_validation_split_a_model_is_scored_on_what_training_holds_out(tmp_path, moths_found):
    root = write_coco(tmp_path / "pests", "train", 20)
    held_out, every = motes.evaluate(Perfect(), root), motes.evaluate(Perfect(), root, split="all")
    saved = motes.evaluate(None, root, predictions=moths_found)
    assert [(each.split, each.images) for each in (held_out, every, saved)] == [("val", 3), ("all", 20), ("all", 20)]
    assert motes.evaluate(Perfect(), write_coco(root, "test", 2)).split == "test"


def test_only_visdrones_own_files_are_capped_in_their_order(tmp_path, caplog):
    for name, text in {
        "set/annotations/a.txt": "10,10,20,20,1,4,0,0",
        "results/a.txt": "50,5,9,9,0.1,4,-1,-1\n10,10,20,20,0.9,4,-1,-1",
        "results.csv": "image,label,score,x1,y1,x2,y2\na.jpg,car,0.1,50,5,59,14\na.jpg,car,0.9,10,10,30,30",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "set/images").mkdir()
    Image.new("RGB", (64, 48)).save(tmp_path / "set/images/a.jpg")
    assert motes.evaluate(None, tmp_path / "set", predictions=tmp_path / "results.csv").summary["AR1"] == 100
    assert motes.evaluate(None, tmp_path / "set", predictions=tmp_path / "results").summary["AR1"] == 0
    assert caplog.text.count("not sorted by score") == 1


def test_json_output_needs_no_torch(pests, moths_found):
    code = "import sys; sys.modules['torch'] = None; from motes.cli.app import main; main()"
    command = [sys.executable, "-c", code, "eval", pests, "--predictions", moths_found, "--protocol", "coco", "--json"]
    record = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    expected = {"protocol": "coco", "split": "val", "model": str(moths_found), "AP": 50, "AP50": 50, "APlarge": None}
    assert {name: record[name] for name in expected} == expected
    assert [row["AP"] for row in record["per_class"]] == [100, 0]


def test_the_tables(cli, pests, moths_found):
    lines = [" ".join(line.split()) for line in cli("eval", pests, "--predictions", moths_found).out.splitlines()]
    assert lines[:3] == [
        f"Model {moths_found}",
        "Split val: 4 images, 8 objects",
        "Protocol dense, on horizontal boxes",
    ]
    assert {"verytiny 0-8 0.0", "large 96+ -", "moth 4 100.0 100.0 100.0 100.0 100.0 0.0 0.800"} < set(lines)
    assert "this split's best thresholds" in " ".join(lines)


@pytest.mark.parametrize("protocol", ["tinyperson", "uavdt", "visdrone", "soda-a", "DOTA"])
def test_every_kind_of_protocol_prints(cli, pests, moths_found, protocol):
    assert (
        f"Protocol  {protocol.lower()}," in cli("eval", pests, "--predictions", moths_found, "--protocol", protocol).out
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--protocol", "cocoo"], "did you mean 'coco'"),
        (["--split", "test"], "no 'test' split"),
        (["--model", "m.safetensors"], "without a model"),
        (["--scale", "2"], "without a model or its settings"),
        (["--baseline-model", "a", "--baseline-predictions", "b"], "not both"),
        (["--baseline-predictions", "absent.json"], "absent.json does not exist"),
    ],
)
def test_mistakes_get_one_line(cli, pests, moths_found, options, message):
    code, out, err = cli("eval", pests, "--predictions", moths_found, *options)
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_a_model_is_compared_with_saved_predictions(tmp_path, moths_found):
    pests = write_coco(tmp_path / "many", "val", 12)
    metrics = motes.evaluate(Perfect(), pests, baseline_predictions=moths_found, report=tmp_path / "report.html")
    moth, fly = metrics.comparison.per_class
    assert (fly.difference, fly.low, fly.high) == (100, 100, 100) and moth.low < moth.difference < moth.high
    assert metrics.comparison.baseline.summary == motes.evaluate(None, pests, predictions=moths_found).summary
    reverse = motes.evaluate(None, pests, predictions=moths_found, baseline_model=Perfect())
    assert reverse.comparison.per_class[0].low == pytest.approx(-moth.high)
    assert f"{moth.low:+.2f} to {moth.high:+.2f}" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_baseline_model_is_not_scored_on_its_training_images(tmp_path):
    root = write_coco(tmp_path / "pests", "train", 20)
    rows = [{"image_id": image, "category_id": 3, "bbox": MOTH, "score": 0.8} for image in range(1, 21)]
    (tmp_path / "found.json").write_text(json.dumps(rows))
    assert motes.evaluate(None, root, predictions=tmp_path / "found.json", baseline_model=Perfect()).images == 3


def test_a_comparison_is_printed(cli, pests, moths_found, tmp_path):
    (tmp_path / "half.json").write_text(json.dumps(json.loads(moths_found.read_text())[:2]))
    command = ["eval", pests, "--predictions", moths_found, "--baseline-predictions", tmp_path / "half.json"]
    _, out, err = cli(*command)
    assert "recall 50.0 25.0 +25.00 -" in [" ".join(line.split()) for line in out.splitlines()]
    assert "fewer than 10 images" in err
    record = json.loads(cli(*command, "--json", "--report", tmp_path / "report.html").out)
    assert record["comparison"]["summary"]["recall"] == {"difference": 25, "low": None, "high": None}
    assert record["comparison"]["baseline"]["recall"] == 25
    assert record["analysis"]["tide"]["Miss"] == 50
    assert {"labelled": "fruit fly", "detected": None, "count": 4} in record["analysis"]["confusions"]


def test_a_report_replaces_nothing_unasked(cli, pests, moths_found, tmp_path):
    report, command = tmp_path / "report.html", ["eval", pests, "--predictions", moths_found, "--report"]
    report.write_text("mine")
    assert "already exists" in cli(*command, report).err and report.read_text() == "mine"
    assert "ends in .html" in cli(*command, moths_found, "--overwrite").err
    assert cli(*command, report, "--overwrite").code == 0 and report.read_bytes().startswith(b"<!doctype html>")
