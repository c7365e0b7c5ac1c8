import sys
import types
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.evaluation.tide import KINDS, diagnose, tide
from motes.geometry.oriented import rectangle_to_corners
from tests.evaluation.scenes import box, random_scenes, scene


@pytest.fixture(scope="module")
def tidecv():
    sys.modules.setdefault("tidecv.plotting", types.ModuleType("plotting"))  # Only that needs seaborn and pandas.
    return pytest.importorskip("tidecv")


def run_tidecv(tidecv, samples, results):
    def xywh(boxes):
        return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()

    truth, found = tidecv.Data("truth"), tidecv.Data("found")
    for image, (sample, result) in enumerate(sorted(zip(samples, results, strict=True), key=lambda x: x[0].source_id)):
        labels = sample.annotations
        truth.add_image(image, sample.name)
        for shape, label, ignored in zip(xywh(labels.boxes), labels.labels.tolist(), labels.ignored, strict=True):
            (truth.add_ignore_region if ignored else truth.add_ground_truth)(image, label, shape)
        for shape, label, score in zip(xywh(result.boxes), result.labels.tolist(), result.scores.tolist(), strict=True):
            found.add_detection(image, label, score, shape)
    run = tidecv.TIDERun(truth, found, 0.5, 0.1, "bbox", max_dets=10**9)
    gains = run.fix_main_errors() | run.fix_special_errors()
    return {"AP50": run.ap} | {error.short_name: gain for error, gain in gains.items()}


@given(st.integers(0, 10**6), st.sampled_from([(1, 25, 150, 40), (3, 25, 60, 120), (3, 30, 120, 30), (12, 4, 9, 60)]))
def test_equal_to_tidecv_with_ties_crowds_and_absent_classes(tidecv, seed, shape):
    classes, objects, detections, extent = shape
    samples, results = random_scenes(seed, 5, classes, objects, detections, extent)
    ours = tide(assess(samples, results, "abcdefghijkl"[:classes], PROTOCOLS["dense"]).scorer)
    assert ours == pytest.approx(run_tidecv(tidecv, samples, results), abs=1e-9)


def test_exact_ties_go_as_in_tidecv(tidecv):
    objects = [(box(0, 0), 0), (box(2, 0), 0), (box(50, 0, 20), 0, True), (box(90, 0), 0)]
    between, half_in_crowd, on_first = (box(1, 0), 0, 0.9), (box(45, 0), 0, 0.8), (box(-2, 0), 0, 0.7)
    sample, found = scene(objects, [between, half_in_crowd, on_first, (box(90, 0), 0, 0.6)])
    samples = [replace(sample, source_id=1)]
    assessment = assess(samples, [found], "a", PROTOCOLS["dense"])
    assert assessment.metrics.summary["AP50"] == 100
    assert tide(assessment.scorer) == pytest.approx(run_tidecv(tidecv, samples, [found]))


def kinds_of(protocol, objects, detections):
    sample, found = scene(objects, detections)
    outcomes = assess([sample], [found], "ab", PROTOCOLS[protocol]).outcomes
    kinds, _ = diagnose(outcomes, np.flatnonzero(~outcomes.hits))
    return [KINDS[kind] for kind in kinds[outcomes.found.listed[~outcomes.hits].argsort()]]


def test_points_are_diagnosed_by_distance():
    shifts = [(0, 0), (1, 0), (7, 0), (10, 0), (2, 1), (-7, 1)]
    detections = [(box(24 + shift, 24, 2, 2), label, 0.9 - at / 10) for at, (shift, label) in enumerate(shifts)]
    assert kinds_of("points", [(box(20, 20), 0)], detections) == ["Dupe", "Loc", "Bkg", "Cls", "Both"]


def test_oriented_boxes_are_diagnosed_by_their_polygons():
    rising, falling, shifted = rectangle_to_corners(
        np.array([[50, 50, 60, 6, -np.pi / 4], [50, 50, 60, 6, np.pi / 4], [52, 52, 60, 6, -np.pi / 4]])
    )
    assert kinds_of("dota", [(rising, 0)], [(falling, 0, 0.9), (shifted, 0, 0.8), (rising, 1, 0.7)]) == [
        "Bkg",
        "Loc",
        "Cls",
    ]


def test_objects_beyond_the_scope_are_neither_missed_nor_false_alarms():
    objects = [(box(0, 0), 0), (box(100, 0, 50, 50), 0), (box(200, 0, 50, 50), 0)]
    sample, found = scene(objects, [(box(300, 0, 50, 50), 0, 0.9), (box(100, 0, 50, 50), 0, 0.8), (box(0, 0), 0, 0.7)])
    gains = tide(assess([sample], [found], "a", PROTOCOLS["soda-d"]).scorer)
    assert gains.pop("AP50") == 100 and set(gains.values()) == {0}
