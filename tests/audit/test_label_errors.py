import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from motes.audit.label_errors import doubtful_labels
from motes.datasets.dataset import Annotations, Sample
from motes.drawing.sheet import CELL, Crop, save_sheet
from motes.geometry.detections import Detections
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.inference import detector
from motes.io.prediction import Prediction
from motes.io.sources import Source
from motes.results.resume import Journal
from tests.datasets.layouts import write
from tests.made import BlobFinder, painted, plain_card, saved_sample, stand_in


class Unsure(BlobFinder):
    """The more so, the farther right a box is."""

    info = replace(BlobFinder.info, uncertain=True)

    def __call__(self, images, threshold):
        found = super().__call__(images, threshold)
        return found._replace(uncertainty=torch.div(found.rectangles[:, 0], 200))


@pytest.fixture
def labelled(tmp_path, monkeypatch):
    """Labels that are right, shifted by half, on nothing, twice too tall, ignored, and of a class the model lacks."""
    saved_sample(tmp_path / "set/a.png", painted((200, 100), [[x, 20, x + 10, 30] for x in (10, 50, 130)]), [])
    rows = [
        "10,20,10,10,1,4",
        "55,20,10,10,1,4",
        "90,20,10,10,1,4",
        "130,20,10,20,1,4",
        "0,60,9,9,0,0",
        "50,60,9,9,1,9",
    ]
    unsure = detector.Detector(Unsure(), plain_card(classes=("car",)), "unsure")
    monkeypatch.setattr(detector, "load", lambda name, *_: unsure if name == "unsure" else stand_in(classes=("car",)))
    return write(tmp_path / "set", {"a.txt": "".join(f"{row},0,0\n" for row in rows)})


def test_labels_are_ranked_by_doubt_or_by_uncertainty(cli, labelled):
    ranked = json.loads(cli("check", labelled, "--model", "m", "--json").out)["doubtful_labels"]
    assert [(x["line"], x["doubt"]) for x in ranked] == [(3, 1), (2, 0.6667), (4, 0.5), (1, 0)]
    assert (ranked[0]["found"], ranked[1]["box"], ranked[1]["found"]["box"]) == (
        None,
        [55, 20, 65, 30],
        [50, 20, 60, 30],
    )
    outcome = cli("check", labelled, "--model", "unsure", "--rank", "uncertainty", "--json")
    ranked = json.loads(outcome.out)["doubtful_labels"]
    assert [x["found"] and x["found"]["uncertainty"] for x in ranked] == [0.675, 0.275, 0.075, None]
    assert "most doubtful labels: 4 of 4" in cli("check", labelled, "--model", "unsure").out


def test_the_sheet_is_written_but_never_over_a_file_unasked(cli, labelled, tmp_path):
    sheet = write(tmp_path, {"sheet.png": "mine"}) / "sheet.png"
    for arguments, message in [
        (("--model", "m", "--sheet", sheet, "--overwrite"), "was not written by Motes"),
        (("--model", "m", "--sheet", tmp_path / "a.gif"), "kind of drawing"),
        (("--model", "m", "--rank", "dobt"), "did you mean 'doubt'"),
        (("--sheet", sheet), "need a --model"),
        (("--model", "m", "--rank", "uncertainty"), "gives no uncertainty"),
    ]:
        outcome = cli("check", labelled, *arguments)
        assert (outcome.code, outcome.out, message in outcome.err) == (1, "", True)
    assert sheet.read_text() == "mine"
    sheet.unlink()
    command = "check", labelled, "--model", "m", "--sheet", sheet
    assert [cli(*command, *flags).code for flags in ([], [], ["--overwrite"])] == [0, 1, 0]
    # Three of the four crops show a white object.
    white = (np.asarray(Image.open(sheet))[40 : CELL + 20] == 255).all(2).any(0)
    assert sorted(set(np.flatnonzero(white) // (CELL + 6))) == [1, 2, 3]


@pytest.mark.parametrize("box", [(0, 0, 1, 1), (-9, -9, 900, 900), (1e7, 5, 2e7, 5), (290, 1, 300, 3)])
def test_any_box_can_be_drawn_on_a_thin_deep_image(tmp_path, box):
    path = saved_sample(tmp_path / "a.png", np.arange(900, dtype=np.uint16).reshape(3, 300), []).path
    crop = Crop(
        str(path), {(0, 255, 0): np.array(box, float)[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)}, ["\n" + "w" * 999]
    )
    save_sheet([crop] * 9, {}, tmp_path / "sheet.jpg")
    assert 2 * CELL < Image.open(tmp_path / "sheet.jpg").height < 3 * CELL


@given(st.integers(0, 999), st.integers(0, 12), st.booleans())
def test_doubt_is_one_less_the_best_iou(seed, count, oriented):
    rectangles = np.random.default_rng(seed).uniform((0, 0, 1, 1, 0), (40, 40, 20, 20, 3 * oriented), (6 + count, 5))
    corners = rectangle_to_corners(rectangles)
    ours, theirs = ((enclosing(x), np.zeros(len(x), int), x if oriented else None) for x in (corners[:6], corners[6:]))
    sample = Sample("a.png", "a.png", (40, 40), Annotations(*ours[:2], np.zeros(6, bool), ours[2]))
    found = Detections(theirs[0], np.ones(count), theirs[1], ("car",), theirs[2])
    shapes = shapely.polygons(corners)
    for label, entry in zip(shapes[:6], doubtful_labels(sample, "train", found, ["car"], [0]), strict=True):
        iou = shapely.area(shapely.intersection(label, shapes[6:])) / shapely.area(shapely.union(label, shapes[6:]))
        assert entry.doubt == pytest.approx(1 - iou.max(initial=0), abs=1e-4)
        assert (entry.found and entry.found.box) == (theirs[0][iou.argmax()].round(2).tolist() if iou.any() else None)


def test_uncertainty_survives_the_journal(labelled, tmp_path):
    path = labelled / "a.png"
    found, journal = detector.load("unsure").predict(path), Journal(tmp_path / "a.csv", "")
    list(journal.note([Prediction("a.png", (200, 100), found, path)]))
    recalled = journal.recall(Source("a.png", path, path), found.classes).detections
    journal.close()
    np.testing.assert_allclose(recalled.uncertainty, (found.boxes[:, 0] + 5) / 200)
