"""The formats of CVAT and Label Studio. Turned boxes are checked against Shapely."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from shapely.affinity import rotate

from motes.datasets.discovery.loading import open_dataset
from motes.datasets.formats.label_studio import labelling_config
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.results.files import read_predictions, write_predictions
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, IMAGE, SIZE, contents, write

FILES = {"cvat": "pre.xml", "label-studio": "pre.json"}
CLASSES = ("car", '<a href="x">&amp; é')
NAMES = ("day 1/a+b & #1%.png", "night/a+b & #1%.png", "empty.png")
CVAT_BOX = '<box label="car" occluded="0" xtl="20" ytl="10" xbr="60" ybr="40" {}z_order="0"></box>'
RECTANGLE = {"x": 10, "y": 10, "width": 20, "height": 30, "rotation": 0}
CAR = RECTANGLE | {"rectanglelabels": ["car"]}


def cvat(*shapes, image='name="a.png"'):
    labels = "<label><name>car</name></label><label><name>blurred</name><type>tag</type></label>"
    head = f"<annotations><version>1.1</version><meta><job><labels>{labels}</labels></job></meta>"
    rows = [head, f'<image id="0" {image} width="200" height="100">', *shapes, "</image></annotations>"]
    return '<?xml version="1.0" encoding="utf-8"?>\n' + "\n".join(rows)


def answer(*values, **facts):
    size = {"original_width": 200, "original_height": 100}
    return {"result": [{"id": str(i), "from_name": "label", **size, "value": x} for i, x in enumerate(values)], **facts}


def task(*answers, image="/data/upload/3/0a1b2c3d-a.png", **facts):
    return {"id": 1, "annotations": list(answers), "data": {"img": image}, **facts}


def assert_same_outlines(corners, polygons):
    assert shapely.hausdorff_distance(shapely.polygons(corners), polygons).max() < 0.01


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize(("format", "file"), FILES.items())
def test_predictions_come_back_as_labels_and_as_predictions(tmp_path, format, file, oriented):
    write(tmp_path, dict.fromkeys(NAMES, IMAGE))
    polygons = [rotate(shapely.box(0.25, 10, 60.5, 20), oriented * degrees) for degrees in range(0, 180, 15)]
    corners = shapely.get_coordinates(polygons).reshape(-1, 5, 2)[:, :4].astype(np.float32) if oriented else None
    found = Detections(shapely.bounds(polygons), np.linspace(0.9, 0.35, 12), np.arange(12) % 2, CLASSES, corners)
    expected = [found, found[1:4], found[:0]]
    predictions = [Prediction(name, SIZE, own, tmp_path / name) for name, own in zip(NAMES, expected, strict=True)]
    write_predictions(predictions, tmp_path / file, format, CLASSES, (0, 1))
    with pytest.raises(MotesError, match="predictions, which are read as labels only if"):
        open_dataset(tmp_path)
    dataset = open_dataset(tmp_path, labels=file)
    assert (dataset.format, dataset.oriented, [x.name for x in dataset.samples]) == (format, oriented, list(NAMES))
    for sample, back, own in zip(
        dataset.samples, read_predictions(tmp_path / file, dataset, "train"), expected, strict=True
    ):
        assert (
            [dataset.classes[label] for label in sample.annotations.labels] == back.names.tolist() == own.names.tolist()
        )
        np.testing.assert_allclose(back.scores, own.scores)
        for boxes in (sample.annotations.boxes, back.boxes):
            np.testing.assert_allclose(boxes, own.boxes, atol=0.01)
    if oriented:
        assert_same_outlines(dataset.samples[0].annotations.corners, polygons)
    if format == "label-studio":
        values = [x["value"] for x in json.loads((tmp_path / file).read_text())[0]["predictions"][0]["result"]]
        assert all(0 <= value[name] <= 100 for value in values for name in ("x", "y", "width", "height"))


@pytest.mark.parametrize(("format", "file"), FILES.items())
def test_predict_writes_pre_labels_and_says_how_to_set_the_tool_up(cli, scenes, trained, tmp_path, format, file):
    photo = open_dataset(scenes).split("val")[0].path
    common = "predict", photo, "--model", trained, "--device", "cpu", "--out"
    outcome = cli(*common, tmp_path / file, "--format", format)
    assert "Raw tab" in outcome.err or f"DOCUMENT_ROOT={photo.parents[1]}" in outcome.err
    cli(*common, tmp_path / "found.csv")
    pre, plain = (open_dataset(photo.parent, labels=tmp_path / name) for name in (file, "found.csv"))
    ours, theirs = (next(iter(contents(x).values()))[photo.name] for x in (pre, plain))
    assert ours and [row[0] for row in ours] == [row[0] for row in theirs]
    np.testing.assert_allclose([row[1] for row in ours], [row[1] for row in theirs], atol=0.01)


def test_the_config_names_the_control_and_classes_of_the_tasks():
    control = ElementTree.fromstring(labelling_config(CLASSES)).find("RectangleLabels")
    assert (control.attrib, tuple(label.get("value") for label in control)) == (
        {"name": "label", "toName": "image"},
        CLASSES,
    )


@pytest.mark.parametrize(("format", "file"), FILES.items())
def test_corrections_win_over_the_pre_labels_beside_them(tmp_path, format, file):
    write(tmp_path, {"a.png": IMAGE, "export.json": [task(answer(CAR))]})
    found = Detections(np.array([[1.0, 1, 9, 9]]), np.ones(1), np.zeros(1, int))
    write_predictions([Prediction("a.png", SIZE, found)], tmp_path / file, format, ["car"], [0])
    assert contents(open_dataset(tmp_path))["train"] == {"a.png": [("car", BOX, False)]}
    with pytest.raises(MotesError, match="is a video"):
        write_predictions([Prediction("a.mp4", SIZE, found, frame=1)], tmp_path / file, format, ["car"], [0])


def test_each_tool_turns_about_its_own_point(tmp_path):
    files = {
        "a.png": IMAGE,
        "x.xml": cvat(CVAT_BOX.format('rotation="30" ')),
        "x.json": [task(answer(CAR | {"rotation": 30}))],
    }
    write(tmp_path, files)
    for file, origin in (("x.xml", "center"), ("x.json", BOX[:2])):
        corners = open_dataset(tmp_path / file).samples[0].annotations.corners
        assert_same_outlines(corners, [rotate(shapely.box(*BOX), 30, origin)])


def test_cvat_shapes(tmp_path):
    shapes = (
        CVAT_BOX.format(""),
        '<polygon label="car" points="20,10;60,10;40,40"/><tag label="blurred"/>',
        '<ellipse label="car" cx="40" cy="25" rx="20" ry="15"/>',
        '<mask label="car" rle="0, 1200" left="20" top="10" width="40" height="30"/>',
        '<points label="ant" points="10,10;50,50"/>',
        '<polyline label="lane" points="0,0;9,9"/>',
    )
    files = {"annotations.xml": cvat(*shapes, image='name="a.png" subset="Validation"')}
    write(tmp_path, files | {"images/Train/a.png": IMAGE, "images/Validation/a.png": IMAGE})
    cars = open_dataset(tmp_path, classes=["car"])
    assert (contents(cars), cars.points) == ({"val": {"a.png": [("car", BOX, False)] * 4}}, False)
    assert cars.samples[0].path.parent.name == "Validation"
    ants = open_dataset(tmp_path, classes=["ant"], point_size=4)
    assert ants.points and ants.samples[0].annotations.boxes.tolist() == [[8, 8, 12, 12], [48, 48, 52, 52]]
    with pytest.raises(MotesError, match="line 9: a polyline makes no box"):
        open_dataset(tmp_path, point_size=4)


def test_label_studio_in_full(tmp_path, caplog):
    twins = answer(
        RECTANGLE, RECTANGLE | {"labels": ["car"]}, RECTANGLE | {"labels": ["red"]}, RECTANGLE | {"text": ["?"]}
    )
    twins["result"] = [x | {"id": "same", "from_name": str(i)} for i, x in enumerate(twins["result"])]
    twins["result"] += [{"type": "relation"}, {"value": {"choices": ["sunny"]}}]
    outline = {"points": [[10, 10], [30, 10], [20, 40]], "polygonlabels": ["car"]}
    tasks = [
        task(
            answer(CAR, updated_at="2025-02"), answer(updated_at="2025-01"), image="/data/upload/3/0a1b2c3d-my_a_1.png"
        ),
        task(answer(outline, ground_truth=True), answer(), image="s3://bucket/x/b.png?signature=1"),
        task(twins, image="/data/local-files/?d=photos%5Cc.png"),
        task(answer(), image="/data/upload/3/0a1b2c3d-empty.png"),
        task(answer(was_cancelled=True), image="skipped.png"),
        task(image="waiting.png", predictions=[answer(CAR)]),
    ]
    images = ("my a (1).png", "b.png", "c.png", "0a1b2c3d-empty.png", "skipped.png", "waiting.png")
    dataset = open_dataset(write(tmp_path, {"project-3.json": tasks} | dict.fromkeys(images, IMAGE)))
    assert contents(dataset)["train"] == {name: [("car", BOX, False)] for name in images[:3]} | {images[3]: []}
    assert "left out 2 tasks" in caplog.text


def test_label_studio_json_min(tmp_path):
    point = {"x": 20, "y": 25, "width": 0.4, "keypointlabels": ["ant"], "original_width": 200, "original_height": 100}
    records = [
        {"image": "/data/upload/1/0a1b2c3d-a.png", "id": 1, "label": [CAR], "kp": [point], "annotation_id": 4},
        {"image": "b.png", "id": 2, "annotator": 1, "annotation_id": 5},
        {"image": "c.png", "id": 3, "annotator": "", "annotation_id": ""},
    ]
    write(tmp_path, {"x.json": records} | dict.fromkeys(("a.png", "b.png", "c.png"), IMAGE))
    expected = {"a.png": [("car", BOX, False), ("ant", [35, 20, 45, 30], False)], "b.png": []}
    assert contents(open_dataset(tmp_path, point_size=10))["train"] == expected


def test_of_two_exports_that_differ_the_one_named_last_counts(tmp_path):
    write(tmp_path, {"a.png": IMAGE, "round-9.json": [task(answer(CAR, CAR))], "round-10.json": [task(answer(CAR))]})
    with pytest.raises(MotesError, match=r"label a\.png differently: pass `labels`"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, labels=["round-9.json", "round-10.json"]).samples[0].annotations.boxes) == 1


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("x.xml", '\n<!DOCTYPE a [<!ENTITY b "car">]><annotations>&b;</annotations>', "line 2: XML entities"),
        ("x.xml", cvat()[:-9], "line 4: not valid XML"),
        ("x.xml", cvat(CVAT_BOX.format("").replace("60", "x")), "line 4: 'x' is not a number"),
        ("x.xml", cvat('<points label="ant" points="9,9"/>'), "pass `point_size`"),
        ("x.xml", '<annotations><track label="car"/></annotations>', "CVAT for video"),
        ("x.json", [task(answer(CAR | {"rectanglelabels": []}))], "task 1: a region has no label"),
        ("x.json", [task(answer(CAR | {"width": -1}))], "task 1: the box has a negative width"),
        ("x.json", [task(answer(CAR), image="a.wav")], "task 1: it names no image"),
        ("x.json", [task()], "skipped or not annotated"),
    ],
)
def test_faults_are_named(tmp_path, file, content, message):
    with pytest.raises(MotesError, match=re.escape(message)):
        open_dataset(write(tmp_path, {"a.png": IMAGE, file: content}))
