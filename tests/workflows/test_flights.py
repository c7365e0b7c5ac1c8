"""Commands on a rendered survey flight."""

import csv
import io
import json
import shutil

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

import motes
from motes.results.files import write_predictions
from motes.workflows import predict as workflow
from tests.flights.rendering import TO_DEGREES, fly, small_scene
from tests.io.pictures import save_video
from tests.made import stand_in
from tests.survey.sites import read_rows, write_rows

SCENE, BOXES = small_scene()


@pytest.fixture(scope="module")
def rendered(tmp_path_factory):
    return fly(tmp_path_factory.mktemp("site") / "photos", SCENE, BOXES, gps=0.5)


@pytest.fixture(scope="module")
def photos(rendered):
    return rendered.predictions[0].path.parent


@pytest.fixture(scope="module")
def zones(rendered, photos):
    """Two plots that reach past the flight and meet in a gap between objects, and the true count of each."""
    easts = np.sort(BOXES[:, 0] + BOXES[:, 2])[10:-10] / 20
    border = easts[np.diff(easts).argmax() :][:2].mean()
    plots = {"west": shapely.box(-30, -30, border, 100), "east": shapely.box(border, -30, 110, 100)}
    plots = {name: shapely.transform(plot, TO_DEGREES.transform, interleaved=False) for name, plot in plots.items()}
    features = [{"properties": {"name": name}, "geometry": plot.__geo_interface__} for name, plot in plots.items()]
    (file := photos.with_name("plots.geojson")).write_text(json.dumps({"features": features}))
    seen = rendered.degrees[np.unique(np.hstack(rendered.truth))]
    return file, {name: int(shapely.contains_xy(plot, seen).sum()) for name, plot in plots.items()}


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    monkeypatch.setattr(workflow, "as_detector", lambda *_, **__: stand_in())


def test_maps_and_zones_hold_each_object_once(cli, rendered, photos, zones, tmp_path):
    outcome = cli("predict", photos, "--zones", zones[0], "--out", tmp_path / "a.gpkg", "--draw", tmp_path / "drawn")
    rows = {row["zone"]: row for row in csv.DictReader(io.StringIO(outcome.out))}
    assert {name: int(row["total"]) for name, row in rows.items()} == pytest.approx(zones[1], abs=2), outcome.err
    table = pyogrio.read_dataframe(tmp_path / "a.gpkg", layer="detections")
    assert f"{len(table)} distinct objects from {table.sightings.sum()} sightings in 12 photos" in outcome.err
    assert sum(int(row["sightings"]) for row in rows.values()) == table.sightings.sum() > 2 * len(table)
    seen = sum(float(row["area_ha"]) * float(row["coverage"]) for row in rows.values())
    assert seen == pytest.approx(SCENE[..., 0].size * 1e-6, rel=0.1) and len(list(tmp_path.glob("drawn/*.jpg"))) == 12


def test_boxes_gain_an_object_id_and_other_photos_are_named(cli, photos, tmp_path):
    for name in "0000.jpg", "0001.jpg":
        shutil.copy(photos / name, tmp_path)
    Image.fromarray(SCENE).save(tmp_path / "plain.jpg")
    outcome = cli("predict", tmp_path)
    rows = list(csv.DictReader(io.StringIO(outcome.out)))
    first, second, plain = (
        {x["object_id"] for x in rows if x["image"] == y} for y in ("0000.jpg", "0001.jpg", "plain.jpg")
    )
    assert len(first & second) > 10 and plain == {""} and outcome.code == 0
    assert "plain.jpg cannot be placed" in outcome.err and f"{len(first | second)} distinct objects" in outcome.err
    assert "object_id" not in cli("predict", tmp_path, "--no-merge").out
    outcome = cli("predict", tmp_path, "--out", tmp_path / "a.geojson")
    assert outcome.code == 1 and len(json.loads((tmp_path / "a.geojson").read_text())["features"]) == len(
        first | second
    )


def test_a_video_beside_a_flight_keeps_the_columns_apart(cli, photos, tmp_path):
    video = save_video(tmp_path / "a.mp4", [SCENE[:700, :780]])
    rows = list(csv.DictReader(io.StringIO(cli("predict", photos / "0000.jpg", photos / "0001.jpg", video).out)))
    assert {(row["image"][-3:], bool(row["object_id"]), row["frame"]) for row in rows} == {
        ("jpg", True, ""),
        ("mp4", False, "1"),
    }


def test_an_option_gives_the_height_that_the_tags_lack(cli, tmp_path):
    rendered = fly(tmp_path / "photos", SCENE[:470, :480], BOXES, xmp=lambda *_: 'Camera:Yaw="0" Camera:Pitch="0">')
    assert "counted in each" in cli("predict", tmp_path / "photos").err
    arguments = "predict", tmp_path / "photos", "--out", tmp_path / "a.gpkg"
    outcome = cli(*arguments)
    assert outcome.code == 1 and "give --height or --ground-elevation" in outcome.err
    assert cli(*arguments, "--ground-elevation", 100).code == 0
    assert pyogrio.read_info(tmp_path / "a.gpkg", layer="detections")["features"] == pytest.approx(
        rendered.count, abs=2
    )


@pytest.mark.parametrize("zoned", [False, True])
def test_the_patches_of_a_sample_cover_the_ground_once(zones, tmp_path, zoned):
    corners = np.random.default_rng(0).uniform(0, SCENE.shape[1::-1], (4000, 2))
    rendered = fly(tmp_path / "photos", SCENE, np.hstack([corners, corners + 1]), gps=0.5)
    write_predictions(rendered.predictions, tmp_path / "found.csv", "csv", ["thing"], [0])
    options = {"predictions": tmp_path / "found.csv", "patch_size": 240, "patches": 200}
    folder = motes.sample(tmp_path / "photos", tmp_path / "sample", zones=zones[0] if zoned else None, **options)
    centres = {photo.name: photo.detections.centres for photo in rendered.predictions}
    header, *rows = read_rows(folder.table_path)
    for row in rows:
        x1, y1, x2, y2 = map(int, row[1:5])
        row[header.index("thing")] = ((centres[row[0]] >= (x1, y1)) & (centres[row[0]] < (x2, y2))).all(axis=1).sum()
    write_rows(folder.table_path, [header, *rows])
    result = motes.estimate(tmp_path / "sample")
    assert result.total.estimate == pytest.approx(rendered.count, rel=0.03)
    assert result.hectares == pytest.approx(SCENE[..., 0].size * 1e-6, rel=0.1)
