"""Commands on a rendered survey flight."""

import json

import numpy as np
import pytest
import shapely

import motes
from motes.results.files import write_predictions
from tests.flights.rendering import TO_DEGREES, fly, small_scene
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
