import math
import subprocess
import sys

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from motes.geometry.oriented import corners_to_rectangle, enclosing, polygon_iou, rectangle_to_corners

seeds, offsets = st.integers(0, 2**32 - 1), st.sampled_from([0, 40_000])


def by_shapely(a, b):
    a, b = shapely.polygons(a.astype(float)), shapely.polygons(b.astype(float))
    shared = shapely.area(shapely.intersection(a, b))
    return shared / (shapely.area(a) + shapely.area(b) - shared)


def random_rectangles(rng, count, offset):
    sizes = np.where(rng.random((count, 2)) < 0.3, 1, np.exp(rng.uniform(0, 6, (count, 2))))
    angles = np.where(rng.random(count) < 0.3, rng.integers(-4, 4, count) * math.pi / 4, rng.uniform(-7, 7, count))
    return np.column_stack([rng.uniform(0, 8, (count, 2)) + offset, sizes, angles])


def test_a_positive_angle_turns_clockwise_on_screen():
    corners = rectangle_to_corners(np.array([[10, 20, 8, 2, 0], [10, 20, 8, 2, math.pi / 2]]))
    np.testing.assert_allclose(corners[0], [[6, 19], [14, 19], [14, 21], [6, 21]])
    np.testing.assert_allclose(corners[1], [[11, 16], [11, 24], [9, 24], [9, 16]])
    np.testing.assert_allclose(enclosing(corners), [[6, 19, 14, 21], [9, 16, 11, 24]])


def test_a_square_turned_45_degrees_scores_0_707():
    corners = rectangle_to_corners(np.array([[5, 5, 4, 4, 0], [5, 5, 4, 4, math.pi / 4]]))
    assert polygon_iou(corners[:1], corners[1:]) == pytest.approx([math.sqrt(0.5)])


@given(seeds, offsets, st.sampled_from(["unrelated", "identical", "nested", "touching", "slid", "nudged"]))
def test_iou_of_rectangles_equals_shapely(seed, offset, relation):
    rng = np.random.default_rng(seed)
    a = random_rectangles(rng, 100, offset)
    b = random_rectangles(rng, 100, offset) if relation == "unrelated" else a.copy()
    along = a[:, 2:3] * np.column_stack([np.cos(a[:, 4]), np.sin(a[:, 4])])
    b[:, :2] += {"touching": 1, "slid": 0.3}.get(relation, 0) * along
    b[:, 2:4] *= 0.5 if relation == "nested" else 1
    b[:, 4] += 1e-6 if relation == "nudged" else 0
    a, b = (rectangle_to_corners(rectangles).astype(np.float32) for rectangles in (a, b))
    np.testing.assert_allclose(polygon_iou(a, b), by_shapely(a, b), atol=1e-7)
    np.testing.assert_allclose(polygon_iou(torch.tensor(a), torch.tensor(b)), by_shapely(a, b), atol=1e-7)


@given(seeds, offsets)
def test_iou_of_any_simple_quadrilaterals_equals_shapely(seed, offset):
    a, b = np.random.default_rng(seed).integers(0, 12, (2, 400, 4, 2)) + offset
    simple = shapely.is_valid(shapely.polygons(a)) & shapely.is_valid(shapely.polygons(b))
    np.testing.assert_allclose(polygon_iou(a[simple], b[simple]), by_shapely(a[simple], b[simple]), atol=1e-9)


@pytest.mark.filterwarnings("error")
def test_shapes_without_area_overlap_nothing():
    point, line, square = [[1, 1]] * 4, [[0, 0], [2, 2], [2, 2], [0, 0]], [[0, 0], [2, 0], [2, 2], [0, 2]]
    assert (
        polygon_iou(np.array([point, line, point, line]), np.array([point, line, square, square])).tolist() == [0] * 4
    )


@given(seeds, offsets)
def test_the_rectangle_around_any_four_points_is_the_smallest(seed, offset):
    points = np.random.default_rng(seed).uniform(0, 50, (50, 4, 2))
    smallest = shapely.area(shapely.oriented_envelope(shapely.multipoints(points)))
    rectangles = corners_to_rectangle(points + offset)
    _, _, w, h, angle = rectangles.T
    np.testing.assert_allclose(w * h, smallest, rtol=1e-6)
    assert (w >= h).all() and (angle >= -math.pi / 2).all() and (angle < math.pi / 2).all()
    outlines = shapely.polygons(rectangle_to_corners(rectangles))
    assert shapely.distance(outlines[:, None], shapely.points(points + offset)).max() < 1e-6


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
@pytest.mark.parametrize("count", [0, 3])
def test_rectangles_survive_a_round_trip(convert, count):
    rectangles = convert(np.float32([[9, 7, 8, 2, 0.5], [90, 70, 30, 29, -1.5], [1, 1, 2, 1, 0]])[:count])
    back = corners_to_rectangle(rectangle_to_corners(rectangles))
    assert (type(back), back.dtype) == (type(rectangles), rectangles.dtype)
    np.testing.assert_allclose(back, rectangles, atol=1e-4)


def test_arrays_need_no_torch():
    code = "import sys, motes.geometry.nms, motes.evaluation.scoring; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
