import json

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio.warp import transform

from motes.datasets.discovery.loading import open_dataset
from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.results.files import read_predictions, write_predictions
from motes.utils.errors import MotesError
from tests.datasets.layouts import BOX, DIAMOND, contents, write

UTM = "EPSG:32617"
WEST, NORTH, STEP = 404_000, 3_285_000, 0.1


@pytest.fixture
def root(tmp_path):
    """Two rasters of 200 by 100 pixels, side by side."""
    for name, left in (("west.tif", 0), ("east.tif", 200)):
        place = rasterio.Affine(STEP, 0, WEST + left * STEP, 0, -STEP, NORTH)
        with rasterio.open(tmp_path / name, "w", "GTiff", 200, 100, 3, UTM, place, "uint8") as raster:
            raster.write(np.ones((3, 100, 200), np.uint8))
    return tmp_path


def save(path, shapes, crs=UTM, column="Species", value="oak"):
    """`shapes` are in the pixels of the western raster."""

    def to_map(points):
        return np.column_stack(transform(UTM, crs, WEST + points[:, 0] * STEP, NORTH - points[:, 1] * STEP))

    names = [np.array([value] * len(shapes), object if isinstance(value, str) else float)]
    shapes = shapely.to_wkb(shapely.transform(shapes, to_map))
    pyogrio.raw.write(path, shapes, names, [column], crs=crs, geometry_type="Unknown")


@pytest.mark.parametrize("crs", [UTM, "EPSG:4326", "EPSG:3857"])
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_features_land_on_their_pixels(root, suffix, crs):
    save(root / f"trees.{suffix}", [shapely.box(*BOX), shapely.box(190, 0, 230, 20)], crs)
    dataset = open_dataset(root)
    assert not dataset.oriented
    assert contents(dataset)["train"] == {
        "west.tif": [("oak", BOX, False), ("oak", [190, 0, 200, 20], True)],
        "east.tif": [("oak", [0, 0, 30, 20], False)],
    }


def test_turned_quadrilaterals_are_oriented_and_crowns_are_not(root):
    save(root / "a.gpkg", [shapely.Polygon(DIAMOND)])
    np.testing.assert_allclose(open_dataset(root).samples[0].annotations.corners, [DIAMOND], atol=1e-6)
    save(root / "a.gpkg", [shapely.Polygon(DIAMOND), shapely.Point(50, 50).buffer(10)], column="id_2")
    dataset = open_dataset(root / "a.gpkg")
    assert not dataset.oriented
    assert contents(dataset)["train"]["west.tif"][1] == ("object", [40, 40, 60, 60], False)


def test_the_same_layer_in_two_formats_counts_once_and_results_do_not(root):
    for suffix in ("shp", "geojson"):
        save(root / f"trees.{suffix}", [shapely.box(*BOX)])
    save(root / "found.gpkg", [shapely.box(0, 0, 9, 9)], column="confidence", value=0.5)
    assert contents(open_dataset(root))["train"] == {"west.tif": [("oak", BOX, False)]}


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (shapely.Point(5, 5), "pass `point_size`"),
        (shapely.LineString(DIAMOND), "feature 1 is a LineString"),
        (shapely.box(900, 0, 910, 9), "on no raster"),
    ],
)
def test_features_that_make_no_box_say_why(root, shape, message):
    save(root / "trees.gpkg", [shape])
    with pytest.raises(MotesError, match=message):
        open_dataset(root)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_a_file_that_points_at_another_is_not_followed(root, suffix):
    save(root / "other.fgb", [shapely.box(*BOX)])
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{root}/other.fgb</SrcDataSource></OGRVRTLayer>'
    with pytest.raises(MotesError, match=f"trees.{suffix}"):
        open_dataset(write(root, {f"trees.{suffix}": f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"}))


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_maps_of_detections_read_back(root, tmp_path_factory, suffix):
    save(root / "trees.gpkg", [shapely.box(*BOX)])
    out = tmp_path_factory.mktemp("out") / f"found.{suffix}"
    found = Detections(np.array([BOX], np.float32), np.array([0.5]), np.array([0]), ("oak",))
    with open_image(root / "west.tif") as picture:
        prediction = Prediction("west.tif", (200, 100), found, georeference=picture.georeference)
    write_predictions([prediction], out, suffix, ["oak"], [0])
    [back] = read_predictions(out, open_dataset(root), "train")
    np.testing.assert_allclose(back.boxes, [BOX], atol=0.01)
    assert (back.names.tolist(), back.scores.tolist()) == (["oak"], [0.5])


def feature(name="oak", box=BOX):
    """In UTM coordinates, with the class in `label`."""
    outline = shapely.transform(shapely.box(*box), lambda points: points * (STEP, -STEP) + (WEST, NORTH))
    return {"type": "Feature", "properties": {"label": name}, "geometry": json.loads(shapely.to_geojson(outline))}


@pytest.mark.parametrize(
    "content",
    [
        feature(),
        [feature()],
        *(
            {"type": "FeatureCollection", "crs": crs, "features": [feature()]}
            for crs in (
                {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG:6.6:32617"}},
                {"type": "name", "properties": {"name": "+proj=utm +zone=17 +datum=WGS84"}},
                {"type": "EPSG", "properties": {"code": 32617}},
            )
        ),
    ],
)
def test_any_geojson_is_read_whatever_its_suffix(root, content):
    assert contents(open_dataset(write(root, {"trees.json": content})))["train"] == {"west.tif": [("oak", BOX, False)]}


def test_a_geopackage_is_read_whatever_its_suffix(root):
    save(root / "trees.gpkg", [shapely.box(*BOX)], "EPSG:3857")
    (root / "trees.gpkg").rename(root / "trees.sqlite")
    assert contents(open_dataset(root))["train"] == {"west.tif": [("oak", BOX, False)]}


def test_a_coordinate_system_behind_a_link_is_refused(root):
    crs = {"type": "link", "properties": {"href": "trees.crs", "type": "ogcwkt"}}
    with pytest.raises(MotesError, match="coordinate system is a link"):
        open_dataset(write(root, {"trees.geojson": {"type": "FeatureCollection", "crs": crs, "features": [feature()]}}))


def test_a_layer_for_each_class_is_merged_but_not_the_stands_around_them(root):
    write(root, {"oaks.geojson": feature(), "elms.geojson": feature("elm", [100, 10, 120, 30])})
    assert sorted(contents(open_dataset(root))["train"]["west.tif"]) == [
        ("elm", [100, 10, 120, 30], False),
        ("oak", BOX, False),
    ]
    with pytest.raises(MotesError, match="several sets of labels"):
        open_dataset(write(root, {"stands.geojson": feature("A", [0, 0, 90, 90])}))
