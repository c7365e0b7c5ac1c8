"""An operating point for saved predictions that makes their precision and recall comparable with a model's.

Saved predictions have no thresholds. Tuning some on the very split would favour them over a model with stored ones,
so much that a model would differ from its own predictions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motes.datasets.dataset import Sample
from motes.evaluation.scoring import Assessment, assess
from motes.geometry.detections import Detections
from motes.geometry.nms import nms


def assess_at_equal_counts(
    samples: Sequence[Sample], saved: Sequence[Detections], classes: Sequence[str], model: Assessment, same_iou: float
) -> Assessment:
    """Keep as many detections of each class as `model` does, or all if there are fewer.

    As for the model, of two boxes of any class that overlap by more than `same_iou`, only the better one counts.
    """
    protocol = model.scorer.protocol
    saved = [_with_runners_up(found, same_iou) for found in saved] if len(classes) > 1 else saved
    outcomes = assess(samples, saved, classes, protocol).outcomes
    thresholds: list[float | None] = []
    for label, wanted in enumerate(model.scorer.by_class(model.outcomes.found.labels[model.kept])):
        scores = outcomes.found.scores[outcomes.counted & (outcomes.found.labels == label)][:wanted]
        thresholds.append(float(scores[-1]) if len(scores) else None)
    result = assess(samples, saved, classes, protocol, thresholds * len(classes) if protocol.one_class else thresholds)
    return replace(result, metrics=replace(result.metrics, operating_point="equal"))


def _with_runners_up(found: Detections, iou: float) -> Detections:
    runner_up = np.ones(len(found), bool)
    runner_up[nms(found.boxes, found.scores, 0 * found.labels, iou, found.corners)] = False
    return replace(found, runner_up=runner_up)
