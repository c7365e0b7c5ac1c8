"""Each benchmark's peculiar rules, on cases worked out by hand."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.datasets.dataset import ANY_CLASS
from motes.evaluation.protocols import PROTOCOLS
from motes.geometry.oriented import rectangle_to_corners
from tests.evaluation.scenes import box, random_scenes, scene, scored

A, B, FAR = box(10, 10), box(50, 50), box(500, 500)


def figure(protocol, objects, detections, name="AP"):
    value = scored(protocol, scene(objects, detections)).summary[name]
    return None if value is None else pytest.approx(value)


def turned(x, y, width, height, degrees=0):
    return rectangle_to_corners(np.array([x, y, width, height, math.radians(degrees)], float))


@pytest.mark.parametrize(
    ("protocol", "expected"), [("coco", 5100 / 101), ("visdrone", 50), ("uavdt", 50), ("voc", 50), ("voc07", 600 / 11)]
)
def test_the_area_under_a_curve_that_stops_halfway(protocol, expected):
    assert figure(protocol, [(A, 0), (B, 0)], [(A, 0, 0.9)]) == expected


def test_eleven_points_miss_a_recall_of_exactly_three_tenths():
    objects = [(box(20 * x, 0), 0) for x in range(10)]
    assert figure("voc07", objects, [(*row, 0.9) for row in objects[:3]]) == 300 / 11


@pytest.mark.parametrize(
    ("protocol", "expected"),
    {"dense": 100, "coco": 100, "aitod": 100, "voc": 100, "visdrone": 100, "uavdt": 100, "soda-d": 50}.items(),
)
def test_a_detection_of_any_class_in_a_region(protocol, expected):
    objects = [(A, 1), (box(400, 400, 200, 200), ANY_CLASS)]
    assert figure(protocol, objects, [(FAR, 1, 0.9), (A, 1, 0.8)]) == expected


def test_visdrone_weighs_classes_by_their_images():
    first, second = scene([(A, 0), (B, 1)], [(A, 0, 0.9)]), scene([(A, 0)], [(A, 0, 0.9)], "b.jpg")
    assert scored("visdrone", first, second).summary["AP"] == pytest.approx(200 / 3)


def test_visdrone_counts_ignored_objects_in_the_recall_of_ap_only():
    summary = scored("visdrone", scene([(A, 0), (B, 0, True)], [(B, 0, 0.9), (A, 0, 0.8)])).summary
    assert (summary["AP"], summary["recall"], summary["precision"]) == (50, 100, 100)


@pytest.mark.parametrize(("left", "expected"), [(105, 100), (106, 50)])
def test_visdrone_drops_what_regions_half_cover_together(left, expected):
    # The two regions cover x up to 110 and meet at y = 105. Neither covers half of the missed object alone.
    regions = [(box(60, 60, 50, 45), ANY_CLASS), (box(60, 105, 50, 45), ANY_CLASS)]
    assert figure("visdrone", [(A, 0), (box(left, 100), 0), *regions], [(A, 0, 0.9)]) == expected


@pytest.mark.parametrize("label", [1, ANY_CLASS])
def test_visdrone_caps_take_rows_as_listed_across_classes(label):
    summary = scored("visdrone", scene([(A, 0)], [(FAR, label, 0.1)] * 100 + [(A, 0, 0.9)])).summary
    assert (summary["AR100"], summary["AR500"]) == (0, 100)
    assert figure("visdrone", [(A, 0)], [(FAR, label, 0.1)] * 500 + [(A, 0, 0.9)]) == 0


def test_visdrone_lets_a_weak_detection_match_when_the_cap_removes_a_better_one():
    assert figure("visdrone", [(A, 0)], [(A, 0, 0.1), (A, 0, 0.9)], "AR1") == 100


@pytest.mark.parametrize(("height", "expected"), [(7, 100), (6.9, 0)])
def test_uavdt_ignores_classes_and_needs_an_iou_of_0_7(height, expected):
    assert figure("uavdt", [(A, 0)], [(box(10, 10, 10, height), 2, 0.9)]) == expected


def test_uavdt_removes_only_detections_strictly_inside_a_region():
    region = (box(500, 400, 200, 200), ANY_CLASS)
    assert figure("uavdt", [(A, 0), region], [(FAR, 0, 0.9), (A, 0, 0.8)]) == 50
    assert figure("uavdt", [(A, 0), (box(510, 510), 0), region], [(box(510, 510), 0, 0.9), (A, 0, 0.8)]) == 50


def test_tinyperson_excuses_detections_inside_objects_of_another_size():
    objects = [(A, 0), (box(100, 100, 40, 40), 1)]
    parts = [(box(105, 105), 0, 0.9), (box(120, 120), 0, 0.9)]
    summary = scored("tinyperson", scene(objects, [*parts, (box(10, 10, 10, 6), 1, 0.8)])).summary
    assert (summary["AP25tiny2"], summary["AP50tiny2"], summary["AP75tiny2"]) == (100, 100, 0)
    assert summary["AP50"] == pytest.approx(5100 / 101 / 3)
    assert (summary["AP50reasonable"], summary["AP50tiny1"]) == (0, None)


@pytest.mark.parametrize(("protocol", "cap"), {"tinyperson": 200, "coco": 100, "aitod": 1500, "soda-a": 20_000}.items())
def test_caps(protocol, cap):
    assert figure(protocol, [(A, 0)], [(FAR, 0, 0.9)] * (cap - 1) + [(A, 0, 0.5)]) == 100 / cap
    assert figure(protocol, [(A, 0)], [(FAR, 0, 0.9)] * cap + [(A, 0, 0.5)]) == 0


def test_soda_a_scores_small_rectangles_by_their_own_area():
    small, large, sliver = turned(50, 50, 60, 2.2, 45), turned(200, 200, 40, 40), turned(300, 300, 30, 1.9, 10)
    summary = scored("soda-a", scene([(small, 0), (large, 0), (sliver, 0)], [(small, 0, 0.9)])).summary
    assert [summary[name] for name in ("AP", "APeS", "APrS", "APNormal")] == [100, 100, None, 0]


def test_soda_a_compares_the_rectangle_around_a_quadrilateral():
    trapezium, rectangle = [(0, 0), (30, 0), (22, 4), (8, 4)], turned(15, 2, 30, 4)  # IoU 88 / 120.
    assert figure("soda-a", [(trapezium, 0)], [(rectangle, 0, 0.9)]) == 100
    assert figure("dense", [(trapezium, 0)], [(rectangle, 0, 0.9)]) == 50


@pytest.mark.parametrize(("protocol", "expected"), {"dense": 0, "dota": 0, "soda-a": 0, "coco": 100}.items())
def test_crossed_boxes_match_only_as_horizontal_ones(protocol, expected):
    assert figure(protocol, [(turned(50, 50, 40, 6, 45), 0)], [(turned(50, 50, 40, 6, -45), 0, 0.9)]) == expected


def test_horizontal_detections_meet_the_boxes_around_oriented_labels():
    metrics = scored("dense", scene([([(5, 0), (10, 5), (5, 10), (0, 5)], 0)], [(box(0, 0), 0, 0.9)]))
    assert (metrics.summary["AP"], metrics.overlap) == (100, "horizontal")


def test_dota_counts_the_last_pixel_of_horizontal_boxes_only():
    assert figure("dota", [(turned(5, 5, 10, 10), 0)], [(box(0, 0, 10, 5), 0, 0.9)]) == 100  # 66 / 121.
    assert figure("dota", [(turned(5, 5, 10, 10), 0)], [(turned(5, 2.5, 10, 5), 0, 0.9)]) == 0  # Not above 0.5.


def test_voc_gives_a_detection_no_second_choice():
    objects, detections = [(A, 0), (box(12, 10), 0)], [(A, 0, 0.9), (A, 0, 0.8)]
    assert (figure("voc", objects, detections), figure("coco", objects, detections, "AP50")) == (50, 100)


def test_a_difficult_object_excuses_its_matches_but_not_its_parts():
    objects = [(A, 0), (box(100, 100, 40, 40), 0, True)]
    assert figure("voc", objects, [(objects[1][0], 0, 0.9)] * 2 + [(A, 0, 0.5)]) == 100
    assert figure("voc", objects, [(box(100, 100), 0, 0.9), (A, 0, 0.5)]) == 50


@given(st.integers(0, 9999))
def test_voc_equals_the_devkits_loop(seed):
    samples, results = random_scenes(seed, images=1, classes=1, objects=60, detections=150, extent=40)
    truth, found = samples[0].annotations, results[0]
    boxes, difficult = truth.boxes[truth.labels == 0], truth.ignored[truth.labels == 0]
    taken, outcomes = set(), []
    for guess in found.boxes[np.argsort(-found.scores, stable=True)] if len(boxes) else []:
        shared = (np.minimum(boxes[:, 2:], guess[2:]) - np.maximum(boxes[:, :2], guess[:2])).clip(min=0).prod(1)
        ious = shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (guess[2:] - guess[:2]).prod() - shared)
        best = ious.argmax()
        if ious[best] <= 0.5:
            outcomes.append(False)
        elif not difficult[best]:
            outcomes.append(best not in taken)
            taken.add(best)
    precision = np.cumsum(outcomes) / np.arange(1, len(outcomes) + 1)
    area = sum(precision[rank:].max() for rank in np.flatnonzero(outcomes))
    objects = [(row, 0, flag) for row, flag in zip(boxes, difficult, strict=True)]
    detections = list(zip(found.boxes, found.labels, found.scores, strict=True))
    assert figure("voc", objects, detections) == (None if difficult.all() else 100 * area / (~difficult).sum())


def test_the_command_lists_every_protocol(cli):
    words = cli("eval", "--help").out.split()
    assert all(name in "".join(words) for name in PROTOCOLS)
