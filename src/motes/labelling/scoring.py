"""A held-out score that costs no labels: the model is scored on the patches that were finished after it was trained."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from motes.datasets.dataset import ANY_CLASS, Annotations, Sample
from motes.datasets.discovery.area import restrict
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.geometry.detections import Detections
from motes.labelling.labels import Labels, boxes_of
from motes.labelling.project import Place


def score_new_patches(patches: dict[Place, Detections], before: Labels, now: Labels) -> dict[str, Any] | None:
    """AP50 in percent, with the numbers of patches and objects behind it, or None if there are no such objects.

    Args:
        patches: a model's detections, with class ids as their labels.
        before: the labels when it was trained. A patch of which any part was finished then is left out.
    """
    position = {key: at for at, key in enumerate(now.classes)} | {ANY_CLASS: ANY_CLASS}
    samples, results, points = [], [], False
    for (name, patch), found in patches.items():
        image, area = now.images.get(name), shapely.box(*patch)
        if not (image and image.is_finished(patch)):
            continue
        if name in before.images and before.images[name].finished.intersection(area).area:
            continue
        marks = list(image.of_kind("object").values())
        labels, ignored = np.array([position[x.label] for x in marks], int), np.array([x.ignored for x in marks], bool)
        whole = Sample(Path(name), f"{name} {patch}", image.size, Annotations(boxes_of(marks), labels, ignored))
        if sample := restrict(whole, area):
            found = found[np.isin(found.labels, list(now.classes))]
            samples.append(sample)
            labels = np.array([position[key] for key in found.labels.tolist()], int)
            results.append(replace(found, labels=labels, corners=None))
            points |= any(mark.point for mark in marks)
    if all(sample.annotations.ignored.all() for sample in samples):
        return None
    metrics = score(
        samples, results, [x.name for x in now.classes.values()], PROTOCOLS["points" if points else "dense"]
    )
    return {"AP50": metrics.summary["AP50"], "patches": len(samples), "objects": metrics.objects}
