import csv
import io
import json

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from shapely import box

from motes.counting.zones import Zones
from motes.inference import detector as detectors
from tests.datasets.maps import NORTH, STEP, UTM, WEST, on_earth, place, save_zones
from tests.io.pictures import save_raster
from tests.made import painted, stand_in

# Four plots, one of which has a corner in the middle of its neighbour's side.
PLOTS = {
    "A": box(20, 20, 100, 180),
    "B": box(100, 20, 180, 100),
    "C": box(100, 100, 180, 180),
    "D": box(180, 20, 198, 60),
}
INSIDE = [(40, 40), (60, 140), (80, 80), (140, 60), (120, 160), (160, 160), (6, 6)]


@pytest.fixture(autouse=True)
def detector(monkeypatch):
    found = stand_in(classes=("tree", "stump"))
    monkeypatch.setattr(detectors, "load", lambda *_, **__: found)
    return found


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def raster(name, centres, window=(0, 0, 200, 200), blank=(0, 0, 0, 0), half=4):
    """Part of a scene of 200 by 200 pixels. `blank` holds no data."""
    pixels = painted((200, 200), [(x - half, y - half, x + half, y + half) for x, y in centres]).clip(min=30)
    pixels[blank[1] : blank[3], blank[0] : blank[2]] = 0
    left, top, right, bottom = window
    return save_raster(name, pixels[top:bottom, left:right, None], crs=UTM, transform=place(left, top), nodata=0)


def table(outcome):
    assert outcome.code == 0, outcome.err
    return list(csv.DictReader(io.StringIO(outcome.out)))


def column(rows, name="total"):
    return {row["zone"]: float(row[name]) if row[name] else None for row in rows}


@pytest.mark.parametrize(
    ("name", "crs"), [("z.gpkg", UTM), ("z.geojson", "EPSG:4326"), ("z.shp", "EPSG:3857"), ("z.gpkg", "EPSG:3035")]
)
def test_counts_areas_and_densities_are_true_in_any_system(cli, name, crs):
    on_boundaries = [(100, 40), (100, 100), (140, 100), (100, 150), (180, 40)]
    rows = table(cli("predict", raster("a.tif", INSIDE + on_boundaries), "--zones", save_zones(name, PLOTS, crs=crs)))
    assert list(rows[0])[:6] == ["zone", "area_ha", "coverage", "total", "tree", "stump"]
    assert column(rows) == column(rows, "tree") == {"A": 3, "B": 2, "C": 5, "D": 1}
    for row, shape in zip(rows, on_earth(list(PLOTS.values()), "EPSG:4326"), strict=True):
        hectares = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(shape)[0]) / 1e4
        assert float(row["area_ha"]) == pytest.approx(hectares, rel=1e-5)
        assert float(row["tree_per_ha"]) == pytest.approx(int(row["tree"]) / hectares, rel=1e-5)
        assert (float(row["coverage"]), row["stump"], float(row["stump_per_ha"])) == (1, "0", 0)


def test_nested_zones_holes_parts_and_crossed_outlines(cli):
    zones = {
        "field": box(20, 20, 180, 180),
        "=plot": PLOTS["A"],
        "ring": box(20, 20, 100, 100) - box(70, 70, 90, 90),
        "parts": shapely.MultiPolygon([box(30, 30, 50, 50), box(150, 150, 170, 170)]),
        "stacked": shapely.MultiPolygon([box(30, 30, 50, 50), box(35, 35, 90, 90)]),
        "bow": shapely.Polygon([(100, 140), (180, 180), (180, 140), (100, 180)]),
        "empty": box(20, 100, 40, 120),
    }
    rows = table(cli("predict", raster("a.tif", INSIDE), "--zones", save_zones("z.gpkg", zones)))
    assert column(rows) == {"field": 6, "'=plot": 3, "ring": 1, "parts": 2, "stacked": 2, "bow": 2, "empty": 0}
    assert column(rows, "area_ha")["ring"] == pytest.approx((80**2 - 20**2) * STEP**2 / 0.9996**2 / 1e4, rel=1e-5)


@pytest.mark.parametrize("overlap", [0, 2, 20])
@pytest.mark.parametrize("crs", [UTM, "EPSG:4326"])
def test_tiles_count_as_the_whole_raster_does(cli, tmp_path, overlap, crs):
    seams = [(100 + overlap + shift, 25 + 12 * row) for row, shift in enumerate((-4, -3, 0, 3, 4))]
    centres = [*INSIDE[:4], *seams, (100, 100), (30, 99), (40, 102), (100 - overlap, 170), (170, 100 + overlap)]
    (tmp_path / "tiles").mkdir()
    spans = (0, 100 + overlap), (100 - overlap, 200)
    for left, right in spans:
        for top, bottom in spans:
            raster(f"tiles/{left}-{top}.tif", centres, (left, top, right, bottom))
    zones = save_zones("z.gpkg", PLOTS | {"all": box(0, 0, 200, 200)}, crs)
    whole, tiled = (
        table(cli("predict", raster("a.tif", centres), "--zones", zones)),
        cli("predict", "tiles", "--zones", zones),
    )
    assert column(table(tiled)) == column(whole) and column(whole)["all"] == len(centres)
    assert set(column(table(tiled), "coverage").values()) == {1}
    assert ("overlap" in tiled.err) == bool(overlap)


def test_two_dates_are_kept_apart_by_file_or_by_folder(cli, tmp_path):
    zones = save_zones("z.gpkg", {"all": box(0, 0, 200, 200)})
    outcome = cli("predict", raster("may.tif", INSIDE), raster("june.tif", INSIDE[:2]), "--zones", zones)
    assert [(row["survey"], row["total"]) for row in table(outcome)] == [("may.tif", "7"), ("june.tif", "2")]
    assert "may.tif and june.tif show the same place" in outcome.err
    for month, centres in ("may", INSIDE), ("june", INSIDE[:4]):
        (tmp_path / "dates" / month).mkdir(parents=True)
        for start in 0, 100:
            window = (start, 0, start + 100, 200) if month == "may" else (0, start, 200, start + 100)
            raster(f"dates/{month}/{month}-{start}.tif", centres, window)
    rows = table(cli("predict", "dates/june", "dates/may", "--zones", zones))
    assert [(row["survey"], row["total"], row["coverage"]) for row in rows] == [
        ("dates/june", "4", "1.0"),
        ("dates/may", "7", "1.0"),
    ]


def test_density_is_of_the_ground_that_was_seen(cli):
    source = raster("a.tif", INSIDE, (0, 0, 160, 200), blank=(0, 100, 100, 200))
    outcome = cli("predict", source, "--zones", save_zones("z.geojson", PLOTS, crs="EPSG:4326"))
    rows = table(outcome)
    assert column(rows, "coverage") == {"A": 0.5, "B": 0.75, "C": 0.75, "D": 0}
    assert column(rows) == {"A": 2, "B": 1, "C": 2, "D": None}
    assert column(rows, "total_per_ha")["A"] == pytest.approx(2 / (column(rows, "area_ha")["A"] / 2), rel=1e-4)
    assert column(rows, "total_per_ha")["D"] is None
    assert "3 of 4 zones are only partly" in outcome.err and "on no raster, such as D" in outcome.err


def test_a_raster_fills_the_gaps_of_another(cli):
    west, east = raster("w.tif", INSIDE, blank=(110, 0, 200, 200)), raster("e.tif", INSIDE, blank=(0, 0, 110, 200))
    rows = table(cli("predict", west, east, "--zones", save_zones("z.gpkg", PLOTS)))
    assert column(rows) == {"A": 3, "B": 1, "C": 2, "D": 0} and set(column(rows, "coverage").values()) == {1}


def test_tiles_with_no_data_or_no_objects_do_no_harm(cli):
    tiles = raster("blank.tif", [], blank=(0, 0, 200, 200)), raster("bare.tif", [], (0, 0, 100, 200))
    zones = save_zones("z.gpkg", PLOTS, crs="EPSG:4326")
    assert column(table(cli("predict", *tiles, "--zones", zones))) == {"A": 0, "B": None, "C": None, "D": None}
    assert set(column(table(cli("predict", tiles[0], "--zones", zones))).values()) == {None}


def test_rasters_in_two_systems_join(cli):
    east, north = pyproj.Transformer.from_crs(UTM, "EPSG:3857", always_xy=True).transform(WEST + 50, NORTH)
    mercator = rasterio.Affine(1, 0, east, 0, -1, north)
    save_raster("e.tif", painted((110, 200), (36, 56, 44, 64))[..., None], crs="EPSG:3857", transform=mercator)
    rows = table(
        cli("predict", raster("w.tif", INSIDE, (0, 0, 100, 200)), "e.tif", "--zones", save_zones("z.gpkg", PLOTS))
    )
    assert column(rows) == {"A": 3, "B": 1, "C": 0, "D": 0} and min(column(rows, "coverage").values()) > 0.999


def test_counts_go_to_their_file_beside_the_detections_and_a_photo_is_named(cli, tmp_path):
    Image.new("L", (64, 64)).save("photo.png")
    options = (
        "--zones",
        save_zones("z.gpkg", PLOTS),
        "--zone-field",
        "species",
        "--counts",
        "n.csv",
        "--out",
        "found.csv",
    )
    code, out, err = cli("predict", raster("a.tif", INSIDE), "photo.png", *options)
    assert (code, out) == (1, "") and "photo.png has no georeference" in err
    rows = list(csv.DictReader(io.StringIO((tmp_path / "n.csv").read_text())))
    assert [(row["zone"], row["total"]) for row in rows] == [("oak", count) for count in "3120"]
    assert len((tmp_path / "found.csv").read_text().splitlines()) == 1 + len(INSIDE)


def test_zones_with_no_system_or_fields_are_in_the_rasters_system_and_numbered(cli, tmp_path):
    shapes = [shape.__geo_interface__ for shape in on_earth(list(PLOTS.values()), UTM)]
    (tmp_path / "z.json").write_text(json.dumps({"features": [{"geometry": shape} for shape in [None, *shapes]]}))
    assert column(table(cli("predict", raster("a.tif", INSIDE), "--zones", "z.json"))) == {
        "2": 3,
        "3": 1,
        "4": 2,
        "5": 0,
    }


def test_one_layer_of_several_is_chosen_by_name(cli):
    save_zones("z.gpkg", PLOTS, layer="plots")
    save_zones("z.gpkg", {"farm": box(20, 20, 180, 180)}, layer="fields")
    arguments = "predict", raster("a.tif", INSIDE), "--zones", "z.gpkg"
    assert "--zone-layer with one of plots, fields" in cli(*arguments).err
    assert column(table(cli(*arguments, "--zone-layer", "fields", "--zone-field", "Parcel_No"))) == {"farm": 6}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--zones", "plot.gpkg"], "no such file; its folder has far.gpkg, mixed.gpkg, points.gpkg, text.gpkg, z.gpkg"),
        (["--zones", "a.tif"], "zones are read from .gpkg, .shp, .geojson"),
        (["--zones", "text.gpkg"], "not a valid .gpkg file"),
        (["--zones", "points.gpkg"], "holds no polygons"),
        (["--zones", "mixed.gpkg"], "feature 5 is a Point"),
        (["--zones", "far.gpkg"], "no zone of far.gpkg lies on a raster"),
        (["--zones", "z.gpkg", "--zone-field", "plot"], "choose from: species, Parcel_No"),
        (["--zones", "z.gpkg", "--zone-layer", "plots"], "choose from: z"),
        (["--zones", "z.gpkg", "--out", "z.gpkg", "--overwrite"], "is an input"),
        (["--zone-field", "species"], "need --zones"),
    ],
)
def test_mistakes_are_named_before_the_model_runs(cli, tmp_path, detector, options, message):
    save_zones("z.gpkg", PLOTS)
    save_zones("far.gpkg", {"A": box(900, 0, 990, 90)})
    save_zones("points.gpkg", {"A": shapely.Point(5, 5)})
    save_zones("mixed.gpkg", PLOTS | {"E": shapely.Point(5, 5)})
    (tmp_path / "text.gpkg").write_text("plots")
    code, _, err = cli("predict", raster("a.tif", INSIDE), *options, "--counts", "n.csv")
    assert (code, err.count("error:"), detector.backend.shapes) == (1, 1, []) and message in err
    assert not (tmp_path / "n.csv").exists()


@given(st.integers(0, 1000))
def test_each_point_counts_in_the_cell_of_its_nearest_seed(seed):
    random = np.random.default_rng(seed)
    seeds, points, labels = random.random((12, 2)), random.random((300, 2)), random.integers(3, size=300)
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds), extend_to=box(0, 0, 1, 1)))
    cells = np.array([next(cell for cell in cells if cell.contains(point)) for point in shapely.points(seeds)])
    expected = np.zeros((12, 3), int)
    np.add.at(expected, (np.linalg.norm(points[:, None] - seeds, axis=2).argmin(axis=1), labels), 1)
    assert (Zones([""] * 12, cells, UTM).count(points, labels, 3) == expected).all()
