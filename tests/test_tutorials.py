"""The tutorials' own commands, on made data whose answers are known."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

import motes
from motes.datasets.synthetic import CLASSES, make_scene
from motes.io.video import read_frames
from motes.survey import SampleFolder
from motes.workflows import predict, track
from tests.datasets.maps import UTM, place, save_zones
from tests.flights.rendering import fly, small_scene
from tests.io.pictures import save_raster, save_video
from tests.made import SMALL, painted, stand_in

PAGES = Path(__file__).parents[1] / "docs/tutorials"
SETTINGS = [f"--set={key}={','.join(map(str, np.ravel(value)))}" for key, value in (SMALL | {"lr": 0.01}).items()]


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Run a page's commands, with a small network and so many epochs in place of its minutes.

    Before an estimate, the patches are checked against `truth`: each image's objects as class, x and y.
    """
    monkeypatch.chdir(tmp_path)

    def run(page, epochs=None, most=3, truth=None):
        commands = "".join(re.findall(r"```sh\n(.*?)```", (PAGES / page).read_text(), re.S)).splitlines()
        assert 1 <= len(commands) <= most
        for command in commands:
            program, *arguments = shlex.split(
                re.sub(r"--minutes \d+", shlex.join([f"--epochs={epochs}", *SETTINGS]), command)
            )
            if arguments[0] == "estimate":
                check_patches(SampleFolder.open(arguments[1]), truth)
            outcome = cli(*arguments, *["--device", "cpu"] * (arguments[0] not in ("export", "estimate")))
            assert (program, outcome.code) == ("motes", 0), outcome.err

    return run


def check_patches(sample, truth):
    for index, patch in enumerate(sample.patches):
        x1, y1, x2, y2 = patch.box
        inside = [name for name, x, y in truth[patch.image] if x1 <= x < x2 and y1 <= y < y2]
        sample.fill(index, [inside.count(name) for name in sample.classes])


def rows_of(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_orthomosaic(follow):
    pixels, boxes, labels = make_scene(1, (1152, 1152))
    Path("survey").mkdir()
    save_raster("survey/ortho.tif", pixels, crs=UTM, transform=place())
    trees = boxes[labels == CLASSES.index("bush")]
    save_zones("survey/trees.gpkg", {str(tree): shapely.box(*tree) for tree in trees[trees[:, 2] <= 768]})
    save_zones("labelled.gpkg", {"done": shapely.box(0, 0, 768, 1152)})
    plots = {name: shapely.box(left, 0, left + 384, 1152) for name, left in (("A", 0), ("B", 384), ("C", 768))}
    save_zones("plots.gpkg", plots, "EPSG:4326")
    centres = (trees[:, :2] + trees[:, 2:]) / 2
    follow("orthomosaic.md", epochs=10, most=4, truth={"ortho.tif": [("oak", *centre) for centre in centres]})
    estimate = motes.estimate("check")
    assert list(estimate.zones) == ["A", "B", "C"] and estimate.total.low <= len(trees) <= estimate.total.high
    rows = rows_of("plots.csv")
    assert [(row["zone"], float(row["coverage"])) for row in rows] == [("A", 1), ("B", 1), ("C", 1)]
    assert [int(row["oak"]) for row in rows] == pytest.approx(np.bincount((trees[:, 0] // 384).astype(int)), rel=0.1)
    assert pyogrio.read_info("found.gpkg")["features"] == sum(int(row["total"]) for row in rows)


def slide(path, seed, cells):
    """Pale live and dark dead cells of 12 px. Returns each one's class and centre."""
    random = np.random.default_rng(seed)
    pixels, (y, x) = random.normal((170, 140, 170), 6, (192, 192, 3)), np.mgrid[:192, :192] + 0.5
    places = np.column_stack(np.divmod(random.permutation(64)[:cells], 8)) * 24 + random.integers(8, 17, (cells, 2))
    found = [(random.choice(["live", "dead"]), *centre) for centre in places.tolist()]
    for name, left, top in found:
        pixels[np.hypot(x - left, y - top) < 6] = (240, 235, 200) if name == "live" else (40, 40, 130)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return found


def test_slides(follow):
    names = [f"slide-{number:02}.png" for number in range(10)]
    clicks = [(name, *cell) for seed, name in enumerate(names) for cell in slide(Path("labelled", name), seed, 24)]
    header = re.search(r"```csv\n(.*)", (PAGES / "slides.md").read_text())[1]
    Path("labelled/cells.csv").write_text("\n".join([header, *(",".join(map(str, click)) for click in clicks)]))
    slides = {f"{cells}.png": slide(Path(f"slides/{cells}.png"), 100 + cells, cells) for cells in (0, 12, 40)}
    truth = [[name for name, _, _ in cells] for cells in slides.values()]
    follow("slides.md", epochs=20, most=4, truth=slides)
    assert motes.estimate("check").total.low <= 52 <= motes.estimate("check").total.high
    rows = rows_of("counts.csv")
    assert rows[0] == {"image": "0.png", "dead": "0", "live": "0"} and len(list(Path("drawn").glob("*.png"))) == 3
    for name in "dead", "live":
        assert [int(row[name]) for row in rows] == pytest.approx([cells.count(name) for cells in truth], abs=2)


def test_export(follow):
    Path("pests/labels").mkdir(parents=True)
    Path("pests/classes.txt").write_text("moth\nfly\n")
    for seed in range(10):
        cells = slide(Path(f"pests/images/trap-{seed:03}.jpg"), seed, 24)
        rows = (f"{int(name == 'dead')} {x / 192} {y / 192} {12 / 192} {12 / 192}" for name, x, y in cells)
        Path(f"pests/labels/trap-{seed:03}.txt").write_text("\n".join(rows))
    truth = [name for name, _, _ in slide(Path("traps/new.jpg"), 100, 40)]
    follow("export.md", epochs=10, most=5)
    [row] = rows_of("counts.csv")
    assert [int(row["moth"]), int(row["fly"])] == pytest.approx([truth.count("live"), truth.count("dead")], abs=2)
    assert (
        len(rows_of("found.csv")) == int(row["moth"]) + int(row["fly"]) and "trap-0" in Path("pests.html").read_text()
    )


def test_traffic(follow, monkeypatch):
    """The bundled weights know real vehicles, so the stand-in takes their place. A frame lasts a second."""
    pytest.importorskip("av")
    monkeypatch.setattr(track, "as_detector", lambda *_: stand_in(classes=("car", "pedestrian", "van", "truck", "bus")))
    lanes = {100: (0, range(270, 400, 10)), 160: (30, [*range(280, 320, 8), *[320] * 40, *range(326, 380, 6)])}
    lanes[220] = 20, range(370, 250, -10)
    frames = []
    for frame in range(90):
        cars = [(xs[frame - start], y) for y, (start, xs) in lanes.items() if 0 <= frame - start < len(xs)]
        frames.append(np.dstack([painted((640, 360), [(x - 8, y - 4, x + 8, y + 4) for x, y in cars])] * 3))
    save_video("road.mp4", frames, rate=1)
    follow("traffic.md")
    assert Path("traffic.csv").read_text().splitlines() == [
        "source,line,direction,start_s,end_s,total,car,van,truck,bus",
        "road.mp4,1,left,0.0,60.0,1,1,0,0,0",
        "road.mp4,1,right,0.0,60.0,1,1,0,0,0",
        "road.mp4,1,left,60.0,90.0,0,0,0,0,0",
        "road.mp4,1,right,60.0,90.0,1,1,0,0,0",
    ]
    assert sum(1 for _ in read_frames("drawn/road.mp4")) == 90


def test_flight(follow, monkeypatch):
    monkeypatch.setattr(predict, "as_detector", lambda *_, **__: stand_in(classes=("car", "van", "truck", "bus")))
    rendered = fly(Path("flight"), *small_scene())
    plot = shapely.to_wkb([shapely.multipoints(rendered.degrees).buffer(0.001)])
    pyogrio.raw.write("plots.gpkg", plot, [], [], crs="EPSG:4326", geometry_type="Polygon")
    follow("flight.md")
    cars = pyogrio.read_info("cars.gpkg", layer="detections")["features"]
    assert cars == int(rows_of("plots.csv")[0]["car"]) == pytest.approx(rendered.count, rel=0.03)
