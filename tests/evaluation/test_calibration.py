import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

from motes.checkpoint.calibration import Calibration
from motes.evaluation.calibration import choose_operating_point, fit_calibration, unbiased_thresholds
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from tests.evaluation.test_counting import found, image


def detections(random, count, slope=2.0, intercept=0.5):
    """Raw scores, and which are true positives."""
    scores = random.beta(1.2, 2.5, count)
    return scores, random.random(count) < expit(slope * logit(scores) + intercept)


def test_with_many_objects_it_is_logistic_regression_for_each_class():
    random = np.random.default_rng(0)
    parts = detections(random, 20_000), detections(random, 20_000, 1.5, -0.5)
    scores, hits = map(np.concatenate, zip(*parts, strict=True))
    fitted = fit_calibration(scores, np.repeat([0, 1], 20_000), hits, np.array([9000, 9000]))

    def loss(line, scores, hits):
        return np.logaddexp(0, (line[0] * logit(scores) + line[1]) * np.where(hits, -1, 1)).mean()

    for part, *line in zip(parts, fitted.slopes, fitted.intercepts, strict=True):
        assert line == pytest.approx(minimize(loss, [1, 0], part).x, abs=0.03)


def test_a_few_separable_detections_do_not_make_scores_certain():
    scores = np.array([0.7, 0.6, 0.5, 0.05, 0.02])
    fitted = fit_calibration(scores, np.zeros(5, int), scores > 0.3, np.array([3]))
    calibrated = fitted.apply(scores, np.zeros(5, int))
    assert 0.7 < calibrated[2] < calibrated[0] < 0.99


def test_inverting_gives_the_raw_scores_back():
    calibration, raw = Calibration((1.7, 0.6), (1.0, -2.0)), np.array([0.03, 0.8])
    assert calibration.invert(calibration.apply(raw, np.arange(2))) == pytest.approx(raw)


def test_common_classes_are_counted_without_bias_and_a_rare_one_follows_them():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [6000, 6000, 6])
    scores, objects = random.beta(1.2, 2.5, len(labels)), np.array([1500, 3000, 6, 0])
    thresholds = np.array(unbiased_thresholds(scores, labels, objects))
    assert np.bincount(labels[scores >= thresholds[labels]])[:2] == pytest.approx(objects[:2], rel=0.03)
    assert 0.2 < thresholds[2] < thresholds[0]
    assert thresholds[1] < thresholds[3] < thresholds[0]


def test_a_threshold_falls_well_inside_a_gap_between_scores():
    scores = np.repeat([0.9, 0.02], [20, 30])
    (threshold,) = unbiased_thresholds(scores, np.zeros(50, int), np.array([20]))
    assert 0.15 < threshold < 0.6


@pytest.mark.parametrize(("goal", "kept"), [("count", 100), ("f1", 70)])
def test_false_positives_make_up_for_missed_objects_only_when_counting(goal, kept):
    places = np.column_stack(np.divmod(np.arange(200), 20)) * 45 + 20
    scores = np.concatenate([np.linspace(0.9, 0.5, 70), np.linspace(0.4, 0.02, 100)])
    results = [found(np.delete(places, slice(70, 100), 0), scores)]
    assessment = assess([image("a", places[:100])], results, ["cell"], PROTOCOLS["dense"])
    calibration, (threshold,) = choose_operating_point(assessment, goal)
    assert (calibration.apply(scores, np.zeros(170, int)) >= threshold).sum() == pytest.approx(kept, abs=3)


def test_a_model_that_found_nothing_stays_uncalibrated():
    assessment = assess([image("a", [(50, 50)])], [found([(500, 500)], [0.1])], ["cell"], PROTOCOLS["dense"])
    assert choose_operating_point(assessment) == (None, (0.25,))
