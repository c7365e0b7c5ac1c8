"""Damaged label and result files give a result or a clear error, never another exception."""

import json
import os
import random
import re
from contextlib import suppress

import numpy as np
import pytest

from motes.datasets.discovery.loading import open_dataset, read_dataset
from motes.datasets.label_options import LabelOptions
from motes.datasets.problems import Problems
from motes.results.files import read_predictions
from motes.utils.errors import MotesError
from tests.datasets.formats.test_tasks import CAR, CVAT_BOX, answer, cvat, task
from tests.datasets.lab_files import BOXES, POINTS
from tests.datasets.layouts import DIAMOND, DOTA_ROW, IMAGE, YOLO_ROW, coco, voc, write

ROUNDS = int(os.environ.get("MOTES_FUZZ_ROUNDS", "80"))
TOKENS = [
    *(
        "",
        " ",
        "\n",
        "\0",
        ",",
        ";",
        '"',
        "[",
        "]",
        "{",
        "}",
        "<",
        ">",
        "&a;",
        "*a",
        ":",
        "..",
        "/",
        "\\",
        "~x",
        "é",
        "²",
    ),
    *("-1", "0", "1.5", "1e999", "-1e300", "nan", "NaN", "Infinity", "null", "true", "[]", "{}", '""', '"x"', "[[1]]"),
    *("9" * 30, "9" * 5000, "[" * 2000, "x" * 300, '"\\ud800"', '"\\u0000"'),
]
RESULT = {"image_id": 0, "category_id": 2, "bbox": [1, 2, 3, 4], "score": 0.5}
FEATURE = {"geometry": {"type": "Polygon", "coordinates": [[*DIAMOND, DIAMOND[0]]]}, "properties": {"label": "person"}}
CURVED = (
    {"x": 20, "y": 25, "radiusX": 5, "radiusY": 9, "choices": ["car"]},
    {"vertices": [{"x": x, "y": y, "isBezier": True} for x, y in DIAMOND], "closed": True, "taxonomy": [["a", "b"]]},
)
LABELS = {
    "yolo": ("a.txt", YOLO_ROW + "0 0.2 0.1 0.3 0.3 0.2 0.5 0.1 0.3\n"),
    "visdrone": ("a.txt", "20,10,40,30,1,2,0,0\n1,2,3,4,0,0,0,0\n"),
    "dota": ("a.txt", "gsd:1\n" + DOTA_ROW),
    "voc": ("a.xml", voc().replace("\n", "<size><width>200</width><height>100</height></size>", 1)),
    "coco": ("x.json", json.dumps(coco(["a.png"], [{"area": 5, "segmentation": [[1, 2, 3, 4, 5, 6, 7, 9]]}]))),
    "soda-a": ("a.json", '{"annotations": [{"poly": [2, 2, 12, 2, 12, 8, 2, 8], "category_id": 4}]}'),
    "uavdt": ("M1_gt_whole.txt", "1,7,20,10,40,30,1,1,3\n"),
    "csv": ("x.csv", "image,label,x1,y1,x2,y2\na.png,person,20,10,60,40\n"),
    "yaml": ("data.yaml", "path: here\ntrain: [photos]\nnc: 2\nnames: {0: car, 1: person}\n"),
    "list": ("train.txt", "x/a.png\n"),
    "cvat": ("x.xml", cvat(CVAT_BOX.format('rotation="30" '), '<polygon label="car" points="1,1;9,1;5,9"/>')),
    "label-studio": ("x.json", json.dumps([task(answer(CAR | {"rotation": 30}, {"points": DIAMOND}, *CURVED))])),
    "geojson": ("a.geojson", json.dumps({"features": [FEATURE]})),
    **BOXES,
    **POINTS,
}
RESULTS = {
    "list": ("x.json", json.dumps([RESULT])),
    "coco": ("x.json", json.dumps(coco(["a.png"], [RESULT]))),
    "csv": ("x.csv", "image,label,score,x1,y1,x2,y2\na.png,person,0.5,20,10,60,40\n"),
    "yolo": ("a.txt", "1 0.2 0.25 0.2 0.3 0.5\n"),
    "visdrone": ("a.txt", "20,10,40,30,0.5,4,-1,-1\n"),
    "dota": ("Task1_car.txt", "a 0.5 20 10 60 10 60 40 20 40\n"),
    "voc": ("a.xml", voc("<score>0.5</score>")),
}


def damaged(text, tokens=TOKENS):
    rng = random.Random(text)
    for _ in range(ROUNDS):
        pieces = re.findall(r'"[^"]*"|\[[^][]*\]|[\w.]+|.|\n' if rng.random() < 0.5 else r"[\w.]+|.|\n", text)
        for _ in range(rng.choice((1, 1, 2, 4))):
            pieces[rng.randrange(len(pieces))] = rng.choice(tokens if rng.random() < 0.8 else pieces)
        content = "".join(pieces).encode()
        yield (
            content[: rng.randrange(len(content) + 1)] + b"\xff"[: rng.randrange(2)] if rng.random() < 0.1 else content
        )


@pytest.mark.parametrize(("name", "text"), LABELS.values(), ids=LABELS)
def test_labels(tmp_path, name, text):
    labelled = {"photos/a.png": IMAGE, "photos/a.txt": YOLO_ROW}
    write(tmp_path, labelled if name in ("data.yaml", "train.txt") else {"a.png": IMAGE})
    # A data.yaml may name any folder, and this test must stay in its own.
    tokens = [token for token in TOKENS if name != "data.yaml" or token not in ("..", "/", "\\", "~x")]
    size = 4 if (name, text) in POINTS.values() else None
    assert sum(len(x.annotations.boxes) for x in open_dataset(write(tmp_path, {name: text}), point_size=size).samples)
    for content in damaged(text, tokens):
        with suppress(MotesError):
            dataset = read_dataset(
                write(tmp_path, {name: content}), Problems(strict=False), LabelOptions(point_size=size)
            )
            for labels in (sample.annotations for sample in dataset.samples):
                assert np.isfinite(labels.boxes).all()
                assert (labels.boxes[:, 2:] >= labels.boxes[:, :2]).all()
                assert (labels.labels < len(dataset.classes)).all()


@pytest.mark.parametrize(("name", "text"), RESULTS.values(), ids=RESULTS)
def test_results(tmp_path, name, text):
    dataset = open_dataset(write(tmp_path / "set", {"a.png": IMAGE, "labels.json": coco(["a.png"])}))
    assert len(read_predictions(write(tmp_path, {name: text}) / name, dataset, "train")[0]) == 1
    for content in damaged(text):
        with suppress(MotesError):
            [found] = read_predictions(write(tmp_path, {name: content}) / name, dataset, "train")
            assert np.isfinite(found.boxes).all()
            assert (found.labels < len(dataset.classes)).all()
