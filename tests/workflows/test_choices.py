"""--classes and --gsd, on both commands that take them."""

import json

import numpy as np
import pytest
from PIL import Image

from motes.inference import detector as detectors
from motes.results.resume import Journal
from tests.made import painted, plain_card, stand_in


@pytest.fixture(autouse=True)
def detector(monkeypatch, tmp_path):
    """Calls everything a car, and knows images of 0.1 m a pixel."""
    found = stand_in(classes=("car", "van", "bus"), resolution=0.1)
    found.path = tmp_path / "model"
    found.path.touch()
    monkeypatch.setattr(detectors, "load", lambda *_, **__: found)
    return found


@pytest.fixture
def frames(tmp_path):
    (tmp_path / "frames").mkdir()
    for number, left in enumerate((20, 34)):
        Image.fromarray(painted((64, 64), (left, 30, left + 6, 36))).save(tmp_path / f"frames/{number}.png")
    return tmp_path / "frames"


def test_counts_have_only_the_chosen_columns(cli, frames, tmp_path):
    cli("predict", frames, "--classes", "bus, car", "--counts", tmp_path / "n.csv")
    assert (tmp_path / "n.csv").read_text() == "image,car,bus\n0.png,1,0\n1.png,1,0\n"
    rows = cli("track", frames, "--classes", "bus", "--classes", "car", "--line", "30,0,30,64").out.splitlines()
    assert rows[::2] == ["source,line,direction,start_s,end_s,total,car,bus", "frames,1,right,,,1,1,0"]


@pytest.mark.parametrize("command", ["predict", "track"])
def test_other_classes_are_dropped_and_an_unknown_one_lists_those_that_exist(cli, frames, command):
    assert [len(cli(command, frames, "--classes", name).out.splitlines()) for name in ("car", "van")] == [3, 1]
    code, out, err = cli(command, frames, "--classes", "car,lorry")
    assert (code, out) == (1, "") and "lorry" in err and "car, van, bus" in err


@pytest.mark.parametrize("command", ["predict", "track"])
def test_a_stated_resolution_rescales_plain_images(cli, frames, detector, command):
    assert cli(command, frames, "--gsd", 0.2).code == 0
    assert np.unique(detector.backend.shapes).tolist() == [128]


@pytest.mark.parametrize(("change", "redone"), [([], 0), (["--classes", "van"], 2), (["--gsd", 0.2], 2)])
def test_a_run_resumes_only_with_the_same_choices(cli, frames, detector, tmp_path, monkeypatch, change, redone):
    monkeypatch.setattr(Journal, "discard", Journal.close)
    for options in [], change:
        detector.backend.shapes.clear()
        assert cli("predict", frames, "--out", tmp_path / "a.csv", "--overwrite", *options).code == 0
    assert len(detector.backend.shapes) == redone


@pytest.mark.parametrize(
    ("typed", "header"),
    [
        (["Cell, dead"], '"cell, dead"'),
        (["bus,cell,dead"], '"cell, dead",bus'),
        (["cell, dead, old", "cell"], 'cell,"cell, dead, old"'),
        (["cell, bus"], "cell,bus"),
    ],
)
def test_a_name_may_hold_commas(cli, frames, detector, tmp_path, typed, header):
    detector.card = plain_card(classes=("cell, dead", "cell", "cell, dead, old", "bus", "cell, bus"))
    assert cli("predict", frames, *(f"--classes={text}" for text in typed), "--counts", tmp_path / "n.csv").code == 0
    assert (tmp_path / "n.csv").read_text().splitlines()[0] == f"image,{header}"


def test_labels_are_chosen_by_a_name_with_a_comma(cli, frames):
    rows = ["image,label,x1,y1,x2,y2", '0.png,"cell, dead",1,1,9,9', "0.png,cell,1,1,9,9", "1.png,bus,1,1,9,9"]
    (frames / "labels.csv").write_text("\n".join(rows))
    summary = json.loads(cli("check", frames, "--classes", "cell, dead,bus", "--json").out)
    assert summary["classes"] == {"bus": 1, "cell, dead": 1}


def test_a_class_never_repeats_the_name_of_a_column(cli, frames, detector, tmp_path):
    detector.card = plain_card(classes=("image", "class_image", "total"))
    cli("predict", frames, "--counts", tmp_path / "n.csv")
    assert (tmp_path / "n.csv").read_text().startswith("image,class_class_image,class_image,total\n0.png,1,0,0\n")
    header = cli("track", frames, "--line", "30,0,30,64").out.splitlines()[0]
    assert header == "source,line,direction,start_s,end_s,total,image,class_image,class_total"
