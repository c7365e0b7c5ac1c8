import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from pyproj import Transformer

import motes
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.area import in_blocks, restrict, within_labelled_area
from motes.datasets.discovery.splitting import with_validation
from motes.io.area import open_within
from motes.training.data.patches import cut_patches
from tests.made import painted, plain_card, saved_sample, stand_in, write_raster

BOXES = [(x, y, x + 10, y + 10) for x in range(10, 390, 30) for y in range(10, 290, 30)]
PIXELS = painted((400, 300), BOXES)


@pytest.fixture
def sample(tmp_path):
    return saved_sample(tmp_path / "a.png", PIXELS, BOXES)


def alone(sample, split="train"):
    return Dataset(sample.path.parent, "made", ("thing",), (0,), {split: [sample]})


def test_outside_its_area_a_picture_holds_no_data(sample):
    triangle = shapely.Polygon([(0, 0), (400, 0), (0, 300)])
    values, valid = open_within(sample.path, triangle).read(size=(200, 150))
    y, x = np.mgrid[:150, :200] * 2 + 1.0
    np.testing.assert_array_equal(valid, shapely.contains_xy(triangle, x, y))
    np.testing.assert_array_equal(values[..., 0], PIXELS[::2, ::2] * valid)


def test_objects_outside_go_and_those_that_are_mostly_cut_are_ignored(sample):
    labels = restrict(sample, shapely.box(0, 0, 45, 48)).annotations
    assert labels.boxes[:, :2].tolist() == [[10, 10], [10, 40], [40, 10], [40, 40]]
    assert labels.ignored.tolist() == [False, False, True, True]
    assert restrict(sample, shapely.box(500, 0, 600, 50)) is None


def test_one_image_is_split_into_two_parts_with_a_buffer_between(sample):
    (train,), (val,) = (with_validation(alone(sample)).split(name) for name in ("train", "val"))
    assert train.area.distance(val.area) >= 10
    counts = [(~part.annotations.ignored).sum() for part in (train, val)]
    assert 0.15 < counts[1] / len(BOXES) < 0.3
    assert sum(counts) > 0.85 * len(BOXES)
    assert with_validation(alone(sample)).split("val")[0].area.equals(val.area)


def test_a_class_on_one_side_stays_in_training(sample):
    rare = (sample.annotations.boxes[:, 0] < 50).astype(int)
    sample = replace(sample, annotations=replace(sample.annotations, labels=rare))
    assert set(with_validation(alone(sample)).split("train")[0].annotations.labels) == {0, 1}


def test_only_the_area_is_scored(sample):
    metrics = motes.evaluate(stand_in(tile=128), alone(sample))
    assert (metrics.split, metrics.summary["AP"], metrics.summary["count_bias"]) == ("val", 100, 0)
    assert metrics.objects < len(BOXES) / 3


def test_patches_and_blocks_cover_the_area_and_little_else(sample):
    part = restrict(sample, shapely.union(shapely.box(0, 0, 60, 60), shapely.box(300, 210, 360, 270)))
    assert sorted(patch.window for patch in cut_patches([part], plain_card())) == [(0, 0, 60, 60), (300, 210, 60, 60)]
    assert [block.area.area for block in in_blocks(part, 100)] == [3600, 3600]


def test_an_area_in_degrees_lands_on_the_rasters_pixels(sample, tmp_path):
    raster = replace(sample, path=write_raster(tmp_path / "a.tif", PIXELS, 0.5))
    to_degrees = Transformer.from_crs(32633, 4326, always_xy=True).transform
    plot = shapely.box(500015, 4999970, 500060, 4999985)
    for name, shape in {"in": plot, "out": shapely.box(0, 0, 9, 9)}.items():
        geometry = shapely.geometry.mapping(shapely.transform(shape, to_degrees, interleaved=False))
        (tmp_path / f"{name}.geojson").write_text(json.dumps({"features": [{"geometry": geometry}]}))
    (part,) = within_labelled_area(alone(raster), tmp_path / "in.geojson").split("train")
    assert part.area.bounds == pytest.approx((30, 30, 120, 60), abs=1e-3)
    assert len(part.annotations.boxes) == 3
    with pytest.raises(motes.MotesError, match=r"no polygon of .*out\.geojson covers"):
        within_labelled_area(alone(raster), tmp_path / "out.geojson")
