"""Stacks, extra bands, overlapping rasters and skipped files, from the input to the written result."""

import csv
import json
from itertools import product

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image

import motes
from motes.utils.errors import MotesError
from tests.made import painted, stand_in


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_each_image_of_a_stack_is_counted_and_drawn(tmp_path):
    boxes = [[], [(10, 10, 20, 20)], [(10, 10, 20, 20), (40, 30, 50, 40)]]
    stack = np.stack([painted((64, 48), each) for each in boxes])
    tifffile.imwrite(path := tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TYX"})
    motes.predict(path, stand_in(), counts=tmp_path / "n.csv", draw=tmp_path / "drawn")
    assert [(row["frame"], row["thing"]) for row in rows(tmp_path / "n.csv")] == [("1", "0"), ("2", "1"), ("3", "2")]
    drawings = ("a.tif.jpg", "a.tif-2.jpg", "a.tif-3.jpg")
    assert [Image.open(tmp_path / "drawn" / name).getpixel((45, 35))[0] > 200 for name in drawings] == [0, 0, 1]
    with pytest.raises(MotesError, match="more than one image"):
        stand_in().predict(path)


def test_a_slides_pixel_size_sets_the_scale(tmp_path):
    pixels = painted((256, 256), [(10, 10, 20, 20)])
    tifffile.imwrite(path := tmp_path / "a.ome.tif", pixels, metadata={"PhysicalSizeX": 0.25})
    (detector := stand_in(resolution=0.5e-6)).predict(path)
    assert detector.backend.shapes == [(128, 128)]


@pytest.mark.parametrize(("bands", "status"), [(1, "left out"), (3, "left out"), (4, "assumed")])
def test_near_infrared_tagged_as_alpha_reaches_a_model_that_takes_it(tmp_path, bands, status):
    infrared = np.random.default_rng(0).integers(0, 200, (48, 64), np.uint8)
    pixels = np.dstack([painted((64, 48), [(10, 10, 20, 20)])] * 3 + [infrared])
    Image.fromarray(pixels).save(path := tmp_path / "a.tif")
    results = motes.predict(path, stand_in(bands=bands))
    assert results[0].detections.boxes.tolist() == [[10, 10, 20, 20]]
    assert [(entry.status, entry.part) for entry in results.ledger.entries] == [(status, "band")]


def test_skipped_files_are_named_and_own_drawings_match_no_pattern(tmp_path, caplog):
    Image.new("L", (32, 32)).save(tmp_path / "a.png")
    (tmp_path / "b.CR2").touch()
    results = motes.predict(tmp_path, stand_in(), draw=tmp_path / "drawn")
    assert results.ledger.used == {str(tmp_path / "a.png")}
    assert "left out 1 file: camera raw files are not read" in caplog.text
    for pattern, found in (("**/*.png", "a.png"), ("drawn/*.png", "drawn/a.png")):
        assert [result.path for result in motes.predict(tmp_path / pattern, stand_in())] == [tmp_path / found]


@pytest.mark.parametrize("starts", [(0, 100), (0, 50, 100), (100, 0, 60)])
def test_a_map_of_tiles_holds_each_object_once_and_whole(tmp_path, starts):
    boxes = [(x, y, x + 12, y + 8) for x in range(3, 185, 23) for y in range(5, 190, 18)]
    scene = painted((200, 200), boxes)
    for number, (left, top) in enumerate(product(starts, repeat=2)):
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500000 + left, 0, -1, 5000000 - top)}
        with rasterio.open(tmp_path / f"{number}.tif", "w", "GTiff", 100, 100, 1, dtype="uint8", **place) as file:
            file.write(scene[top : top + 100, left : left + 100], 1)
    motes.predict(tmp_path, stand_in(), out=(out := tmp_path / "map.geojson"))
    features = json.loads(out.read_text())["features"]
    assert [x["properties"]["area_m2"] for x in features] == pytest.approx([96] * len(boxes), rel=0.01)
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert shapely.STRtree(shapes).query(shapes).shape[1] == len(boxes)
