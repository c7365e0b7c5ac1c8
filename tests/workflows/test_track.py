import csv
import io

import numpy as np
import pytest
from PIL import Image

from motes.io.video import read_frames
from motes.workflows import track as workflow
from tests.io.pictures import save_timed_video, save_video
from tests.made import painted, stand_in

pytest.importorskip("av")

LEFTS = range(10, 630, 10)
FRAMES = [np.dstack([painted((640, 64), (left, 30, left + 6, 36))] * 3) for left in LEFTS]


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    found = stand_in(jitter=0.5, largest=8)
    monkeypatch.setattr(workflow, "as_detector", lambda *_: found)
    return found


def save_frames(folder, count):
    folder.mkdir(parents=True)
    for number, frame in enumerate(FRAMES[:count], 1):
        Image.fromarray(frame).save(folder / f"{number}.png")
    return folder


def test_a_small_fast_object_keeps_its_identity_across_seams(cli, tmp_path, detector):
    video = save_video(tmp_path / "a.mp4", FRAMES)
    outcome = cli("track", video, "--tile", 128, "--out", tmp_path / "a.txt", "--draw", tmp_path / "drawn")
    assert outcome.code == 0 and len(detector.backend.shapes) > len(FRAMES)
    rows = np.loadtxt(tmp_path / "a.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[frame, 1] for frame in range(1, len(FRAMES) + 1)]
    assert np.abs(rows[:, 2] - 1 - LEFTS).max() < 1  # MOT counts pixels from 1.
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


def traffic():
    """Forty frames. At x = 100, three objects go right in frames 5, 19 and 3, and one of them comes back in 24."""
    lanes = {
        10: [60 + 8 * step for step in range(15)],
        40: [*range(60, 100, 8), *[100, 101, 99] * 5, *range(104, 200, 5)],
        70: [*range(80, 130, 6), *[128] * 11, *range(124, 40, -5)],
        100: [*range(70, 100, 6), *[100, 102] * 5, *range(96, 40, -6)],
        140: [60 + 8 * step for step in range(15)],
    }
    for frame in range(40):
        boxes = [(xs[frame] - 3, y - 3, xs[frame] + 3, y + 3) for y, xs in lanes.items() if frame < len(xs)]
        yield np.dstack([painted((224, 160), boxes)] * 3)


def counted(outcome, *columns):
    assert outcome.code == 0, outcome.err
    return [tuple(row[name] for name in columns) for row in csv.DictReader(io.StringIO(outcome.out))]


def test_crossings_are_exact_by_line_direction_and_time(cli, tmp_path):
    video = save_video(tmp_path / "a.mp4", list(traffic()), rate=10)
    lines = "--line", "100,0,100,120", "--line", "0,155,224,155"
    outcome = cli("track", video, *lines, "--bin", 1.5, "--draw", tmp_path / "drawn")
    rows = counted(outcome, "source", "line", "direction", "start_s", "end_s", "thing")
    assert len(rows) == 3 * 2 * 2 and rows[-1] == ("a.mp4", "2", "down", "3.0", "4.0", "0")
    assert [row[1:] for row in rows if row[-1] != "0"] == [
        ("1", "right", "0.0", "1.5", "2"),
        ("1", "left", "1.5", "3.0", "1"),
        ("1", "right", "1.5", "3.0", "1"),
    ]
    drawn = next(read_frames(tmp_path / "drawn/a.mp4"))
    assert drawn[30:120, 99:102].max(axis=(1, 2)).min() > 150 > drawn[125:135, 100].max()


def test_bins_follow_a_videos_own_times_unless_fps_is_given(cli, tmp_path):
    video = save_timed_video(tmp_path / "a.mkv", FRAMES[:8], [0, 100, 200, 2200, 2300, 2400, 2500, 2600])
    arguments = "track", video, "--line", "58,0,58,64", "--bin", 1
    assert [row for row in counted(cli(*arguments), "start_s", "total") if row[1] != "0"] == [("2.0", "1")]
    assert [row for row in counted(cli(*arguments, "--fps", 1), "start_s", "total") if row[1] != "0"] == [("4.0", "1")]


def test_each_folder_of_frames_is_counted_on_its_own(cli, tmp_path):
    for name, count in ("a", 6), ("b", 2):
        save_frames(tmp_path / "all" / name, count)
    arguments = "track", tmp_path / "all", "--line", "38,0,38,64"
    assert counted(cli(*arguments), "source", "end_s", "total")[1::2] == [("a", "", "1"), ("b", "", "0")]
    assert cli(*arguments, "--fps", 2, "--counts", tmp_path / "n.csv", "--out", tmp_path / "a.csv")[:2] == (0, "")
    assert (tmp_path / "n.csv").read_text().splitlines()[2] == "a,1,right,0.0,3.0,1,1"
    assert "already exists" in cli(*arguments, "--counts", tmp_path / "n.csv").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "add --line"),
        (["--line", "1,2,3"], "X1,Y1,X2,Y2"),
        (["--line", "0,0.5,1,0.5"], "in pixels"),
        (["--line", "0,nan,100,5"], "in pixels"),
        (["--line", "0,400,640,400"], "lies outside 1.png, which is 640 x 64"),
        (["--line", "9,0,9,64", "--bin", 60], "needs --fps"),
        (["--line", "9,0,9,64", "--bin", 0, "--fps", 5], "--bin must be"),
        (["--line", "9,0,9,64", "--fps", 0], "--fps must be"),
    ],
)
def test_a_mistake_in_counting_gets_one_error(cli, tmp_path, options, message):
    code, _, err = cli("track", save_frames(tmp_path / "frames", 2), "--counts", tmp_path / "n.csv", *options)
    assert (code, err.count("error:"), (tmp_path / "n.csv").exists()) == (1, 1, False) and message in err
