import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyogrio.raw
import pyproj
import pytest
import shapely

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.formats import geo
from motes.datasets.formats.geo import write_geojson, write_geopackage
from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.results.files import read_predictions
from motes.utils.errors import MotesError
from tests.io.pictures import affine, noise, save_raster

BOX = Detections(np.array([[10, 20, 50, 30]], np.float32), np.array([0.9], np.float32), np.array([1]), ("car", "树"))
WRITERS = [("a.geojson", write_geojson), ("a.gpkg", write_geopackage)]


@pytest.fixture
def placed(tmp_path):
    def place(crs="EPSG:32633", origin=(400_000, 5_500_000), pixel=(0.1, -0.1), turn=0, found=BOX):
        transform = affine(origin, turn, pixel)
        with open_image(save_raster(tmp_path / "a.tif", noise(), crs=crs, transform=transform)) as picture:
            return Prediction("поле.tif", (64, 48), found, georeference=picture.georeference)

    return place


def features(tmp_path, *predictions):
    write_geojson(iter(predictions), tmp_path / "a.geojson")
    return json.loads((tmp_path / "a.geojson").read_text(encoding="utf-8"))["features"]


def test_a_pixel_of_a_rotated_utm_raster_lands_on_its_longitude_and_latitude(tmp_path, placed):
    (feature,) = features(tmp_path, placed(turn=30))
    cos, sin = math.cos(math.radians(30)), math.sin(math.radians(30))
    east, north = 400_000 + 1 * cos + 2 * sin, 5_500_000 + 1 * sin - 2 * cos
    expected = pyproj.Transformer.from_crs(32633, 4326, always_xy=True).transform(east, north)
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx(expected, abs=1e-8, rel=0)
    sizes = {name: pytest.approx(size, rel=1e-3) for name, size in {"length_m": 4, "width_m": 1, "area_m2": 4}.items()}
    assert feature["properties"] == {"image": "поле.tif", "label": "树", "score": 0.9, **sizes}


@pytest.mark.parametrize(("name", "writer"), WRITERS)
def test_uncertainty_is_a_field_that_is_read_back(tmp_path, placed, monkeypatch, name, writer):
    monkeypatch.setattr(geo, "_BATCH", 1)
    found = replace(BOX, uncertainty=np.float32([0.25]))
    writer((replace(placed(found=x), name="a.tif") for x in (found[:0], found)), tmp_path / name)
    sample = Sample(tmp_path / "a.tif", "a.tif", (64, 48), None)
    dataset = Dataset(tmp_path, "coco", BOX.classes, (0, 1), {"val": [sample]})
    assert read_predictions(tmp_path / name, dataset, "val")[0].uncertainty.tolist() == [0.25]


def test_the_origin_of_a_utm_zone_is_on_the_equator_at_its_central_meridian(tmp_path, placed):
    (feature,) = features(tmp_path, placed(origin=(500_000 - 2, -1), turn=90))
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([15, 0], abs=1e-9)


def test_sizes_are_on_the_ground_and_follow_an_oriented_box(tmp_path, placed):
    corners = np.array([[[20, 0], [44, 32], [36, 38], [12, 6]]], np.float32)
    (feature,) = features(tmp_path, placed("EPSG:3857", (0, 8_399_738), (1, -1), found=replace(BOX, corners=corners)))
    polygon = shapely.geometry.shape(feature["geometry"])
    area, perimeter = pyproj.Geod(ellps="WGS84").geometry_area_perimeter(polygon)
    sizes = feature["properties"]
    assert (sizes["area_m2"], 2 * (sizes["length_m"] + sizes["width_m"])) == pytest.approx((area, perimeter), rel=1e-4)
    assert (sizes["length_m"], sizes["width_m"]) == pytest.approx((20, 5), rel=5e-3)


@pytest.mark.parametrize("pixel", [(0.1, -0.1), (0.1, 0.1), (-0.1, -0.1)])
def test_rings_are_closed_and_anticlockwise(tmp_path, placed, pixel):
    (ring,) = features(tmp_path, placed(pixel=pixel))[0]["geometry"]["coordinates"]
    assert len(ring) == 5 and ring[0] == ring[-1] and shapely.LinearRing(ring).is_ccw


@pytest.mark.parametrize("crs", [32660, 4326])
def test_a_box_on_the_antimeridian_is_cut(tmp_path, placed, crs):
    east, north = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(180, 10)
    pixel = 1e-5 if crs == 4326 else 1
    (feature,) = features(tmp_path, placed(f"EPSG:{crs}", (east - 30 * pixel, north), (pixel, -pixel)))
    shape = shapely.geometry.shape(feature["geometry"])
    assert [round(part.centroid.x) for part in shape.geoms] == [180, -180]
    assert shape.bounds[::2] == (-180, 180) and all(part.exterior.is_ccw for part in shape.geoms)
    area = sum(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(part)[0] for part in shape.geoms)
    assert area == pytest.approx(feature["properties"]["area_m2"], rel=1e-3)


def test_longitudes_past_180_wrap(tmp_path, placed):
    (feature,) = features(tmp_path, placed("EPSG:4326", (200, 10), (1e-5, -1e-5)))
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([-159.9999, 9.9998], abs=1e-9)


def test_a_geopackage_is_in_the_first_rasters_system(tmp_path, placed, monkeypatch):
    monkeypatch.setattr(geo, "_BATCH", 3)
    nothing = placed(found=Detections.empty(BOX.classes))
    write_geopackage([nothing, placed(), placed("EPSG:32634"), nothing, placed()], tmp_path / "a.gpkg")
    meta, _, shapes, columns = pyogrio.raw.read(tmp_path / "a.gpkg")
    first, second, third = shapely.from_wkb(shapes)
    assert meta["crs"] == "EPSG:32633" and columns[1].tolist() == ["树"] * 3
    assert first.bounds == third.bounds == pytest.approx((400_001, 5_499_997, 400_005, 5_499_998), abs=1e-6, rel=0)
    expected = pyproj.Transformer.from_crs(32634, 32633).transform(400_001, 5_499_998)
    assert second.exterior.coords[0] == pytest.approx(expected, abs=1e-3, rel=0)
    with closing(sqlite3.connect(tmp_path / "a.gpkg")) as database:
        assert database.execute("SELECT count(*) FROM rtree_detections_geom").fetchone() == (3,)


def test_a_raster_that_the_first_system_cannot_hold_is_refused(tmp_path, placed):
    with pytest.raises(MotesError, match=r"поле\.tif.*of its own"):
        write_geopackage([placed(), placed("EPSG:4326", (104, 0.5), (1e-5, -1e-5))], tmp_path / "a.gpkg")


@pytest.mark.parametrize(("name", "write"), WRITERS)
@pytest.mark.parametrize("rasters", [0, 1])
def test_an_empty_map_is_valid(tmp_path, placed, name, write, rasters):
    write([placed(found=Detections.empty())] * rasters, tmp_path / name)
    assert pyogrio.read_info(tmp_path / name)["features"] == 0


@pytest.mark.parametrize(("name", "write"), WRITERS)
def test_a_photo_is_refused_by_name_and_the_old_map_stays(tmp_path, placed, name, write):
    (tmp_path / name).write_text("old")
    with pytest.raises(MotesError, match=r"photo\.jpg has no georeference"):
        write([placed(), Prediction("photo.jpg", (9, 9), BOX)], tmp_path / name)
    assert (tmp_path / name).read_text() == "old"
