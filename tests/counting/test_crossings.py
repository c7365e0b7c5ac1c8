import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.counting.crossings import CrossingCounter
from motes.geometry.detections import Detections
from motes.geometry.lines import Line

GATE = Line(100, 20, 100, 80)


def crossings(path, lines=(GATE,), labels=None):
    """The line, direction, frame and label of each crossing of an object of 8 pixels."""
    counter = CrossingCounter(lines)
    for frame, (x, y) in enumerate(path):
        box, label = np.array([[x - 4, y - 4, x + 4, y + 4]], np.float32), np.array([labels[frame] if labels else 0])
        counter.update(Detections(box, np.array([0.5]), label, tracks=np.array([1])), frame)
    return [(line, lines[line].directions[way], time, label) for line, way, time, label in counter.crossings()]


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([80, 90, 130], [("right", 1.25)]),
        ([80, 100, 100, 100, 120], [("right", 3)]),
        ([120, 100, 100, 100, 80], [("left", 3)]),
        ([80, 102, 98, 103, 97, 103, 120], [("right", 4.5)]),
        ([80, 102, 98, 103, 80], []),
        ([80, 100, 101, 100], []),
        ([101, 99, 120], []),
        ([80, 120, 80, 120], [("right", 0.5), ("left", 1.5), ("right", 2.5)]),
    ],
)
def test_an_object_crosses_when_it_leaves_the_line_for_the_other_side(xs, expected):
    assert [found[1:3] for found in crossings([(x, 50) for x in xs])] == expected


def test_only_the_segment_counts():
    assert crossings([(80, 10), (120, 10), (120, 90), (80, 90)]) == []
    assert crossings([(80, 50), (100, 50), (100, 90), (120, 90)]) == []
    assert crossings([(80, 10), (120, 10), (120, 50), (80, 50)]) == [(0, "left", 2.5, 0)]
    assert crossings([(80, 0), (120, 100)]) == [(0, "right", 0.5, 0)]


def test_lines_that_meet_count_an_object_at_their_joint_once():
    assert len(crossings([(80, 80), (120, 80)], [GATE, Line(100, 140, 100, 80)])) == 1


def test_the_class_is_the_vote_of_the_whole_track():
    assert crossings([(x, 50) for x in (80, 120, 130, 140, 150)], labels=[1, 1, 2, 2, 2])[0][3] == 2


@given(st.floats(0, 2 * np.pi), st.lists(st.floats(-20, 20), max_size=30), st.booleans())
def test_any_walk_nets_one_crossing_whichever_way_the_line_is_drawn(angle, walk, swapped):
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    line = Line(*np.ravel([200 - 50 * along, 200 + 50 * along][:: -1 if swapped else 1]))
    ways = [found[1] for found in crossings([200 + 9 * along + step * across for step in (-30, *walk, 30)], [line])]
    seen = {"right": across[0], "left": -across[0], "down": across[1], "up": -across[1]}
    assert len(ways) % 2 == 1 and seen[ways[0]] > 0.7
    assert set(ways[::2]) == {ways[0]} and ways[0] not in ways[1::2]
