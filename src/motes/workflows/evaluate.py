"""Scoring a model, or any tool's saved predictions, on a dataset."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.discovery.splitting import has_objects
from motes.datasets.formats import visdrone
from motes.datasets.parsing.text import first_rows
from motes.evaluation.analysis import analyse
from motes.evaluation.bootstrap import FEWEST_IMAGES, compare
from motes.evaluation.classes import shared_classes
from motes.evaluation.count_errors import count_errors
from motes.evaluation.equal_counts import assess_at_equal_counts
from motes.evaluation.metrics import Metrics
from motes.evaluation.protocols import Protocol, find_protocol, protocol_for
from motes.evaluation.scoring import Assessment, assess
from motes.evaluation.splits import choose_split
from motes.geometry.detections import Detections
from motes.inference.config import BackendName, OtherSettings, PredictConfig, with_settings
from motes.inference.detector import Detector, as_detector
from motes.inference.labelled import predict_samples
from motes.inference.pipeline import SAME_OBJECT_IOU
from motes.results.files import read_predictions
from motes.results.tally import Tally
from motes.utils.errors import ImageError, MotesError, NothingRead
from motes.utils.files import write_text
from motes.utils.outputs import claim_outputs

logger = logging.getLogger(__name__)

LOWEST_SCORE = 0.001


def evaluate(
    model: Detector | str | os.PathLike[str] | None,
    dataset: Dataset | str | os.PathLike[str],
    *,
    predictions: str | os.PathLike[str] | None = None,
    split: str | None = None,
    protocol: Protocol | str | None = None,
    device: str | None = None,
    backend: BackendName | None = None,
    config: PredictConfig | None = None,
    baseline_model: Detector | str | os.PathLike[str] | None = None,
    baseline_predictions: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **settings: Unpack[OtherSettings],
) -> Metrics:
    """Score a model or saved predictions.

    Args:
        model: a detector or a model file. None stands for the bundled weights, unless `predictions` are given.
        predictions: COCO results, a benchmark's submission files, or anything that `motes predict` writes.
        split: train, val, test or all. The default is val, else test. A dataset with neither scores a model on the
            images that it was not trained on, and saved predictions on every image. A model's training images are
            left out of val and test.
        protocol: the rules. The default is the benchmark's own, or `dense` for any other dataset.
        device, backend: as for `motes.load`.
        config, settings: see `PredictConfig`. They apply to the baseline model too. mAP takes every box down to a
            score of 0.001, so there is no `threshold`. Choose the classes with `motes.open_dataset`.
        baseline_model, baseline_predictions: score this too, and give the differences from it in `comparison`.
        report: write an HTML page that explains the scores here, and give its figures in `analysis`.
        overwrite: replace an earlier report.
    """
    config = with_settings(config, settings)
    if config.threshold is not None:
        raise MotesError("evaluation takes no `threshold`, because mAP needs the boxes of every score")
    if config.classes is not None:
        raise MotesError("to score only some `classes`, choose them in motes.open_dataset()")
    if predictions is not None and (model is not None or (config != PredictConfig() and baseline_model is None)):
        raise MotesError("`predictions` are scored as they were saved: give them without a model or its settings")
    if baseline_model is not None and baseline_predictions is not None:
        raise MotesError("give `baseline_model` or `baseline_predictions`, not both")
    if report is not None and (Path(report).suffix.lower() not in (".html", ".htm") or Path(report).is_dir()):
        raise MotesError(f"a report is one file that ends in .html, which {report} is not")
    rules = find_protocol(protocol) if isinstance(protocol, str) else protocol
    data = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    rules = rules or protocol_for(data)
    # Both are opened before either is run, so that a mistake in the second is reported at once.
    entrants: list[Detector | Path] = [
        as_detector(model, device, backend) if predictions is None else Path(predictions)
    ]
    if baseline_model is not None:
        entrants.append(as_detector(baseline_model, device, backend))
    elif baseline_predictions is not None:
        entrants.append(Path(baseline_predictions))
    cards = [(entrant.name, entrant.card) for entrant in entrants if not isinstance(entrant, Path)]
    data, split, trained_images = choose_split(data, split, cards)
    if not has_objects(data.split(split)):
        raise MotesError(f"the {split} split of {data.root} has no labelled objects to score against")
    jobs = [_job(entrant, data, split, rules, config) for entrant in entrants]
    with claim_outputs(report, inputs=data.inputs if report else (), overwrite=overwrite):
        # Saved predictions take their operating point from a model that they are compared with, so it runs first.
        models = {at: jobs[at](None) for at, entrant in enumerate(entrants) if not isinstance(entrant, Path)}
        assessments = (models.get(at) or job(next(iter(models.values()), None)) for at, job in enumerate(jobs))
        ours, *others = (_with(x, counting=count_errors(x), trained_images=trained_images) for x in assessments)
        if report is not None:
            ours, *others = (_with(each, analysis=analyse(each)) for each in (ours, *others))
        if others:
            ours = _compared(ours, others[0])
        if report is not None:
            from motes.report.scores import report as page

            write_text(Path(report), page(data, [ours, *others]))
            logger.info("wrote %s", report)
    return ours.metrics


def _job(
    entrant: Detector | Path, data: Dataset, split: str, rules: Protocol, config: PredictConfig
) -> Callable[[Assessment | None], Assessment]:
    """Read saved predictions or match a model's classes, and return the function that scores them."""
    samples = data.split(split)
    if isinstance(entrant, Path):
        saved = read_predictions(entrant, data, split)
        if rules.cap_as_listed:
            saved = _as_submitted(saved, entrant)

        def score(model: Assessment | None) -> Assessment:
            if model:
                assessment = assess_at_equal_counts(samples, saved, data.classes, model, SAME_OBJECT_IOU)
            else:
                assessment = assess(samples, saved, data.classes, rules)
            return _with(assessment, split=split, model=str(entrant))

        return score

    detector = entrant
    labels = shared_classes(detector.card.classes, detector.name, data, rules)
    stored = dict(zip(labels.tolist(), detector.card.thresholds, strict=True))
    thresholds = [stored.get(label) for label in range(len(data.classes))]

    def run(_: Assessment | None) -> Assessment:
        results = _predict(detector, samples, replace(config, gsd=config.gsd or data.gsd))
        found = [_relabel(results.get(at, Detections.empty()), labels, data.classes) for at in range(len(samples))]
        assessment = assess(samples, found, data.classes, rules, thresholds)
        return _with(assessment, split=split, model=detector.name, unreadable=len(samples) - len(results))

    return run


def _with(assessment: Assessment, **changes: Any) -> Assessment:
    return replace(assessment, metrics=replace(assessment.metrics, **changes))


def _compared(ours: Assessment, baseline: Assessment) -> Assessment:
    comparison = compare(ours, baseline)
    if comparison.summary["AP"].low is None:
        logger.warning("the differences have no intervals, since fewer than %d images hold objects", FEWEST_IMAGES)
    if (kind := ours.metrics.overlap) != baseline.metrics.overlap:
        logger.warning("the model is scored on %s boxes and the baseline is not, so they are not alike", kind)
    return _with(ours, comparison=comparison)


def _as_submitted(found: list[Detections], path: Path) -> list[Detections]:
    """VisDrone's toolkit takes its own files in their order. Any other format is sorted, as a submission would be."""
    if all((np.diff(part.scores) <= 0).all() for part in found):
        return found
    texts = path.rglob("*.txt") if path.is_dir() else [path] if path.suffix == ".txt" else []
    if not any(map(visdrone.is_row, first_rows(map(str, texts)))):
        return [_best_first(part) for part in found]
    logger.warning("%s is not sorted by score: like the official toolkit, the caps take each file's first rows", path)
    return found


def _best_first(found: Detections) -> Detections:
    return found[np.argsort(-found.scores, stable=True)]


def _relabel(found: Detections, labels: np.ndarray, classes: tuple[str, ...]) -> Detections:
    found = replace(found, labels=labels[found.labels], classes=classes)
    return _best_first(found[found.labels >= 0])


def _predict(detector: Detector, samples: Sequence[Sample], config: PredictConfig) -> dict[int, Detections]:
    """The detections in each image that can be read, by the position of its sample."""
    if not any(sample.readable for sample in samples):
        raise MotesError(f"the split's images are missing or unusable, such as {samples[0].path}")
    if unusable := sum(not sample.readable for sample in samples):
        logger.warning("%d images of the split are missing or unusable; their objects count as missed", unusable)

    def skip(error: ImageError) -> None:
        logger.warning("%s; its objects count as missed", error)

    lowest = min(LOWEST_SCORE, *detector.card.thresholds)
    predictions = predict_samples(detector, samples, lowest, skip, config)
    try:
        watched = Tally().watch(predictions, [sample.path for sample in samples], "evaluating")
        return {int(prediction.name): prediction.detections for prediction in watched}
    except NothingRead:
        raise MotesError(f"{detector.name} could not be run on any of the {len(samples)} images") from None
