"""A whole split as two flat tables, objects and detections, after a protocol's filters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motes.data.dataset import ANY_CLASS, Sample
from motes.evaluation.protocols import Protocol
from motes.evaluation.regions import outside_regions
from motes.geometry.detections import Detections
from motes.geometry.oriented import corners_to_rectangle, enclosing, rectangle_to_corners
from motes.geometry.overlap import Shapes


@dataclass(frozen=True, eq=False)
class Objects:
    """Every label, regions included, in the order of the files. `areas` decides the size band."""

    shapes: Shapes
    images: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    areas: np.ndarray


@dataclass(frozen=True, eq=False)
class Found:
    """Every detection that counts, by class and then by descending score.

    Attributes:
        ranks: the place, from 0, among the detections that share a cap.
        own_labels: the classes before the protocol merged them.
    """

    shapes: Shapes
    images: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    own_labels: np.ndarray


def tabulate(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, protocol: Protocol
) -> tuple[Objects, Found]:
    """Shapes are grouped by image and class, of which there are `classes` once the protocol has merged them."""
    pairs = list(zip(samples, detections, strict=True))
    # The official tools rank equal scores by image id or file name, so the order of `samples` must not matter.
    numbered = all(isinstance(sample.source_id, int) for sample in samples)
    pairs.sort(key=lambda pair: (pair[0].source_id if numbered else 0, pair[0].name))
    if protocol.regions != "crowd":
        pairs = [outside_regions(sample, found, protocol.regions) for sample, found in pairs]
    truth, results = [sample.annotations for sample, _ in pairs], [found for _, found in pairs]
    filled = [part for part in (*truth, *results) if len(part.boxes)]
    oriented = protocol.oriented != "horizontal" and all(part.corners is not None for part in filled)

    def column(parts: Sequence[object], name: str, dtype: type, *shape: int) -> np.ndarray:
        values = [value for part in parts if (value := getattr(part, name)) is not None]
        return np.concatenate([np.zeros((0, *shape), dtype), *values], dtype=dtype, casting="unsafe")

    def flatten(parts: Sequence) -> tuple[Shapes, np.ndarray, np.ndarray]:
        images = np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts])
        labels = column(parts, "labels", np.int64)
        if protocol.one_class:
            labels = np.where(labels == ANY_CLASS, ANY_CLASS, 0)
        boxes, corners = column(parts, "boxes", np.float64, 4), None
        if oriented:
            corners = column(parts, "corners", np.float64, 4, 2)
            if protocol.oriented == "rectangle":
                corners = rectangle_to_corners(corners_to_rectangle(corners))
            boxes = enclosing(corners)
        elif protocol.inclusive:
            boxes[:, 2:] += 1
        return Shapes.of(boxes, images * classes + labels.clip(min=0), corners), images, labels

    shapes, images, labels = flatten(truth)
    areas = shapes.areas.copy()
    if not oriented:
        areas[np.array([part.areas is not None for part in truth], bool)[images]] = column(truth, "areas", np.float64)
    objects = Objects(shapes, images, labels, column(truth, "ignored", bool) | (labels == ANY_CLASS), areas)

    shapes, images, labels = flatten(results)
    scores = column(results, "scores", np.float64)
    order = np.argsort(-scores, stable=True)
    ranks = np.zeros(len(order), np.int64)
    if protocol.caps:
        if protocol.cap_as_listed:
            ranks = _places(images)
        else:
            ranks[order] = _places(shapes.groups[order])
        order = order[ranks[order] < protocol.caps[-1]]
    order = order[np.argsort(_narrow(labels[order]), stable=True)]
    own_labels = column(results, "labels", np.int64)[order]
    return objects, Found(shapes[order], images[order], labels[order], scores[order], ranks[order], own_labels)


def _places(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many of its group come before it."""
    order = np.argsort(_narrow(groups), stable=True)
    counts = np.bincount(groups)
    places = np.empty_like(groups)
    places[order] = np.arange(len(groups)) - np.repeat(counts.cumsum() - counts, counts)
    return places


def _narrow(values: np.ndarray) -> np.ndarray:
    """In the smallest type that holds them, because numpy sorts 16-bit integers in linear time."""
    return values.astype(np.min_scalar_type(values.max(initial=0)))
