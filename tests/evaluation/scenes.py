"""Labelled scenes for the tests and the benchmark of scoring, and what pycocotools makes of them."""

import contextlib
import io
from pathlib import Path

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Annotations, Sample
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.geometry.detections import Detections
from motes.geometry.oriented import enclosing


def scene(objects, detections, name="a.jpg"):
    """One image from rows (shape, label[, ignored]) and (shape, label, score). A shape is a box or four corners."""

    def shapes(rows):
        values = np.array([row[0] for row in rows], float)
        return (enclosing(values), values) if values.ndim == 3 else (values.reshape(-1, 4), None)

    def column(rows, position, dtype):
        return np.array([(*row, False)[position] for row in rows], dtype)

    (boxes, corners), (found, outlines) = shapes(objects), shapes(detections)
    labels = column(objects, 1, int)
    truth = Annotations(boxes, labels, column(objects, 2, bool) | (labels == ANY_CLASS), corners)
    result = Detections(found, column(detections, 2, float), column(detections, 1, int), corners=outlines)
    return Sample(Path(name), name, (1000, 1000), truth), result


def scored(protocol, *scenes, thresholds=None):
    return score(
        [sample for sample, _ in scenes], [found for _, found in scenes], "abc", PROTOCOLS[protocol], thresholds
    )


def box(x, y, width=10, height=10):
    return x, y, x + width, y + height


def random_scenes(seed, images=6, classes=3, objects=25, detections=60, extent=120):
    """Whole-pixel boxes and coarse scores, so that overlaps, areas and scores tie. Some images are empty."""
    rng = np.random.default_rng(seed)

    def boxes(count):
        corner = rng.integers(0, extent, (count, 2))
        size = rng.choice([4, 8, 12, 16, 20, 32, 40, 96, 110], (count, 1)) + rng.choice([0, 0, 0, 1, 4], (count, 2))
        return np.hstack([corner, corner + size]).astype(float)

    samples, results = [], []
    for image in rng.permutation(images).tolist():
        count, guesses = (int(rng.integers(1, most + 1) * (rng.random() > 0.15)) for most in (objects, detections))
        truth, labels = boxes(count), rng.integers(0, classes, count)
        twins = rng.integers(0, max(count, 1), count // 3)
        truth[: len(twins)], labels[: len(twins)] = truth[twins] + rng.integers(0, 2, (len(twins), 4)), labels[twins]
        found, guessed = boxes(guesses), rng.integers(0, classes, guesses)
        if count:
            near = np.flatnonzero(rng.random(guesses) < 0.75)
            source = rng.integers(0, count, len(near))
            found[near], guessed[near] = truth[source] + rng.integers(-1, 2, (len(near), 4)), labels[source]
        ignored = rng.random(count) < 0.15
        labels[ignored & (rng.random(count) < 0.3)] = ANY_CLASS
        areas = (truth[:, 2:] - truth[:, :2]).prod(1) * rng.choice([1, 1, 0.6], count)
        annotations = Annotations(truth, labels, ignored, areas=areas)
        samples.append(Sample(Path(f"{image}.jpg"), f"{image}.jpg", (256, 256), annotations, source_id=5 * image + 1))
        results.append(Detections(found, rng.integers(1, 20, guesses) / 20, guessed))
    return samples, results


def as_coco(samples, results, classes):
    """The labels and the results in COCO's format, with each ignored region as a crowd of every class."""

    def record(sample, box, label, **fields):
        x1, y1, x2, y2 = box
        return {"image_id": sample.source_id, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], **fields}

    labelled, found = [], []
    for sample, result in zip(samples, results, strict=True):
        truth = sample.annotations
        columns = (column.tolist() for column in (truth.boxes, truth.labels, truth.ignored, truth.areas))
        for box, label, ignored, area in zip(*columns, strict=True):
            for each in range(classes) if label == ANY_CLASS else [label]:
                labelled.append(record(sample, box, each, area=area, iscrowd=int(ignored), id=len(labelled) + 1))
        rows = zip(result.boxes.tolist(), result.labels.tolist(), result.scores.tolist(), strict=True)
        found += [record(sample, box, label, score=score) for box, label, score in rows]
    images = [{"id": sample.source_id} for sample in samples]
    categories = [{"id": label, "name": str(label)} for label in range(classes)]
    return {"info": {}, "images": images, "categories": categories, "annotations": labelled}, found


def run_pycocotools(dataset, found, **parameters):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = dataset
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        vars(evaluation.params).update(parameters)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval


def percent(values):
    """The mean of one of pycocotools' arrays, in which -1 stands for nothing to measure."""
    return 100 * values[values > -1].mean() if (values > -1).any() else None
