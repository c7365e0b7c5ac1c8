"""Point labels and count bias."""

from pathlib import Path

import numpy as np
import pytest

from motes.datasets.dataset import Annotations, Sample
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.geometry.detections import Detections


def squares(centres, side):
    centres = np.reshape(centres, (-1, 2)).astype(float)
    return np.hstack([centres - side / 2, centres + side / 2])


def image(name, centres):
    count = len(centres)
    return Sample(
        Path(name), name, (999, 999), Annotations(squares(centres, 20), np.zeros(count, int), np.zeros(count, bool))
    )


def found(centres, scores, side=20):
    return Detections(squares(centres, side), np.array(scores, float), np.zeros(len(scores), int))


@pytest.mark.parametrize(("centre", "hit"), [((59, 50), True), ((57, 57), True), ((58, 58), False), ((50, 61), False)])
@pytest.mark.parametrize("side", [2, 20, 90])
def test_a_point_is_found_within_half_its_size_whatever_the_box(centre, hit, side):
    metrics = score([image("a", [(50, 50)])], [found([centre], [0.9], side)], ["cell"], PROTOCOLS["points"])
    assert metrics.summary["AP"] == 100 * hit


def test_a_detection_takes_the_nearest_point_and_a_second_one_is_a_false_alarm():
    detections = found([(55, 50), (42, 50), (60, 50)], [0.9, 0.8, 0.7])
    metrics = score([image("a", [(50, 50), (58, 50)])], [detections], ["cell"], PROTOCOLS["points"], [0.5])
    assert [metrics.summary[name] for name in ("recall", "precision", "count_bias")] == pytest.approx(
        [100, 200 / 3, 50]
    )
