from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely

from motes.geometry.detections import Detections
from motes.geometry.oriented import rectangle_to_corners
from motes.report import worst
from tests.evaluation.scenes import box, scene
from tests.made import painted, saved_sample
from tests.report.pages import page_of, pictures, viewer_data, without_pictures

NOTHING = Detections.empty()
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_images_are_ranked_by_errors_and_keep_their_own_pictures(tmp_path):
    boxes = {name: [box(20 * at, 10) for at in range(count)] for name, count in (("c", 2), ("a", 1), ("b", 3))}
    samples = [saved_sample(tmp_path / f"{name}.png", painted((64, 32), x), x) for name, x in boxes.items()]
    document = page_of(samples, [NOTHING] * 3)
    assert [view["name"] for view in viewer_data(document)["views"]] == ["b.png", "c.png", "a.png"]
    assert [(picture[..., 0] > 128).sum() for picture in pictures(document)] == [300, 200, 100]


@pytest.mark.parametrize(("bands", "dtype", "white"), [(1, "uint16", 900), (5, "uint16", 4000), (4, "float32", 0.2)])
def test_a_huge_deep_raster_shows_its_worst_windows(tmp_path, monkeypatch, bands, dtype, white):
    monkeypatch.setattr(worst, "VIEW_SIDE", 256)
    crowd, lone = [box(7000 + 30 * at, 9100) for at in range(4)], box(0, 19990)
    options = {"tiled": True, "sparse_ok": True, "photometric": "minisblack"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 20000, 20000, bands, dtype=dtype, **options) as file:
        for x, y, *_ in [lone, *crowd]:
            file.write(np.full((bands, 10, 10), white, dtype), window=((y, y + 10), (x, x + 10)))
    sample, found = scene([(shape, 0) for shape in [lone, *crowd, box(300, 300)]], [(box(300, 300), 0, 0.9)])
    document = page_of([replace(sample, path=tmp_path / "a.tif", size=(20000, 20000))], [found])
    data = viewer_data(document)
    assert [len(objects) for objects in data["models"][0]["objects"]] == [4, 1]
    for view, objects, picture in zip(data["views"], data["models"][0]["objects"], pictures(document), strict=True):
        expected = painted((256, 256), [np.subtract(row[0], view["window"][:2] * 2) for row in objects])
        assert np.array_equal(picture[..., 1] > 128, expected > 0)


def test_large_objects_are_shown_whole_and_shrunk(tmp_path, monkeypatch):
    monkeypatch.setattr(worst, "VIEW_SIDE", 100)
    document = page_of([saved_sample(tmp_path / "a.png", painted((200, 200), []), box(0, 0, 90, 90))], [NOTHING])
    assert viewer_data(document)["views"][0]["window"] == [0, 0, 200, 200] and pictures(document)[0].shape[0] == 100


def test_only_the_labelled_area_is_shown(tmp_path):
    sample = saved_sample(tmp_path / "a.png", painted((200, 100), [0, 0, 200, 100]), box(110, 10))
    document = page_of([replace(sample, area=shapely.Polygon([(100, 0), (200, 0), (100, 100)]))], [NOTHING])
    assert viewer_data(document)["views"][0]["window"] == [100, 0, 100, 100]
    assert pictures(document)[0][[10, 90], [10, 90], 0].tolist() == [255, 0]


def test_a_damaged_image_shows_its_boxes_alone(tmp_path, caplog):
    sample = saved_sample(tmp_path / "a.png", painted((64, 32), []), box(0, 0))
    sample.path.write_bytes(sample.path.read_bytes()[:50])
    document = page_of([sample], [NOTHING])
    assert not pictures(document) and viewer_data(document)["models"][0]["objects"][0] and "a.png" in caplog.text


def test_without_an_image_the_view_reaches_every_detection():
    sample, found = scene([(box(0, 0), 0)], [(box(90, 40), 0, 0.9)])
    data = viewer_data(page_of([replace(sample, readable=False, size=(10, 10))], [found], thresholds=[0.5] * 3))
    assert data["views"][0]["window"] == [0, 0, 100, 50] and len(data["models"][0]["found"][0]) == 1


def test_the_page_has_a_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(worst, "_PICTURE_BYTES", 10_000)
    monkeypatch.setattr(worst, "_MOST_FAINT", 30)
    noise = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    samples = [saved_sample(tmp_path / f"{at}.png", noise, box(0, 0)) for at in range(9)]
    _, found = scene([], [(box(20, 20), 0, at / 100) for at in range(50)])
    document = page_of(samples, [found] * 9, thresholds=[0.45] * 3)
    model = viewer_data(document)["models"][0]
    assert len(pictures(document)) == 2 and model["steps"][0] == 0.3
    assert [len(view) for view in model["found"]] == [20, 20] and model["tallies"][0]["claimed"][0] == 9 * 20


def test_outlines_are_those_of_the_labels():
    corners = rectangle_to_corners(np.array([50, 50, 40, 10, 0.5]))
    for shape in (corners, box(5, 5)):
        sample, found = scene([(shape, 0)], [(shape, 0, 0.9)])
        model = viewer_data(page_of(without_pictures([sample]), [found], protocol="dota"))["models"][0]
        assert model["objects"][0][0][0] == model["found"][0][0][0] == np.ravel(shape).round(1).tolist()


@pytest.mark.parametrize(("protocol", "regions"), [("dense", 1), ("visdrone", 1), ("uavdt", 1), ("soda-d", 0)])
def test_ignored_regions_are_shown_where_they_have_an_effect(protocol, regions):
    sample, found = scene([(box(0, 0), 0), (box(50, 50, 30, 30), -1)], [(box(55, 55), 0, 0.9)])
    data = viewer_data(page_of(without_pictures([sample]), [found], protocol=protocol))
    assert (len(data["views"][0]["regions"]), len(data["models"][0]["found"][0])) == (regions, 1 - regions)
