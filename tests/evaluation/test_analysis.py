import numpy as np
import pytest

from motes.evaluation.analysis import confusions
from motes.evaluation.count_errors import count_errors
from motes.evaluation.curves import precision_curves
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from tests.evaluation.scenes import as_coco, box, random_scenes, run_pycocotools, scene


def worked_example():
    objects = [(box(0, 0), 0), (box(20, 0), 0), (box(40, 0), 1), (box(60, 0), 1), (box(80, 0, 20, 20), -1)]
    right, misnamed, stray = (box(0, 0), 0, 0.6), (box(20, 0), 1, 0.9), (box(0, 50), 0, 0.9)
    second_guess, faint, excused = (box(0, 0), 1, 0.9), (box(40, 0), 1, 0.4), (box(82, 2), 0, 0.9)
    first = scene(objects, [right, misnamed, stray, second_guess, faint, excused])
    second = scene([], [(box(0, 0), 0, 0.7), (box(20, 0), 0, 0.7), (box(40, 0), 0, 0.7)], "b.jpg")
    return assess(*zip(first, second, strict=True), "ab", PROTOCOLS["dense"], (0.5, 0.5))


def test_a_worked_confusion_matrix():
    cells = {(cell.labelled, cell.detected): cell.count for cell in confusions(worked_example())}
    assert cells == {("a", "a"): 1, ("a", "b"): 1, ("b", None): 2, (None, "a"): 4, (None, "b"): 1}


def test_worked_counting_errors():
    errors = {row.name: (row.mean, row.MAE, row.RMSE) for row in count_errors(worked_example())}
    assert errors == {"all": (1.5, 1.5, 4.5**0.5), "a": (1.5, 1.5, 4.5**0.5), "b": (0, 0, 0)}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_matrix_and_the_counts_agree_with_the_metrics(protocol):
    assessment = assess(*random_scenes(1, extent=50), "abc", PROTOCOLS[protocol])
    cells = confusions(assessment)
    for row, error in zip(assessment.metrics.per_class, count_errors(assessment)[1:], strict=True):
        right = sum(cell.count for cell in cells if cell.labelled == cell.detected == row.name)
        claimed = sum(cell.count for cell in cells if cell.detected == row.name)
        assert sum(cell.count for cell in cells if cell.labelled == row.name) == row.objects
        assert (100 * right / claimed, 100 * right / row.objects) == pytest.approx((row.precision, row.recall))
        assert 100 * error.mean * 6 / row.objects == pytest.approx(row.count_bias)


def test_curves_are_those_of_pycocotools():
    samples, results = random_scenes(2)
    scorer, scope = assess(samples, results, "abc", PROTOCOLS["coco"]).scorer, PROTOCOLS["coco"].scope
    (outcome,), labels = scorer.matcher.match(scope, [0.5]), scorer.found.labels
    curves = precision_curves(labels, labels >= 0, outcome, scorer.count(scope), np.linspace(0, 1, 101))
    assert curves == pytest.approx(run_pycocotools(*as_coco(samples, results, 3))["precision"][0, :, :, 0, -1].T)
