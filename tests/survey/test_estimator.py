import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.survey.design import inclusion_probabilities, sampling_order, size_measures
from motes.survey.estimator import Estimator

PATCHES = 600


def population(kind):
    """The true and the detected count of each patch."""
    random = np.random.default_rng(7)
    truth = random.poisson(random.gamma(0.7, 6, PATCHES))
    seen = random.binomial(truth, 0.75) + random.poisson(0.3, PATCHES)
    detected = {
        "good": seen,
        "useless": random.permutation(seen),
        "blind": 0 * seen,
        "misses clumps": seen * (random.random(PATCHES) > 0.15),
    }[kind]
    return truth.astype(float), detected.astype(float)


def surveys(detected, patches, count=300):
    sizes = size_measures(detected, np.ones(len(detected)))
    return (Estimator(sizes, sampling_order(sizes, seed)[:patches]) for seed in range(count))


def test_the_stated_chances_are_those_of_the_draw():
    sizes = size_measures(np.array([0, 0, 0, 1, 2, 9, 40] * 8, float), np.ones(56))
    drawn = np.bincount(np.concatenate([sampling_order(sizes, seed)[:12] for seed in range(4000)]))
    assert drawn / 4000 == pytest.approx(inclusion_probabilities(sizes, 12), abs=0.03)


@given(st.lists(st.integers(0, 1000), min_size=1, max_size=40), st.integers(1, 40))
def test_every_patch_has_a_chance_and_they_add_up_to_the_sample(detected, drawn):
    drawn = min(drawn, len(detected))
    chances = inclusion_probabilities(size_measures(np.array(detected, float), np.ones(len(detected))), drawn)
    assert 0 < chances.min() <= chances.max() <= 1
    assert chances.sum() == pytest.approx(drawn)


@pytest.mark.parametrize("kind", ["good", "useless", "blind", "misses clumps"])
def test_the_estimate_is_unbiased_and_its_interval_covers_the_truth(kind):
    truth, detected = population(kind)
    estimate, low, high, _ = np.hstack([x.total(detected, truth[x.rows]) for x in surveys(detected, 40)]) / truth.sum()
    assert estimate.mean() == pytest.approx(1, abs=0.03)
    assert ((low <= 1) & (high >= 1)).mean() >= 0.92
    assert (high - low).mean() < 7 * estimate.std()


@pytest.mark.parametrize("number", [3, 30])
def test_zones_are_covered_even_where_the_detector_fails_in_some(number):
    truth, detected = population("good")
    zones = np.arange(PATCHES) % number
    detected = np.where(zones % 3, detected, detected // 2)
    _, low, high, _ = np.stack([x.by_zone(detected, truth[x.rows], zones) for x in surveys(detected, 60, 200)], 1)
    true = np.bincount(zones, truth)
    covered = (low <= true) & (true <= high)
    assert covered.mean() >= 0.94
    assert covered[:, ::3].mean() >= 0.9


def test_a_sample_without_errors_still_has_an_interval_and_a_census_has_none():
    truth, _ = population("good")
    some, every = (next(surveys(truth, patches)) for patches in (40, PATCHES))
    estimate, low, high, _ = some.total(truth, truth[some.rows])
    assert low < estimate == pytest.approx(truth.sum())
    assert high > estimate
    assert np.ravel(every.total(0 * truth, truth[every.rows])) == pytest.approx(truth.sum())


def test_the_patches_said_to_halve_an_interval_do_so():
    truth, detected = population("good")

    def width(patches):
        return np.mean([np.ptp(x.total(detected, truth[x.rows])[1:3]) for x in surveys(detected, patches, 60)])

    goal = width(40) / 2
    advised = [x.patches_for(x.total(detected, truth[x.rows]), goal / 2) for x in surveys(detected, 40, 30)]
    assert width(round(np.mean(advised))) == pytest.approx(goal, rel=0.15)


def test_false_positives_that_the_sample_lacks_are_allowed_for():
    detected = (np.arange(324) < 150).astype(float)
    truth = detected * (np.arange(324) >= 15)
    _, low, high, _ = np.hstack([x.total(detected, truth[x.rows]) for x in surveys(detected, 40)])
    assert ((low <= 135) & (high >= 135)).mean() >= 0.95
