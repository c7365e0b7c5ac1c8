import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.inference.config import FIXED_TILINGS
from motes.inference.tiling import MARGIN, plan_fixed_tiles, plan_tiles
from motes.io.reader import Window
from tests.made import assert_same_boxes, painted, stand_in

SIZE, SIDE = (1500, 1300), 640


def seams(scale=1):
    return [round(axis.cores[1]) for axis in plan_tiles(Window(0, 0, *SIZE), scale, SIDE, 32, None)[0].axes]


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([0.3, 1, 1.25, 3]), st.integers(128, 2500))
def test_tiles_share_an_aligned_shape_and_cover_the_image(width, height, scale, side):
    for grid in plan_tiles(Window(0, 0, width, height), scale, side, 32, None):
        for axis, length in zip(grid.axes, (width, height), strict=True):
            assert (axis.starts[0], axis.ends[-1]) == (0, length)
            assert (axis.starts[1:] < axis.cores[1:]).all() and (axis.cores[1:] < axis.ends[:-1]).all()
            assert np.abs((axis.starts * grid.scale + 16) % 32 - 16).max() <= grid.scale / 2 + 1e-6
        tile = next(grid.tiles())
        assert tile.shape[0] % 32 == tile.shape[1] % 32 == 0
        assert tile.shape[0] * tile.shape[1] <= (side + 32) ** 2


def test_an_image_that_fits_is_one_tile():
    (grid,) = plan_tiles(Window(0, 0, 2000, 300), 1.25, 1024, 32, None)
    assert [(tile.window, tile.size, tile.shape) for tile in grid.tiles()] == [
        ((0, 0, 2000, 300), (2500, 375), (2528, 384))
    ]


def test_passes_stop_at_the_largest_object_that_the_model_knows():
    assert [len(plan_tiles(Window(0, 0, 40000, 40000), 1, 2048, 32, largest)) for largest in (100, 300, None)] == [
        1,
        2,
        4,
    ]


def test_a_benchmarks_last_tile_moves_inward():
    (grid,) = plan_fixed_tiles(Window(0, 0, 2000, 700), 1, FIXED_TILINGS["soda"], 32)
    assert [tile.window for tile in grid.tiles()] == [(left, 0, 800, 700) for left in (0, 650, 1200)]


@pytest.mark.parametrize("scale", [0.5, 1, 1.25])
@pytest.mark.parametrize("shift", [-9, -8, -7, -1, 0, 1, 7, 8, 9])
def test_an_object_on_a_seam_or_a_corner_gives_one_box_though_tiles_disagree(scale, shift):
    x, y = (seam + shift for seam in seams(scale))
    boxes = [(cx - 12, cy - 12, cx + 12, cy + 12) for cx, cy in ((x, 100), (100, y), (x, y))]
    detector = stand_in(jitter=scale, tile=SIDE, scale=scale)
    assert_same_boxes(detector.predict(painted(SIZE, boxes)).boxes, boxes, within=3)
    assert len(detector.backend.shapes) > 1


@given(st.integers(-60, 60), st.integers(-60, 60), st.integers(40, 5 * MARGIN), st.integers(40, 5 * MARGIN))
def test_a_large_object_near_a_corner_gives_one_whole_box(dx, dy, width, height):
    x, y = np.add(seams(), (dx - width // 2, dy - height // 2))
    box = x, y, x + width, y + height
    assert_same_boxes(stand_in(0.5, SIDE).predict(painted(SIZE, [box])).boxes, [box], within=4)


def test_an_object_of_five_margins_gives_one_whole_box():
    x, y = np.subtract(seams(), 5 * MARGIN // 2)
    box = x, y, x + 5 * MARGIN, y + 5 * MARGIN
    assert_same_boxes(stand_in(1, SIDE).predict(painted(SIZE, [box])).boxes, [box], within=6)


def test_an_object_somewhat_larger_than_any_in_training_is_not_lost_on_a_seam():
    box = seams()[0] - 110, 50, seams()[0] + 110, 150
    assert_same_boxes(stand_in(0, SIDE, largest=150).predict(painted(SIZE, [box])).boxes, [box], within=3)


def test_neighbours_across_a_seam_stay_two():
    """Two hooks whose boxes have an IoU of 0.17."""
    x, y = seams()
    first, second = (x - 26, y, x + 4, y + 30), (x - 5, y + 1, x + 25, y + 31)
    pixels = painted(SIZE, [(x - 26, y, x + 4, y + 1), (x - 26, y, x - 25, y + 30)])
    pixels |= painted(SIZE, [(x - 5, y + 30, x + 25, y + 31), (x + 24, y + 1, x + 25, y + 31)])
    assert round(9 * 29 / (2 * 900 - 9 * 29), 2) == 0.17
    assert_same_boxes(stand_in(1, SIDE).predict(pixels).boxes, [first, second], within=1)


@pytest.mark.parametrize("tile", [None, 256, 640, "soda", "dota"])
def test_2000_objects_are_all_returned(tile):
    boxes = [(x, y, x + 8, y + 8) for x in range(3, 1500, 30) for y in range(7, 1280, 32)]
    if tile in FIXED_TILINGS:  # These keep the stumps of cut objects, as the benchmarks' own tools do.
        found = stand_in().predict(painted(SIZE, boxes), tile=tile).boxes
        assert np.abs(found[None] - np.array(boxes)[:, None]).max(2).min(1).max() <= 5
        assert len(found) < 2100
    else:
        assert_same_boxes(stand_in(0.4).predict(painted(SIZE, boxes), tile=tile).boxes, boxes, within=0.41)
    assert len(boxes) == 2000
