from dataclasses import replace

import numpy as np
import pytest

from motes.evaluation.equal_counts import assess_at_equal_counts
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from tests.evaluation.scenes import box, scene

FIGURES = ("precision", "recall", "F1", "count_bias")


@pytest.mark.parametrize("saved_from", [0, 0.5])
@pytest.mark.parametrize("protocol", ["dense", "tinyperson"])
def test_a_model_does_not_differ_from_its_own_saved_predictions(protocol, saved_from):
    objects = [(box(30 * at, 0), at % 2) for at in range(6)]
    found = [(shape, label, 0.9 - 0.12 * at) for at, (shape, label) in enumerate(objects)]
    sample, found = scene(objects, [*found, (box(0, 90), 0, 0.7), (box(0, 0), 1, 0.8)])
    model = assess([sample], [replace(found, runner_up=np.arange(8) == 7)], "ab", PROTOCOLS[protocol], [0.5, 0.5])
    saved = [found[found.scores >= saved_from]]
    alike, alone = (
        assess_at_equal_counts([sample], saved, "ab", model, 0.7),
        assess([sample], saved, "ab", PROTOCOLS[protocol]),
    )
    assert [alike.metrics.summary[name] for name in FIGURES] == [model.metrics.summary[name] for name in FIGURES]
    assert alone.metrics.summary["precision"] != model.metrics.summary["precision"]
