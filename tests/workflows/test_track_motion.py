"""`motes track` with a moving camera, between zones, and on a live stream."""

import csv
import io
import os
import signal
import time
from contextlib import nullcontext

import numpy as np
import pytest

import motes
from motes.io.video import read_frames
from motes.results import tally
from motes.workflows import track as workflow
from tests.flights.rendering import texture
from tests.io.broadcast import broadcast, transport_stream
from tests.io.pictures import save_video
from tests.made import painted, stand_in
from tests.tracking.filming import film, sweep

SIZE, SCENE = (320, 240), texture((800, 700))
# The first frame shows the scene from (240, 230), so this line is at x = 400 in the scene.
LINE = "--line", "160,40,160,200"
PARKED = [(x, y, x + 10, y + 8) for x in (340, 375, 395, 420, 455) for y in (280, 410)]


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    monkeypatch.setattr(workflow, "as_detector", lambda *_: stand_in())


def street(step):
    """Parked cars, three that drive right at 3 pixels a frame, and one that drives left."""
    driving = [(start + 3 * step, y) for start, y in ((370, 310), (330, 335), (290, 360))] + [(490 - 3 * step, 385)]
    return [*PARKED, *((x, y, x + 10, y + 8) for x, y in driving)]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    frames = [film(SCENE, street(step), view, SIZE)[0] for step, view in enumerate(sweep(50, (800, 700), SIZE, 0.7))]
    return save_video(tmp_path_factory.mktemp("swept") / "a.mp4", frames, rate=10)


def table(text, *columns):
    return [tuple(row[name] for name in columns) for row in csv.DictReader(io.StringIO(text))]


def test_lines_stay_on_the_ground_and_speeds_are_over_it(cli, swept, tmp_path):
    outcome = cli("track", swept, *LINE, "--gsd", 0.5, "--out", tmp_path / "a.csv", "--draw", tmp_path / "drawn")
    assert table(outcome.out, "direction", "total") == [("left", "1"), ("right", "3")], outcome.err
    assert [float(speed) for (speed,) in table(outcome.out, "mean_speed_kmh")] == pytest.approx([54, 54], rel=0.05)
    speeds = np.array([float(speed) for (speed,) in table((tmp_path / "a.csv").read_text(), "speed_kmh") if speed])
    assert len(speeds) > 400 and np.percentile(np.minimum(speeds, abs(speeds - 54)), 95) < 4
    view = sweep(50, (800, 700), SIZE, 0.7)[12] @ (400, 300, 1)
    x, y = (view[:2] / view[2]).astype(int)
    assert abs(x - 160) > 30 and list(read_frames(tmp_path / "drawn/a.mp4"))[12][y, x - 2 : x + 3].max() > 200


def test_without_stabilising_the_parked_cars_would_count(cli, swept):
    assert sum(int(total) for (total,) in table(cli("track", swept, *LINE, "--no-stabilize").out, "total")) > 8


def test_movements_between_zones(cli, swept, tmp_path):
    zones = "--zone", "west=40,70,150,170", "--zone", "east=170,70,280,70,280,170,170,170"
    outcome = cli("track", swept, *zones, *LINE, "--counts", tmp_path / "n.csv")
    assert table(outcome.out, "from", "to", "thing") == [("west", "east", "3"), ("east", "west", "1")], outcome.err


def test_nothing_is_counted_in_another_scene(cli, tmp_path):
    view, other = sweep(1, (800, 700), SIZE)[0], texture((800, 700), seed=1)
    frames = [film(other if 20 <= step < 30 else SCENE, street(step), view, SIZE)[0] for step in range(50)]
    outcome = cli("track", save_video(tmp_path / "a.mp4", frames, rate=10), *LINE, "--bin", 1)
    assert [total for (total,) in table(outcome.out, "total")[1::2]] == ["1", "0", "", "1", "0"]
    assert "lost or cut at 2.0 s" in outcome.err and "back at 3.0 s" in outcome.err


def test_progress_moves_through_a_video(swept, monkeypatch):
    fractions = []
    monkeypatch.setattr(tally, "progress_bar", lambda _: nullcontext(lambda done, *_: fractions.append(done)))
    motes.track(swept, lines=[(160, 40, 160, 200)], stabilize=False)
    assert fractions == pytest.approx(np.arange(1, 51) / 50)


def test_frames_from_python(swept):
    frames = motes.track_frames(stand_in(), swept)
    first, second = next(frames), next(frames)
    frames.close()
    assert (second.frame, second.start, second.pixels.shape) == (2, pytest.approx(0.1), (240, 320, 3))
    assert sorted(first.detections.tracks) == sorted(second.detections.tracks) == list(range(1, 15))


def test_a_live_stream_is_written_as_it_comes_and_ctrl_c_completes_it(cli, tmp_path):
    frames = [np.dstack([painted((192, 64), (4 * step, 30, 4 * step + 6, 36))] * 3) for step in range(45)]
    pieces, counts, tracks, early = transport_stream(frames, rate=10), tmp_path / "n.csv", tmp_path / "a.csv", []

    def rows(path):
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_frame(number):
        deadline = time.monotonic() + 30
        while len(rows(tracks)) <= number and time.monotonic() < deadline:
            time.sleep(0.02)

    def look_early():  # The first bin is due at 3 s, and the second at 4 s.
        wait_for_frame(35)
        early.extend(rows(counts))

    def interrupt():
        wait_for_frame(40)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.getsignal(signal.SIGINT)
    paced = *pieces[:18], lambda: wait_for_frame(15), *pieces[18:32], lambda: wait_for_frame(29), *pieces[32:38]
    with broadcast([*paced, look_early, *pieces[38:], interrupt]) as (host, requests):
        options = "--line", "20,0,20,64", "--bin", 1, "--counts", counts, "--out", tracks, "--draw", tmp_path / "drawn"
        outcome = cli("track", f"http://me:secret@{host}/live?key=secret", *options)
    assert outcome.code == 0 and len(requests) == 1, outcome.err
    assert early[1:] == [f"http://{host},1,left,0.0,1.0,0,0", f"http://{host},1,right,0.0,1.0,1,1"]
    assert len(rows(counts)) >= 1 + 2 * 4 and {row[-1] for row in rows(tracks)[1:]} == {"1"}
    assert sum(1 for _ in read_frames(tmp_path / "drawn/live.mp4")) == len(rows(tracks)) - 1
    assert "secret" not in "".join([outcome.out, outcome.err, *rows(counts), *rows(tracks)])
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_stream_that_never_opens_replaces_nothing(cli, tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with broadcast() as (host, _):
        for command in "track", "predict":
            outcome = cli(command, f"http://me:secret@{host}/", "--out", tmp_path / "a.csv", "--overwrite")
            assert outcome.code == 1 and host in outcome.err and "secret" not in outcome.err
    assert (tmp_path / "a.csv").read_text() == "old"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--zone", "a=0,0,9,9"], "two or more"),
        (["--zone", "a=0,0,9,9", "--zone", "a=9,9,20,20"], "two zones are called a"),
        (["--zone", "0,0,9,9", "--zone", "b=0,0,9,9,9,0,0,9"], "zone b needs three or more corners"),
        (["--zone", "0,0,9,9", "--zone", "0,0,9,9,5"], "zone 2 needs"),
        (["--zone", "0,0,9,9", "--zone", "b=left"], "NAME=X,Y"),
        (["--zone", "0,0,9,9", "--zone", "b=900,0,999,9"], "zone b lies outside"),
        (["--zone", "0,0,9,9", "--zone", "9,9,20,20", *LINE], "only one table"),
        (["--movements", "a.csv"], "add --zone"),
    ],
)
def test_a_mistake_in_zones_gets_one_error(cli, swept, options, message):
    code, out, err = cli("track", swept, *options)
    assert (code, out, err.count("error:")) == (1, "", 1) and message in err
