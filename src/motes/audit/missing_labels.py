"""Objects that a model finds where a dataset has no label."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from motes.datasets.dataset import Sample
from motes.evaluation.regions import inside_area
from motes.geometry.detections import Detections
from motes.geometry.iou import Neighbours, Shapes

# A detection matches a label if their intersection is at least this fraction of the smaller box.
_MIN_INTERSECTION = 0.25


@dataclass(frozen=True)
class MissingLabel:
    """`box` is x1, y1, x2, y2 in the pixels of the file `image`."""

    image: str
    split: str
    label: str
    score: float
    box: list[float]


def missing_labels(sample: Sample, split: str, found: Detections) -> Iterator[MissingLabel]:
    """An image's detections that match no label of any class, ignored or not."""
    found = _unlabelled(sample, inside_area(sample, found))
    for name, score, box in zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True):
        yield MissingLabel(str(sample.path), split, name, round(score, 4), [round(side, 1) for side in box])


def _unlabelled(sample: Sample, found: Detections) -> Detections:
    ours, theirs = (Shapes.of(x.boxes, np.zeros(len(x.boxes)), x.corners) for x in (found, sample.annotations))
    alone = np.ones(len(found), bool)
    for rows, others, shared in Neighbours(ours, theirs).intersections():
        alone[rows[shared >= _MIN_INTERSECTION * np.minimum(ours.areas[rows], theirs.areas[others])]] = False
    return found[alone]
