import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.survey.frame import Frame, Region, centres, on_whole_pixels


def image(size, count, side=8):
    points = np.random.default_rng(0).integers(0, 2 * np.array(size), (count, 2)) / 2
    found = Detections(np.hstack([points - side / 2, points + side / 2]), np.ones(count), np.zeros(count, int))
    return Prediction("a.jpg", size, found)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 200))
def test_patches_cover_each_pixel_once_and_hold_their_detections(width, height, side):
    frame = Frame.over([Region(image((width, height), 50))], side)
    cover = np.zeros((height, width), int)
    for x1, y1, x2, y2 in frame.boxes:
        cover[y1:y2, x1:x2] += 1
    boxes, points = frame.boxes[frame.homes], centres(frame.detections)
    assert (cover == 1).all()
    assert len(points) == 50
    assert ((boxes[:, :2] <= points) & (points < boxes[:, 2:])).all()


def test_regions_that_share_an_edge_share_no_ground_and_no_detection():
    whole = image((200, 200), 3000)
    halves = shapely.Polygon([(0, 0), (200, 0), (200, 200)]), shapely.Polygon([(-9, -9), (200, 200), (-9, 200.2)])
    frame = Frame.over(on_whole_pixels([Region(whole, half) for half in halves]), 32)
    assert frame.areas.sum() == pytest.approx(200 * 200)
    assert frame.detected().sum() == pytest.approx(3000)


def test_crowded_images_get_smaller_patches_but_never_smaller_than_a_few_objects():
    sparse, crowded, large = (
        Frame.over([Region(image((4000, 4000), count, side))]).side for count, side in ((100, 8), (9000, 8), (9000, 60))
    )
    assert (sparse, crowded, large) == (256, 128, 192)
