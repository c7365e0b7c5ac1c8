import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.counting.crossings import CrossingCounter, MovementCounter
from motes.geometry.detections import Detections
from motes.geometry.lines import Line
from motes.io.frames import TrackedFrame

GATE = Line(100, 20, 100, 80)


def events(counter, path, labels=None):
    """Of one object of 8 pixels, at one place a frame."""
    found = []
    for step, (x, y) in enumerate(path):
        box, label = np.array([[x - 4, y - 4, x + 4, y + 4]], np.float32), np.array([labels[step] if labels else 0])
        found += counter.update(tracked(Detections(box, np.array([0.5]), label, tracks=np.array([1])), step))
    return found + counter.settle(math.inf)


def tracked(found, step, from_first=None):
    times = {"start": step, "end": step + 1, "timed": True}
    view = np.eye(3) if from_first is None else from_first
    return TrackedFrame("a", (1000, 1000), found, frame=step + 1, sequence="a", from_first=view, **times)


def crossings(path, lines=(GATE,), labels=None):
    """The line, direction, frame and label of each crossing."""
    found = events(CrossingCounter(lines, 3), path, labels)
    return [(key // 2, lines[key // 2].directions[key % 2], time, label) for key, time, label, _ in found]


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


def test_the_frames_edge_sweeps_over_a_long_vehicle_that_stands_on_the_line():
    counter = CrossingCounter([GATE], 1)
    for step, pan in enumerate([910, 900, 500, -105, -115]):
        box = np.clip([[70 + pan, 46, 130 + pan, 54]], 0, 1000)
        found = Detections(box, np.ones(1), np.zeros(1, int), tracks=np.ones(1, int))
        counter.update(tracked(found, step, np.array([(1, 0, pan), (0, 1, 0), (0, 0, 1.0)])))
    assert counter.settle(math.inf) == []


def test_a_track_that_has_ended_is_counted_and_forgotten():
    counter = CrossingCounter([GATE], 1)
    for step, x in enumerate((80, 120)):
        box = np.array([[x - 4, 46, x + 4, 54]])
        assert not counter.update(tracked(Detections(box, np.ones(1), np.zeros(1, int), tracks=np.ones(1, int)), step))
    nothing = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int), tracks=np.zeros(0, int))
    assert len(counter.update(tracked(nothing, 40))) == 1 and not len(counter._states)


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ([50, 150, 250], [(0, 2, 2)]),
        ([400, 250, 150, 400], [(2, 1, 2)]),
        ([50, 150, 50], []),
        ([99, 101, 98, 102], []),
        ([50, 400], []),
    ],
)
def test_a_movement_runs_from_the_first_zone_to_the_last(xs, expected):
    zones = [np.array([(x, 0), (x + 100, 0), (x + 100, 99), (x, 99)]) for x in (0, 100, 200)]
    found = events(MovementCounter(zones, 1), [(x, 50) for x in xs])
    assert [(*divmod(event.key, 3), event.time) for event in found] == expected
