import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.datasets.dataset import ANY_CLASS
from motes.evaluation.protocols import PROTOCOLS
from tests.evaluation.scenes import box, random_scenes, scene, scored

pytestmark = pytest.mark.filterwarnings("error")


def row_of(count, label, y=0):
    return [(box(20 * x, y), label) for x in range(count)]


def with_score(objects, score):
    return [(*row, score) for row in objects]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_to_measure_is_null_and_nothing_found_is_zero(protocol):
    alarm = [(box(0, 0), 0, 0.5)]
    for scenes in ([], [scene([], [])], [scene([], alarm)], [scene([(box(0, 0), ANY_CLASS)], alarm)]):
        record = json.loads(json.dumps(scored(protocol, *scenes).as_json(), allow_nan=False))
        assert (record["protocol"], record["AP"], record["recall"]) == (protocol, None, None)
    missed = scored(protocol, scene(row_of(2, 0), []))
    assert [missed.summary[name] for name in ("AP", "recall", "precision", "F1")] == [0, 0, None, 0]
    assert missed.thresholds == (0.25, 0.25, 0.25)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_order_of_images_does_not_matter(protocol):
    scenes = list(zip(*random_scenes(3), strict=True))
    assert scored(protocol, *scenes) == scored(protocol, *reversed(scenes))


def test_each_class_gets_its_own_threshold_unless_it_is_rare():
    common, faint, rare = row_of(30, 0), row_of(20, 1, y=50), row_of(2, 2, y=100)
    alarms = with_score(row_of(40, 0, y=500), 0.6) + with_score(row_of(40, 1, y=500), 0.1)
    detections = with_score(common, 0.8) + with_score(faint, 0.3) + with_score(rare, 0.9) + alarms
    metrics = scored("dense", scene(common + faint + rare, detections))
    # Pooled, F1 is 64 / 84 above 0.6, and 104 / 144 above 0.1.
    assert metrics.thresholds == pytest.approx((0.7, 0.2, 0.7))
    assert (metrics.summary["F1"], metrics.operating_point) == (100, "best")


@given(st.integers(0, 9999))
def test_no_threshold_beats_the_best_one(seed):
    scenes = list(zip(*random_scenes(seed, images=3, classes=1), strict=True))
    best = scored("voc", *scenes)
    tried = [scored("voc", *scenes, thresholds=[step / 20] * 3).summary["F1"] or 0 for step in range(1, 20)]
    assert (best.summary["F1"] or 0) == max(tried)


def test_stored_thresholds_set_the_operating_point_and_leave_ap_alone():
    objects = row_of(4, 0)
    detections = [*with_score(objects[:1], 0.9), (box(0, 500), 0, 0.5), *with_score(objects[1:], 0.4)]
    metrics = scored("voc", scene(objects, detections), thresholds=[0.5, None, 0.1])
    expected = {"AP": 85, "AP50": 85, "AR": 100, "precision": 50, "recall": 25, "F1": 100 / 3, "count_bias": -50}
    assert metrics.summary == pytest.approx(expected)
    assert ([row.threshold for row in metrics.per_class], metrics.operating_point) == ([0.5, None, 0.1], "stored")


def test_stored_thresholds_keep_their_classes_when_a_protocol_merges_them():
    objects = row_of(1, 0) + row_of(1, 1, y=50)
    assert scored("uavdt", scene(objects, with_score(objects, 0.5)), thresholds=[0.4, 0.6, 0]).summary["recall"] == 50


def test_fifty_thousand_objects_in_one_image():
    objects = [(box(12 * (index % 250), 12 * (index // 250)), 0) for index in range(50_000)]
    metrics = scored("dense", scene(objects, with_score(objects[::2], 0.9)))
    assert (metrics.summary["AP"], metrics.objects) == (pytest.approx(5100 / 101), 50_000)


def test_a_long_chain_of_second_choices():
    # The first detection takes object 0, so each later one finds its first choice taken and moves on to the next.
    objects = [(box(4 * x, 0), 0) for x in range(200)]
    detections = [(box(4 * x - 2.5, 0), 0, 1 - x / 200) for x in range(200)]
    assert scored("dense", scene(objects, detections)).summary["AP50"] == 100


@pytest.mark.parametrize(
    "broken", [(np.nan, 0, 10, 10), (0, 0, np.inf, 10), (5, 5, 5, 5), (10, 10, 0, 0), (10, 0, 0, 10)]
)
def test_a_broken_box_is_a_false_alarm(broken):
    objects = [(box(0, 0), 0), (box(-5, -5, 20, 20), 0, True)]
    assert scored("dense", scene(objects, [(broken, 0, 0.9), (box(0, 0), 0, 0.5)])).summary["AP"] == 50
