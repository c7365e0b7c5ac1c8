import math

import numpy as np
import pytest
from scipy import stats

from motes.ablation.differences import Scores, over_images, over_images_and_seeds

NOISE = np.random.default_rng(0).normal(size=100_000)


def runs(*scores, noise=0.0):
    return [Scores({"AP": score}, {"AP": score + noise * NOISE}) for score in scores]


def test_what_the_images_do_to_both_variants_cancels():
    found = over_images(runs(12, 14, noise=5.5), runs(10, 11, noise=5), "AP")
    assert (found.difference, found.low, found.high) == pytest.approx((2.5, 2.5 - 0.98, 2.5 + 0.98), abs=0.02)


def test_without_noise_from_the_images_the_interval_is_that_of_a_paired_t_test():
    ours, theirs = (12, 15, 13), (10, 11, 12.5)
    found = over_images_and_seeds(runs(*ours), runs(*theirs), "AP")
    assert (found.low, found.high) == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval())


def test_the_interval_covers_the_true_difference_when_both_images_and_seeds_vary():
    random, covered = np.random.default_rng(1), 0
    for _ in range(300):
        scores = 1 + random.normal() + random.normal(size=3)
        ours = [Scores({"AP": x}, {"AP": x + NOISE[:1000]}) for x in scores]
        found = over_images_and_seeds(ours, [Scores({"AP": 0}, {"AP": np.zeros(1000)})] * 3, "AP")
        covered += found.low < 1 < found.high
    assert covered >= 0.95 * 300


def test_what_cannot_be_known_is_none():
    assert over_images_and_seeds(runs(3, noise=1), runs(2), "AP").low is None
    assert over_images_and_seeds(runs(3, 4, noise=math.nan), runs(2, 2), "AP").low is None
    nothing = [Scores({"AP": None}, {})] * 2
    assert over_images_and_seeds(nothing, nothing, "AP").difference is None
