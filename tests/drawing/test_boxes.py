import logging
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from motes.drawing import class_colour, draw, text
from motes.geometry.detections import Detections

GREY = np.full((600, 800, 3), 90, np.uint8)


def found(boxes, classes=("car", "van"), **columns):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes, np.full(len(boxes), 0.5), np.arange(len(boxes)) % len(classes), classes, **columns)


def changed(canvas):
    return (canvas != GREY).any(axis=2)


def test_a_thousand_small_boxes_get_thin_outlines_and_a_legend_and_hide_nothing():
    corners = [(x, y) for y in range(100, 600, 20) for x in range(5, 800, 20)]
    canvas = draw(GREY, found([(x, y, x + 8, y + 8) for x, y in corners]))
    expected = GREY.copy()
    for index, (x, y) in enumerate(corners):
        expected[y - 1 : y + 9, x - 1 : x + 9] = class_colour(index % 2)
        expected[y : y + 8, x : x + 8] = 90
    assert len(corners) == 1000 and np.array_equal(canvas[90:], expected[90:])
    assert np.median(canvas[:30, :40]) == 30 and not changed(canvas)[:90, 200:].any()
    assert (GREY == 90).all()


@pytest.mark.parametrize("ground", [(255, 255, 255), (250, 220, 20), (60, 230, 40)])
def test_no_class_vanishes_on_white_paper_a_yellow_trap_or_grass(ground):
    boxes = [(x, 500, x + 8, 508) for x in range(10, 790, 13)]
    canvas = draw(np.full_like(GREY, ground), found(boxes, tuple("abcdefghijkl"))).astype(int)
    for x1, y1, x2, y2 in boxes:
        assert np.linalg.norm(canvas[y1 - 2 : y1, x1 + 4] - ground, axis=1).max() >= 100
        assert (canvas[y1:y2, x1:x2] == ground).all()


def test_a_few_boxes_get_captions_and_no_legend():
    marks = changed(draw(GREY, found([300, 300, 308, 308])))
    assert marks[286:299, 300:330].all() and not marks[:200].any() and not marks[300:308, 300:308].any()


def test_identities_are_written():
    first, second = (draw(GREY, found([300, 300, 308, 308], tracks=np.array([track]))) for track in (3, 8))
    rows, _ = np.nonzero((first != second).any(axis=2))
    assert len(rows) and rows.min() > 280


def test_an_oriented_box_follows_its_corners():
    corners = np.array([[[400, 200], [500, 300], [400, 400], [300, 300]]], np.float32)
    marks = draw(GREY, found([300, 200, 500, 400], corners=corners))[..., 0] > 150
    points = shapely.points(np.argwhere(marks[200:])[:, ::-1] + (0.5, 200.5))
    assert len(points) > 400 and shapely.distance(shapely.LinearRing(corners[0]), points).max() < 2
    assert shapely.get_coordinates(points).mean(axis=0) == pytest.approx((400, 300), abs=0.75)


def test_colours_differ():
    assert len({class_colour(label) for label in range(200)}) == 200


def test_a_name_is_written_in_a_font_that_has_it():
    if not text.can_write("люди"):
        pytest.skip("no Cyrillic font is installed")
    assert not np.array_equal(text.render_text("ли", 20), text.render_text("ил", 20))


def test_a_name_that_no_font_has_becomes_its_number(caplog):
    box = found([300, 300, 308, 308], ("\U00013000\U00010400\U0001b000",))
    with caplog.at_level(logging.WARNING):
        assert np.array_equal(draw(GREY, box), draw(GREY, replace(box, classes=("class 0",))))
    assert "no installed font" in caplog.text


@given(
    st.integers(1, 80),
    st.integers(1, 80),
    st.lists(st.tuples(*[st.floats(-50, 150)] * 2, *[st.floats(0, 90)] * 2), max_size=45),
    st.booleans(),
)
def test_any_box_fits_any_canvas(height, width, boxes, tracked):
    tracks = np.arange(len(boxes)) if tracked else None
    boxes = found([(x, y, x + w, y + h) for x, y, w, h in boxes], ("a\nb", "", "long " * 30), tracks=tracks)
    assert draw(GREY[:height, :width], boxes).shape == (height, width, 3)
