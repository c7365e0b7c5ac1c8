"""Objects that a model finds where a dataset has no label."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from motes.data.dataset import Dataset, Sample
from motes.errors import MotesError, NothingRead
from motes.evaluation.protocols import protocol_for
from motes.evaluation.regions import inside_area
from motes.geometry.detections import Detections
from motes.geometry.overlap import Neighbours, Shapes
from motes.workflows.evaluate import shared_classes
from motes.workflows.tally import Tally

if TYPE_CHECKING:
    from motes.inference.detector import Detector

logger = logging.getLogger(__name__)

# A detection meets a label if they share this much of the smaller of the two.
_LEAST_SHARED = 0.25


@dataclass(frozen=True)
class MissingLabel:
    """`box` is x1, y1, x2, y2 in the pixels of the file `image`."""

    image: str
    split: str
    label: str
    score: float
    box: list[float]


def missing_labels(detector: "Detector", dataset: Dataset) -> list[MissingLabel]:
    """The detections above the model's tuned thresholds that meet no label of any class, ignored or not. Best first."""
    from motes.inference.labelled import predict_samples

    labels, thresholds = shared_classes(detector, dataset, protocol_for(dataset)), np.array(detector.card.thresholds)
    listed = [(split, sample) for split, samples in dataset.splits.items() for sample in samples if sample.readable]
    samples, tally, missing = [sample for _, sample in listed], Tally(), []
    # What cannot be decoded is among the dataset's problems already.
    predictions = predict_samples(detector, samples, thresholds.min().item(), tally.failures.append, gsd=dataset.gsd)
    with suppress(NothingRead):
        for prediction in tally.watch(predictions if samples else (), [x.path for x in samples], "predicting"):
            (split, sample), found = listed[int(prediction.name)], prediction.detections
            found = found[(found.scores >= thresholds[found.labels]) & (labels[found.labels] >= 0)]
            found = _unlabelled(sample, inside_area(sample, found))
            for label, score, box in zip(
                labels[found.labels], found.scores.tolist(), found.boxes.tolist(), strict=True
            ):
                box = [round(side, 1) for side in box]
                missing.append(MissingLabel(str(sample.path), split, dataset.classes[label], round(score, 4), box))
    if not tally.images:
        cause = f": {tally.failures[0]}" if tally.failures else ""
        raise MotesError(f"{detector.name} could not be run on any image of {dataset.root}{cause}")
    if tally.failures:
        logger.warning("the model could not be run on %d images, such as %s", len(tally.failures), tally.failures[0])
    return sorted(missing, key=lambda entry: -entry.score)


def _unlabelled(sample: Sample, found: Detections) -> Detections:
    ours, theirs = (Shapes.of(x.boxes, np.zeros(len(x.boxes)), x.corners) for x in (found, sample.annotations))
    alone = np.ones(len(found), bool)
    for rows, others, shared in Neighbours(ours, theirs).intersections():
        alone[rows[shared >= _LEAST_SHARED * np.minimum(ours.areas[rows], theirs.areas[others])]] = False
    return found[alone]
