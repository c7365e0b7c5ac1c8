"""The errors of each class: how many of each kind, and what they look like."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from motes.datasets.dataset import Sample
from motes.datasets.parsing.boxes import box_corners
from motes.drawing.images import viewable
from motes.evaluation.scoring import Assessment
from motes.evaluation.tables import places
from motes.geometry.iou import Shapes
from motes.io.area import open_within
from motes.io.reader import Window
from motes.report.crops import jpeg_url, window_around
from motes.report.errors import KINDS, WRONG_CLASS, Errors
from motes.report.page import Section, render, table
from motes.utils.errors import ImageError

logger = logging.getLogger(__name__)

MOST_CLASSES = 12
_EXAMPLES_OF_A_KIND = 4
_CROP_SIDE = 112
# A crop is this many times as wide as its object, and has at least this many of the image's pixels.
_CONTEXT, _FEWEST_PIXELS = 2.2, 40


def errors_by_class(
    assessments: Sequence[Assessment], errors: Sequence[Errors], roles: Sequence[str], samples: Sequence[Sample]
) -> Section:
    """Tables for each model, and examples for the first. `samples` are in the order of the tables."""
    note = (
        "Each error counts once, at the thresholds. An object is found, missed, found as a wrong class, or poorly "
        "located. Extra boxes and background are the remaining false positives. The classes with most errors are first."
    )
    tables = [_table(*each) for each in zip(assessments, errors, roles, strict=True)]
    return Section(
        "Errors", [note, *tables, render("examples.html", **_examples(assessments[0], errors[0], samples))], True
    )


def _table(assessment: Assessment, errors: Errors, role: str) -> Markup:
    names = assessment.names
    counts = np.zeros((len(names), len(KINDS)), int)
    np.add.at(counts, (errors.labels, errors.kinds), 1)
    order = np.argsort(-counts.sum(1), stable=True).tolist()
    rows = []
    for label in order:
        objects, kinds = assessment.metrics.per_class[label].objects, counts[label].tolist()
        taken_for = errors.detected[(errors.kinds == WRONG_CLASS) & (errors.labels == label)]
        rival = names[np.bincount(taken_for).argmax()] if len(taken_for) else None
        rows.append([names[label], objects, objects - sum(kinds[:3]), *kinds, rival])
    return table(["class", "objects", "found", *map(str.lower, KINDS), "most often taken for"], rows, role, order)


def _examples(assessment: Assessment, errors: Errors, samples: Sequence[Sample]) -> dict[str, Any]:
    """Those of one class and kind come from different images if they can, starting with the images of most errors."""
    names, classes = assessment.names, errors.worst_classes()
    readable = np.array([sample.readable for sample in samples])[errors.images]
    badness = np.bincount(errors.images)[errors.images]
    cells: dict[int, list[tuple[int, list[int]]]] = {}
    by_image = defaultdict(list)
    for label in classes[:MOST_CLASSES]:
        cells[label] = []
        for kind in range(len(KINDS)):
            rows = np.flatnonzero((errors.labels == label) & (errors.kinds == kind))
            shown = rows[readable[rows]]
            shown = shown[np.lexsort((-badness[shown], places(errors.images[shown])))][:_EXAMPLES_OF_A_KIND].tolist()
            cells[label].append((len(rows), shown))
            for row in shown:
                by_image[errors.images[row]].append(row)
    crops: dict[int, dict[str, Any]] = {}
    for image, rows_of_image in by_image.items():
        try:
            crops |= _crops(assessment, errors, samples[image], rows_of_image)
        except ImageError as error:
            logger.warning("%s; the report has no examples from it", error)
    blocks = [
        (label, names[label], [(count, [crops[row] for row in shown if row in crops]) for count, shown in kinds])
        for label, kinds in cells.items()
    ]
    return {"blocks": blocks if crops else [], "kinds": list(KINDS.items()), "more": len(classes) - len(blocks)}


def _crops(assessment: Assessment, errors: Errors, sample: Sample, rows: list[int]) -> dict[int, dict[str, Any]]:
    objects, found, crops = assessment.outcomes.objects, assessment.outcomes.found, {}
    with open_within(sample.path, sample.area) as reader:
        for row in rows:
            low, high = np.split(errors.boxes[row], 2)
            side = round(max(_CONTEXT * (high - low).max(), _FEWEST_PIXELS))
            window = window_around((low + high) / 2, side, Window(0, 0, reader.width, reader.height))
            width, height = (max(1, round(x * min(1, _CROP_SIDE / max(window[2:])))) for x in window[2:])
            detection = errors.found[row]
            crops[row] = {
                "image": sample.name,
                "window": window,
                "picture": jpeg_url(viewable(reader.read(window, (width, height)))),
                "label": _points(objects.shapes, errors.objects[row]),
                "detection": _points(found.shapes, detection),
                "caption": f"{assessment.names[errors.detected[row]]} {found.scores[detection]:.2f}"
                if detection >= 0
                else "",
            }
    return crops


def _points(shapes: Shapes, row: int) -> str:
    """The corners of one shape for an SVG polygon, or nothing for the row -1."""
    if row < 0:
        return ""
    shape = shapes[[row]]
    corners = box_corners(np.column_stack(shape.sides)) if shape.corners is None else shape.corners
    return " ".join(f"{value:.1f}" for value in corners.ravel())
