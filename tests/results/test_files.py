import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO

from motes.datasets.dataset import ANY_CLASS
from motes.datasets.discovery.loading import open_dataset
from motes.geometry.detections import Detections
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.io.prediction import Prediction
from motes.results.files import plan_output, read_predictions, write_predictions
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, IMAGE, SIZE, coco, write

CLASSES, IDS = ("=1+1", "../up <a&b>", 'say, "小"'), (3, 7, 90)
NAMES = ["a.jpg", "a.png", "north/a.png", "south side/a.png", "classes.png", "-b.1.png", "empty.png"]
OUTPUTS = {"csv": "x.csv", "coco": "x.json", "coco-results": "x.json"}
OUTPUTS |= dict.fromkeys(("yolo", "voc", "voc-results", "visdrone", "dota", "dota-task2"), "x")
HOLD_CORNERS = ("csv", "coco", "coco-results", "yolo", "dota")


def detections(seed, count, oriented=False):
    rng = np.random.default_rng(seed)
    rectangles = rng.uniform((30, 30, 0.5, 0.5, 0), (170, 70, 30, 30, 3 * oriented), (count, 5)).astype(np.float32)
    corners = rectangle_to_corners(rectangles)
    scores, labels = rng.random(count, np.float32), rng.integers(0, len(CLASSES), count)
    return Detections(enclosing(corners), scores, labels, CLASSES, corners if oriented else None)


def one(name, label=0, classes=CLASSES, tracks=None, **where):
    found = Detections(np.array([BOX], np.float32), np.float32([0.9]), np.array([label]), classes, tracks=tracks)
    return Prediction(name, SIZE, found, **where)


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    labels = coco(NAMES, categories=list(zip(IDS, CLASSES, strict=True)))
    return open_dataset(write(tmp_path_factory.mktemp("set"), dict.fromkeys(NAMES, IMAGE) | {"labels.json": labels}))


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize(("format", "name"), OUTPUTS.items())
def test_every_format_round_trips(tmp_path, dataset, format, name, oriented):
    sent = [detections(seed, 6 * (image != "empty.png"), oriented) for seed, image in enumerate(NAMES)]
    stream = (Prediction(image, SIZE, found) for image, found in zip(NAMES, sent, strict=True))
    out = tmp_path / name
    write_predictions(stream, out, plan_output(out, format), CLASSES, IDS, {image: i for i, image in enumerate(NAMES)})
    assert list(tmp_path.iterdir()) == [out]
    for before, after in zip(sent, read_predictions(out, dataset, "train"), strict=True):
        before, after = before[np.argsort(before.scores)], after[np.argsort(after.scores)]
        assert (after.names.tolist(), after.boxes.dtype) == (before.names.tolist(), np.float64)
        np.testing.assert_allclose(after.scores, before.scores, atol=1e-6)
        np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)
        if oriented and format in HOLD_CORNERS:
            np.testing.assert_allclose(after.corners, before.corners, atol=1e-3)


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("format", ["csv", "coco", "coco-results", "voc", "cvat", "label-studio"])
def test_uncertainty_round_trips(tmp_path, dataset, format, oriented):
    sent = [detections(seed, 6 * (seed > 0), oriented) for seed in range(len(NAMES))]
    stream = (Prediction(x, SIZE, replace(y, uncertainty=y.scores**2)) for x, y in zip(NAMES, sent, strict=True))
    out = tmp_path / (OUTPUTS | {"cvat": "x.xml", "label-studio": "x.json"})[format]
    write_predictions(stream, out, format, CLASSES, IDS, {image: i for i, image in enumerate(NAMES)})
    found = Detections.concatenate(read_predictions(out, dataset, "train"))
    assert len(found) == 36
    np.testing.assert_allclose(found.uncertainty, found.scores**2, atol=1e-4)
    if format == "cvat":
        assert out.read_text().count("<name>uncertainty</name>") == len(CLASSES)


@pytest.mark.parametrize(
    ("cell", "kept"), [("0,25", [0.5, 0.25]), ("", None), ("high", None), ("7", None), ("nan", None)]
)
def test_uncertainty_is_read_only_if_every_box_has_one(tmp_path, dataset, cell, kept):
    rows = f"image;label;score;x1;y1;x2;y2;Uncertainty\na.jpg;=1+1;1;1;2;3;4;0,5\na.jpg;=1+1;1;1;2;3;4;{cell}"
    found = Detections.concatenate(read_predictions(write(tmp_path, {"x.csv": rows}) / "x.csv", dataset, "train"))
    assert (len(found), None if found.uncertainty is None else found.uncertainty.tolist()) == (2, kept)


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("visdrone", {"M1/img000003.txt": "20,10,40,30,0.9,4,-1,-1\n"}),
        ("yolo", {"M1/img000003.txt": "0 0.2 0.25 0.2 0.3 0.9\n", "classes.txt": "car\n"}),
        ("dota", {"Task1_car.txt": "M1/img000003 0.9 20 10 60 10 60 40 20 40\n"}),
        ("dota-task2", {"Task2_car.txt": "M1/img000003 0.9 20 10 60 40\n"}),
        ("voc-results", {"comp4_det_test_car.txt": "M1/img000003 0.9 21 11 60 40\n"}),
        ("uavdt", {"M1.txt": "3,-1,20,10,40,30,0.9,1,-1\n"}),
    ],
)
def test_submission_files_are_as_the_benchmarks_ask(tmp_path, format, expected):
    write_predictions([one("M1/img000003.jpg", classes=("car",))], tmp_path / "x", format, ["car"], [0])
    assert files_of(tmp_path / "x") == expected


def test_uavdt_round_trips(tmp_path):
    truth = {f"GT/{name}_gt_whole.txt": "2,7,20,10,40,30,1,1,3" for name in ("M0101", "M0201")}
    classes = ("bus", "car")
    stream = [one("img000002.jpg", 0, classes, path=Path("M0101/img000002.jpg")), one("M0201.mp4", 1, classes, frame=1)]
    write_predictions(stream, tmp_path / "x", "uavdt", classes, (0, 1))
    found = read_predictions(tmp_path / "x", open_dataset(write(tmp_path / "set", truth)), "train")
    assert [part.names.tolist() for part in found] == [[], ["bus"], ["car"], []]
    assert found[1].boxes.tolist() == [BOX]


def test_visdrone_is_written_best_first_and_read_in_file_order(tmp_path):
    write_predictions([Prediction("a.png", SIZE, detections(0, 9))], tmp_path / "x", "visdrone", CLASSES, IDS)
    scores = np.loadtxt(tmp_path / "x/a.txt", delimiter=",")[:, 4]
    assert (np.diff(scores) < 0).all()
    dataset = open_dataset(write(tmp_path / "set", {"a.png": IMAGE, "a.txt": "1,2,3,4,1,1,0,0"}))
    results = write(tmp_path / "y", {"a.txt": "1,2,3,4,0.1,4,-1,-1\n1,2,3,4,0.8,11,-1,-1\n"})
    [found] = read_predictions(results, dataset, "train")
    assert (found.scores.tolist(), found.labels.tolist()) == ([0.1, 0.8], [3, ANY_CLASS])


def test_pycocotools_reads_the_json(tmp_path):
    stream = [one("0007.png", 2), Prediction("8.png", SIZE, Detections.empty(CLASSES))]
    write_predictions(stream, tmp_path / "x.json", "coco", CLASSES, IDS)
    truth = COCO(tmp_path / "x.json")
    assert [image["file_name"] for image in truth.imgs.values()] == ["0007.png", "8.png"]
    assert truth.getCatIds() == list(IDS)
    record = {"category_id": 90, "bbox": [20, 10, 40, 30], "score": 0.9}
    assert truth.anns == {1: record | {"id": 1, "image_id": 1, "area": 1200, "iscrowd": 0}}
    write_predictions(stream, tmp_path / "y.json", "coco-results", CLASSES, IDS)
    assert json.loads((tmp_path / "y.json").read_text()) == [record | {"image_id": 7}]
    with pytest.raises(MotesError, match="no image id"):
        write_predictions([one("a.png")], tmp_path / "z.json", "coco-results", CLASSES, IDS)


def test_csv_holds_no_formula_and_widens_for_a_late_video():
    stream = io.StringIO()
    write_predictions([one("@a.png"), one("v.mp4", 2, tracks=np.array([5]), frame=3)], stream, "csv", CLASSES, IDS)
    assert list(csv.reader(io.StringIO(stream.getvalue()))) == [
        ["image", "label", "score", "x1", "y1", "x2", "y2", "frame", "track"],
        ["'@a.png", "'=1+1", "0.9", "20", "10", "60", "40", "", ""],
        ["v.mp4", CLASSES[2], "0.9", "20", "10", "60", "40", "3", "5"],
    ]


@pytest.mark.parametrize("format", ["yolo", "voc", "visdrone", "uavdt"])
def test_names_neither_leave_the_folder_nor_collide(tmp_path, format):
    names = ["../../a.mp4", "/a.mp4", "..\\A.mp4", "C:\\a.mp4", "a.avi", "a.mp4"]
    write_predictions([one(name, frame=1) for name in names], tmp_path / "deep/out", format, CLASSES, IDS)
    written = {name.casefold() for name in files_of(tmp_path)} - {"deep/out/classes.txt"}
    assert len(written) == len(names)
    assert all(name.startswith("deep/out/") for name in written)


@pytest.mark.parametrize(("format", "name", "old"), [("csv", "x.csv", "x.csv"), ("yolo", "x", "x/a.txt")])
def test_a_failed_run_leaves_earlier_results_whole(tmp_path, format, name, old):
    def failing():
        yield one("a.png")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_predictions(failing(), write(tmp_path, {old: "old"}) / name, format, CLASSES, IDS)
    assert files_of(tmp_path) == {old: "old"}


def test_other_files_in_a_folder_stay(tmp_path):
    write_predictions([one("a.png")], write(tmp_path, {"a.xml": "old", "notes.txt": "mine"}), "voc", CLASSES, IDS)
    assert files_of(tmp_path)["notes.txt"] == "mine"
    assert "<xmin>21</xmin>" in files_of(tmp_path)["a.xml"]


def test_output_is_planned_from_suffix_or_format(tmp_path):
    assert plan_output(tmp_path / "x.CSV", None) == "csv"
    assert plan_output(tmp_path / "x.json", "aitod") == "coco-results"
    assert plan_output(tmp_path / "new/run.1", "YOLO") == "yolo"
    for name, format, message in [
        ("x", None, "cannot tell a format"),
        ("x", "yol", "did you mean 'yolo'"),
        ("x.csv", "yolo", "folder of files"),
        ("x.csv", "coco", "ends in .json"),
    ]:
        with pytest.raises(MotesError, match=message):
            plan_output(tmp_path / name, format)


def result(**own):
    return {"image_id": 0, "category_id": 3, "bbox": [20, 10, 40, 30], "score": 0.5} | own


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.json", [result(image_id=99)], "matches no image"),
        ("x.json", [result(), result(category_id=0)], r"classes that the dataset lacks \(0\)"),
        ("x.json", [result(), result(score=None)], "detection 2"),
        ("x.json", {"a": 1}, "neither a list of COCO results"),
        ("x.csv", "image,label,score,x1,y1,x2,y2\nempty.png,cow,1,1,2,3,4", r"lacks \(cow\)"),
        ("x.csv", "image,label,x1,y1,x2,y2\nempty.png,cow,1,2,3,4", "line 2: the box has no score"),
        ("a.txt", "0 0.5 0.5 0.1 0.1 0.9", "could be of"),
        ("empty.txt", "0 0.5 0.5 0.1 0.1", "line 1: expected `class x y w h score`"),
    ],
)
def test_results_that_do_not_fit_never_score_zero(tmp_path, dataset, name, content, message):
    with pytest.raises(MotesError, match=message):
        read_predictions(write(tmp_path, {name: content}) / name, dataset, "train")


def test_results_for_a_namesake_in_another_split_are_left_out(tmp_path, caplog):
    files = {"train/1.png": IMAGE, "val/1.png": IMAGE, "val/2.png": IMAGE, "val.json": coco(["1.png", "2.png"])}
    dataset = open_dataset(write(tmp_path / "set", files))
    stream = [one(name, classes=("car",)) for name in ("train/1.png", "val/2.png")]
    write_predictions(stream, tmp_path / "x.csv", "csv", ["car"], [0])
    assert [len(found) for found in read_predictions(tmp_path / "x.csv", dataset, "val")] == [0, 1]
    assert "train/1.png" in caplog.text


def test_coco_results_name_images_by_stem_where_the_dataset_has_no_ids(tmp_path):
    files = {"007.png": IMAGE, "b.png": IMAGE, "007.txt": "3 0.5 0.5 0.1 0.1"}
    write(tmp_path, {"x.json": [result(image_id="b"), result(image_id=7), result(image_id="b")]})
    found = read_predictions(tmp_path / "x.json", open_dataset(write(tmp_path / "set", files)), "train")
    assert [len(part) for part in found] == [1, 2]
