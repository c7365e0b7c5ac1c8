"""A model's second opinion on a dataset's labels, from one pass over its images."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from motes.audit.label_errors import LOWEST_SCORE, DoubtfulLabel, doubtful_labels
from motes.audit.missing_labels import MissingLabel, missing_labels
from motes.datasets.dataset import Dataset
from motes.evaluation.classes import shared_classes
from motes.evaluation.protocols import protocol_for
from motes.results.tally import Tally
from motes.utils.errors import MotesError, NothingRead, unknown

if TYPE_CHECKING:
    from motes.inference.detector import Detector

logger = logging.getLogger(__name__)

RANKS = ("doubt", "uncertainty")


class Review(NamedTuple):
    """Both lists start with what most deserves a look."""

    missing: list[MissingLabel]
    doubtful: list[DoubtfulLabel]


def review(detector: Detector, dataset: Dataset, rank: str = "doubt") -> Review:
    from motes.inference.labelled import predict_samples

    if rank not in RANKS:
        raise unknown("ranking", rank, RANKS)
    if rank == "uncertainty" and not detector.backend.info.uncertain:
        raise MotesError(f"{detector.name} gives no uncertainty to rank by: train a model with --set ldm=true")
    labels, thresholds = (
        shared_classes(detector.card.classes, detector.name, dataset, protocol_for(dataset)),
        np.array(detector.card.thresholds),
    )
    listed = [(split, sample) for split, samples in dataset.splits.items() for sample in samples if sample.readable]
    samples, tally, (missing, doubtful) = [sample for _, sample in listed], Tally(), Review([], [])
    lowest = min(LOWEST_SCORE, *detector.card.thresholds)
    # What cannot be decoded is among the dataset's problems already.
    predictions = predict_samples(detector, samples, lowest, tally.failures.append, gsd=dataset.gsd)
    with suppress(NothingRead):
        for prediction in tally.watch(predictions if samples else (), [x.path for x in samples], "predicting"):
            (split, sample), found = listed[int(prediction.name)], prediction.detections
            doubtful += doubtful_labels(sample, split, found.distinct(), dataset.classes, labels[labels >= 0])
            confident = found[(found.scores >= thresholds[found.labels]) & (labels[found.labels] >= 0)]
            missing += missing_labels(
                sample, split, replace(confident, labels=labels[confident.labels], classes=dataset.classes)
            )
    if not tally.images:
        cause = f": {tally.failures[0]}" if tally.failures else ""
        raise MotesError(f"{detector.name} could not be run on any image of {dataset.root}{cause}")
    if tally.failures:
        logger.warning("the model could not be run on %d images, such as %s", len(tally.failures), tally.failures[0])
    missing.sort(key=lambda entry: -entry.score)
    doubtful.sort(key=lambda entry: -(getattr(entry, rank) or 0))
    return Review(missing, doubtful)
