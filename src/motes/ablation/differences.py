"""Differences between variants, with intervals for the choice of validation images and of seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from motes.ablation.results import FIGURES
from motes.evaluation.bootstrap import difference, draw_images, resample
from motes.evaluation.metrics import Difference
from motes.evaluation.scoring import Assessment


class Scores(NamedTuple):
    """One run's figures, and their (R,) values on resamples of the images, which are the same for every run."""

    values: dict[str, float | None]
    resampled: dict[str, np.ndarray]

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        metrics = assessment.metrics
        resampled, _ = resample(assessment, draw_images(metrics.images))
        return cls({name: metrics.summary.get(name) for name in FIGURES}, resampled)


def mean_score(runs: Sequence[Scores], name: str) -> float | None:
    known = [value for run in runs if (value := run.values[name]) is not None]
    return sum(known) / len(known) if known else None


def over_images(runs: Sequence[Scores], baseline: Sequence[Scores], name: str) -> Difference:
    """The difference between the means over seeds, with a paired bootstrap over the images."""
    if (mean := mean_score(runs, name)) is None:
        return Difference(None, None, None)
    ours, theirs = (np.mean([run.resampled[name] for run in side], 0) for side in (runs, baseline))
    return difference(mean, mean_score(baseline, name), ours - theirs)


def over_images_and_seeds(runs: Sequence[Scores], baseline: Sequence[Scores], name: str) -> Difference:
    """`over_images`, with each side of its interval added in quadrature to that of a paired t interval over seeds.

    Resampling the seeds instead would give far too narrow an interval, as they are so few.
    """
    from scipy.special import stdtrit

    found = over_images(runs, baseline, name)
    if len(runs) < 2 or found.difference is None or found.low is None or found.high is None:
        return Difference(found.difference, None, None)
    ours, theirs = (np.array([run.values[name] for run in side], float) for side in (runs, baseline))
    margin = stdtrit(len(runs) - 1, 0.975) * (ours - theirs).std(ddof=1) / math.sqrt(len(runs))
    below, above = (math.hypot(end - found.difference, margin) for end in (found.low, found.high))
    return Difference(found.difference, found.difference - below, found.difference + above)
