import numpy as np
import pytest
from scipy import stats

from motes.evaluation.count_errors import count_errors
from motes.evaluation.intervals import student_t
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from tests.evaluation.test_counting import found, image


def errors(objects, detections):
    random = np.random.default_rng(0)
    samples = [image(str(at), random.uniform(0, 999, (count, 2))) for at, count in enumerate(objects)]
    results = [found(random.uniform(0, 999, (count, 2)), [0.9] * count) for count in detections]
    return count_errors(assess(samples, results, ["cell"], PROTOCOLS["dense"], [0.5]))


@pytest.mark.parametrize("degrees", [8, 9, 38, 1000])
def test_students_t_is_scipys(degrees):
    assert student_t(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), abs=0.001)


def test_intervals_agree_with_a_bootstrap_over_images():
    random = np.random.default_rng(1)
    objects = random.poisson(random.gamma(1.5, 4, 200))
    detections = random.binomial(objects, 0.7) + random.poisson(0.5, 200)
    total, cell = errors(objects, detections)
    draws = random.integers(200, size=(4000, 200))
    bias = 100 * (detections[draws].sum(1) / objects[draws].sum(1) - 1)
    absolute = abs(detections - objects)[draws].mean(1)
    assert total.bias == pytest.approx(100 * (detections.sum() / objects.sum() - 1))
    assert total.bias_interval == pytest.approx(np.percentile(bias, [2.5, 97.5]), abs=0.4)
    assert total.MAE_interval == pytest.approx(np.percentile(absolute, [2.5, 97.5]), abs=0.03)
    assert cell.bias_interval == pytest.approx(total.bias_interval)


def test_a_few_images_give_no_interval():
    total, _ = errors([4, 6, 0], [3, 6, 3])
    assert (total.bias, total.MAE, total.bias_interval, total.MAE_interval) == (20, 4 / 3, None, None)
