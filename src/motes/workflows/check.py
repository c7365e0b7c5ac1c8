"""What is in a dataset, what is wrong with it, and how it would be trained."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from motes.audit.check_images import check_images
from motes.audit.label_errors import DoubtfulLabel
from motes.audit.missing_labels import MissingLabel
from motes.audit.review import review
from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.loading import read_dataset
from motes.datasets.discovery.splitting import with_validation
from motes.datasets.label_options import DEFAULT_OPTIONS, LabelOptions
from motes.datasets.parsing.boxes import is_upright
from motes.datasets.problems import Problems
from motes.training.data.sizing import choose_crop, choose_scale, measure
from motes.training.holdout import holds_out
from motes.utils.ledger import Entry

SIZE_BANDS = {"under 8": 8, "8 to 16": 16, "16 to 32": 32, "32 to 96": 96, "96 and over": np.inf}
_PERCENTILES = {"least": 0, "p10": 10, "median": 50, "p90": 90, "most": 100}
# Tools disagree by a pixel on where an image starts and ends.
_EDGE_TOLERANCE = 1.001


@dataclass(frozen=True)
class Summary:
    """Counts are over all splits, and leave out what is ignored. Sizes are the square root of the area, in pixels.

    Attributes:
        splits: the images and objects of each split.
        training: the scale, the crop on each kind of device, and the images trained and validated on.
        ledger: every file, page, band, row and shape that was not simply used, with the reason.
        files_used: how many files were read.
        missing_labels: what a model found where there is no label, best first. None without a model.
        doubtful_labels: every label of a class that the model knows, the most doubtful first. None without a model.
    """

    format: str
    benchmark: str | None
    oriented: bool
    points: bool
    images: int
    objects: int
    ignored: int
    backgrounds: int
    classes: dict[str, int]
    splits: dict[str, dict[str, int]]
    sizes: dict[str, float]
    size_bands: dict[str, int]
    training: dict[str, float] | None
    problems: Problems
    ledger: list[Entry]
    files_used: int
    missing_labels: list[MissingLabel] | None
    doubtful_labels: list[DoubtfulLabel] | None


def check(
    dataset: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | None = None,
    device: str | None = None,
    rank: str = "doubt",
    options: LabelOptions = DEFAULT_OPTIONS,
) -> Summary:
    """Read every label and decode every image, and gather all problems instead of stopping at the first.

    Args:
        dataset: a folder or a label file.
        model: a model with which to look for missing and doubtful labels.
        rank: order the labels by "doubt", which is 1 - IoU with the model's box, or by the model's "uncertainty".
        options: how to read the labels.
    """
    problems = Problems(strict=False)
    return _summarise(read_dataset(Path(dataset), problems, options), problems, model, device, rank)


def _summarise(
    dataset: Dataset, problems: Problems, model: str | os.PathLike[str] | None, device: str | None, rank: str
) -> Summary:
    missing = doubtful = None
    if model is not None:
        from motes.inference.detector import load

        missing, doubtful = review(load(model, device), dataset, rank)
    samples = dataset.samples
    owners = np.repeat(np.arange(len(samples)), [len(sample.annotations.labels) for sample in samples])
    boxes = np.concatenate([sample.annotations.boxes for sample in samples])
    labels = np.concatenate([sample.annotations.labels for sample in samples])
    counted = ~np.concatenate([sample.annotations.ignored for sample in samples])

    _check_boxes(dataset, owners, boxes, labels, problems)
    check_images(dataset, problems)
    problems.record_losses()
    if not counted.any():
        problems.note("no objects", dataset.root, "there is no labelled object to train on or to score against")

    sizes = np.sqrt((boxes[counted, 2:] - boxes[counted, :2]).prod(axis=1))
    bands = np.bincount(np.searchsorted(list(SIZE_BANDS.values()), sizes, "right"), minlength=len(SIZE_BANDS))
    per_class = np.bincount(labels[counted], minlength=len(dataset.classes)).tolist()
    per_image = np.bincount(owners[counted], minlength=len(samples))
    per_split = np.split(per_image, np.cumsum([len(split) for split in dataset.splits.values()])[:-1])
    return Summary(
        format=dataset.format,
        benchmark=dataset.benchmark,
        oriented=dataset.oriented,
        points=dataset.points,
        images=len(samples),
        objects=len(sizes),
        ignored=len(labels) - len(sizes),
        backgrounds=int((per_image == 0).sum()),
        classes={name: count for name, count in zip(dataset.classes, per_class, strict=True) if count},
        splits={
            name: {"images": len(counts), "objects": int(counts.sum())}
            for name, counts in zip(dataset.splits, per_split, strict=True)
        },
        sizes={name: float(np.percentile(sizes, rank)) for name, rank in _PERCENTILES.items() if len(sizes)},
        size_bands=dict(zip(SIZE_BANDS, bands.tolist(), strict=True)),
        training=_training(dataset),
        problems=problems,
        ledger=problems.ledger.entries,
        files_used=len(problems.ledger.used),
        missing_labels=missing,
        doubtful_labels=doubtful,
    )


def _training(dataset: Dataset) -> dict[str, float] | None:
    splits = (with_validation(dataset) if holds_out(dataset) else dataset).splits
    if not (samples := [sample for sample in splits.get("train", ()) if sample.readable]):
        return None
    measured = measure(samples, dataset.gsd)
    scale = choose_scale(measured)
    crops = {f"crop_{device}": choose_crop(measured, scale, device) for device in ("cpu", "cuda")}
    return {"scale": scale, **crops, "train_images": len(samples), "val_images": len(splits.get("val", ()))}


def _check_boxes(
    dataset: Dataset, owners: np.ndarray, boxes: np.ndarray, labels: np.ndarray, problems: Problems
) -> None:
    samples = dataset.samples
    firsts = np.searchsorted(owners, np.arange(len(samples)))

    def report(kind: str, rows: np.ndarray, what: str) -> None:
        for row in rows.tolist():
            sample = samples[owners[row]]
            file, lines = sample.label_file or str(sample.path), sample.annotations.lines
            line = None if lines is None else int(lines[row - firsts[owners[row]]]) or None
            box = "the box {:g}, {:g}, {:g}, {:g}".format(*boxes[row].round(1) + 0)
            if re.search(r"(json|\.shp|\.gpkg(:.*)?)$", file, re.I):
                line, box = None, f"record {line}, {box}"
            problems.note(kind, file, "{} on {} ({} x {}) {}".format(box, sample.name, *sample.size, what), line)

    sizes = np.array([sample.size for sample in samples])[owners]
    outside = ((boxes[:, :2] < -_EDGE_TOLERANCE) | (boxes[:, 2:] > sizes + _EDGE_TOLERANCE)).any(axis=1)
    if dataset.oriented or dataset.points:
        # The corner of a rotated box may well cross the edge, and so may the square around a point.
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        outside &= ((centres < 0) | (centres > sizes)).any(axis=1) | (
            not dataset.points and is_upright(_corners(samples))
        )
    report("box outside the image", np.flatnonzero(outside), "reaches outside the image")
    report("box of no area", np.flatnonzero((boxes[:, 2:] <= boxes[:, :2]).any(axis=1)), "has no area")

    shapes = _corners(samples).reshape(-1, 8) if dataset.oriented else boxes
    table = np.ascontiguousarray(np.column_stack([owners, labels, shapes]) + 0.0)
    _, originals = np.unique(table.view(f"V{table.itemsize * table.shape[1]}").ravel(), return_index=True)
    report("duplicate box", np.setdiff1d(np.arange(len(table)), originals, True), "is a duplicate of an earlier one")


def _corners(samples: list[Sample]) -> np.ndarray:
    return np.concatenate([corners for sample in samples if (corners := sample.annotations.corners) is not None])
