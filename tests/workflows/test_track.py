import csv
import io

import numpy as np
import pytest
from PIL import Image

from motes.data.video import read_frames
from motes.workflows import track as workflow
from tests.data.pictures import save_video
from tests.made import painted, stand_in

pytest.importorskip("av")
pytest.importorskip("norfair")

LEFTS = range(10, 630, 10)
FRAMES = [np.dstack([painted((640, 64), (left, 30, left + 6, 36))] * 3) for left in LEFTS]


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    found = stand_in(jitter=0.5, largest=8)
    monkeypatch.setattr(workflow, "load", lambda *_: found)
    return found


def save_frames(folder, count):
    folder.mkdir(parents=True)
    for number, frame in enumerate(FRAMES[:count], 1):
        Image.fromarray(frame).save(folder / f"{number}.png")
    return folder


def test_a_small_fast_object_keeps_its_identity_across_seams(cli, tmp_path, detector):
    video = save_video(tmp_path / "a.mp4", FRAMES)
    outcome = cli("track", video, "--tile", 128, "--out", tmp_path / "a.txt", "--draw", tmp_path / "drawn")
    assert outcome.code == 0 and len(detector.runner.shapes) > len(FRAMES)
    rows = np.loadtxt(tmp_path / "a.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[frame, 1] for frame in range(1, len(FRAMES) + 1)]
    assert np.abs(rows[:, 2] - LEFTS).max() < 1
    assert sum(1 for _ in read_frames(tmp_path / "drawn/a.mp4")) == len(FRAMES)


def test_an_unreadable_frame_is_named_and_leaves_a_gap(cli, tmp_path):
    folder = save_frames(tmp_path / "frames", 11)
    (folder / "9.png").write_bytes(b"")
    outcome = cli("track", folder)
    rows = [(row["image"], row["frame"], row["track"]) for row in csv.DictReader(io.StringIO(outcome.out))]
    assert outcome.code == 1 and "9.png: the file is empty" in outcome.err
    assert rows == [(f"{number}.png", str(number), "1") for number in (*range(1, 9), 10, 11)]


def test_several_sequences_go_to_csv_but_not_to_mot_text(cli, tmp_path):
    for name in "ab":
        save_frames(tmp_path / "all" / name, 2)
    assert "several sequences" in cli("track", tmp_path / "all", "--out", tmp_path / "a.txt").err
    assert "2 tracks in 4 frames" in cli("track", tmp_path / "all", "--out", tmp_path / "a.csv").err
    assert len((tmp_path / "a.csv").read_text().splitlines()) == 5


def test_earlier_results_are_safe(cli, tmp_path):
    (tmp_path / "a.mp4").write_text("not a video")
    (tmp_path / "a.txt").write_text("old")
    for options, message in {(): "already exists", ("--overwrite",): "a.mp4: "}.items():
        outcome = cli("track", tmp_path / "a.mp4", "--out", tmp_path / "a.txt", *options)
        assert outcome.code == 1 and message in outcome.err
    assert (tmp_path / "a.txt").read_text() == "old"
    assert "holds the input" in cli("track", tmp_path / "a.mp4", "--draw", tmp_path, "--overwrite").err
    assert "(MOT)" in cli("track", tmp_path / "a.mp4", "--out", tmp_path / "a.json").err
