"""A whole split as two flat tables, objects and detections, after a protocol's filters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Annotations, Sample
from motes.evaluation.protocols import Protocol
from motes.evaluation.regions import inside_area, outside_regions
from motes.geometry.detections import Detections
from motes.geometry.iou import Shapes
from motes.geometry.oriented import corners_to_rectangle, enclosing, rectangle_to_corners

# Half the side of the box that stands for a detection's centre, in pixels.
_SPECK = 1e-3

Parts = Sequence[Annotations] | Sequence[Detections]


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
    """Every detection within the cap, by class and then by descending score.

    Attributes:
        ranks: the place, from 0, among the detections that share a cap.
        own_labels: the classes before the protocol merged them.
        listed: rises with the image, and within it with the detection's place in the results.
    """

    shapes: Shapes
    images: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    ranks: np.ndarray
    own_labels: np.ndarray
    listed: np.ndarray


def tabulate(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: int, protocol: Protocol
) -> tuple[Objects, Found]:
    """Shapes are grouped by image and class, of which there are `classes` once the protocol has merged them."""
    pairs = [(sample, inside_area(sample, found)) for sample, found in zip(samples, detections, strict=True)]
    pairs = [pairs[at] for at in image_order(samples)]
    if protocol.regions != "crowd":
        pairs = [outside_regions(sample, found, protocol.regions) for sample, found in pairs]
    truth, results = [sample.annotations for sample, _ in pairs], [found for _, found in pairs]
    kinds = {part.corners is not None for parts in (truth, results) for part in parts if len(part.boxes)}
    oriented = protocol.oriented != "horizontal" and kinds == {True}
    return _objects(truth, classes, protocol, oriented), _found(results, classes, protocol, oriented)


def image_order(samples: Sequence[Sample]) -> list[int]:
    """The position in `samples` of each image of the tables."""
    # The official tools rank equal scores by image id or file name, so the order of `samples` must not matter.
    numbered = all(isinstance(sample.source_id, int) for sample in samples)
    return sorted(range(len(samples)), key=lambda at: (samples[at].source_id if numbered else 0, samples[at].name))


def _objects(truth: Sequence[Annotations], classes: int, protocol: Protocol, oriented: bool) -> Objects:
    shapes, images, labels = _flatten(truth, classes, protocol, oriented)
    ignored = _column(truth, "ignored", bool) | (labels == ANY_CLASS)
    areas = shapes.areas.copy()
    if shapes.corners is None:
        areas[np.array([part.areas is not None for part in truth], bool)[images]] = _column(truth, "areas", float)
    elif protocol.oriented == "rectangle":
        wide = corners_to_rectangle(shapes.corners)[:, 3].round(4) >= 2
        return Objects(shapes[wide], images[wide], labels[wide], ignored[wide], areas[wide])
    return Objects(shapes, images, labels, ignored, areas)


def _found(results: Sequence[Detections], classes: int, protocol: Protocol, oriented: bool) -> Found:
    shapes, images, labels = _flatten(results, classes, protocol, oriented)
    if protocol.by_distance:
        x1, y1, x2, y2 = shapes.sides
        centres = np.column_stack([x1 + x2, y1 + y2]) / 2
        shapes = Shapes.of(np.hstack([centres - _SPECK, centres + _SPECK]), shapes.groups, None)
    scores = _column(results, "scores", float)
    order = np.flatnonzero(labels != ANY_CLASS)  # The rest are not scored, but may use up places under a cap.
    order = order[by_group(labels[order])]
    for rows in np.split(order, np.bincount(labels[order]).cumsum()[:-1]):
        rows[:] = rows[_descending(scores[rows])]
    ranks = np.zeros(len(order), int)
    if protocol.caps:
        ranks = places(images)[order] if protocol.cap_as_listed else places(shapes.groups[order])
        capped = np.flatnonzero(ranks < protocol.caps[-1])
        order, ranks = order[capped], ranks[capped]
    own_labels = _column(results, "labels", int)[order]
    return Found(shapes[order], images[order], labels[order], scores[order], ranks, own_labels, order)


def _flatten(parts: Parts, classes: int, protocol: Protocol, oriented: bool) -> tuple[Shapes, np.ndarray, np.ndarray]:
    """The shapes that the protocol compares, their images and their classes."""
    images = np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts])
    labels = _column(parts, "labels", int)
    if protocol.one_class:
        labels = np.where(labels == ANY_CLASS, ANY_CLASS, 0)
    if oriented:
        corners = _column(parts, "corners", float, 4, 2)
        if protocol.oriented == "rectangle":
            # Rounded, so that an upright 12 by 12 square still lies on the border between two size bands.
            corners = rectangle_to_corners(corners_to_rectangle(corners)).round(6)
        boxes = enclosing(corners)
    else:
        boxes, corners = _column(parts, "boxes", float, 4), None
        if protocol.inclusive:
            boxes[:, 2:] += 1
    return Shapes.of(boxes, images * classes + labels.clip(min=0), corners), images, labels


def _column(parts: Parts, name: str, dtype: type, *shape: int) -> np.ndarray:
    """One field of all the parts that have it. A row that is not finite becomes zeros, which match nothing."""
    values = [value for part in parts if (value := getattr(part, name)) is not None]
    column: np.ndarray = np.concatenate([np.zeros((0, *shape), dtype), *values], dtype=dtype, casting="unsafe")
    if not (finite := np.isfinite(column)).all():
        column[~finite.reshape(len(column), -1).all(1)] = 0
    return column


def _descending(scores: np.ndarray) -> np.ndarray:
    """A stable sort, from two of numpy's unstable ones, which use vector instructions and are several times faster."""
    order = np.argsort(-scores)
    levels = (np.diff(scores[order], prepend=np.inf) != 0).cumsum()
    return np.sort(levels << 32 | order) & 0xFFFFFFFF


def places(groups: np.ndarray) -> np.ndarray:
    """For each entry, how many of its group come before it."""
    order = by_group(groups)
    counts = np.bincount(groups)
    result = np.empty_like(groups)
    result[order] = np.arange(len(groups)) - np.repeat(counts.cumsum() - counts, counts)
    return result


def by_group(groups: np.ndarray) -> np.ndarray:
    """A stable sort, in the smallest type that holds them, because numpy sorts 16-bit integers in linear time."""
    return np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), stable=True)
