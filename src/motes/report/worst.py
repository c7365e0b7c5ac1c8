"""The images, or the windows of large ones, with the most errors, and what the viewer draws on them."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import cv2
import numpy as np

from motes.datasets.dataset import ANY_CLASS, Sample
from motes.drawing.images import viewable
from motes.evaluation.scoring import Assessment
from motes.evaluation.tables import image_order
from motes.evaluation.tide import KINDS, diagnose
from motes.geometry.iou import Shapes
from motes.io.area import extent, open_within
from motes.io.reader import Window
from motes.report.page import data_url
from motes.utils.errors import ImageError

logger = logging.getLogger(__name__)

MOST_VIEWS = 24
VIEW_SIDE = 2048
# Of text, for all pictures together.
_PICTURE_BYTES = 10_000_000
# A picture is shrunk only while its typical object keeps this side, and by this factor at most.
_CLEAR_SIDE, _MOST_SHRINK = 32, 4
# The slider goes down as far as this many more detections reach, for each model.
_MOST_FAINT = 40_000
_QUARTERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])


class ErrorView(NamedTuple):
    """A window of an image of the tables, to be shown `shrink` times smaller."""

    errors: int
    image: int
    window: Window
    shrink: float


def viewer(assessments: Sequence[Assessment], samples: Sequence[Sample]) -> dict[str, Any]:
    """The values of the template viewer.html. The first assessment decides what is worst."""
    samples = [samples[at] for at in image_order(samples)]
    views: list[ErrorView] = []
    pictures, spent = [], 0
    for view in worst_views(assessments[0], samples):
        picture = _picture(samples[view.image], view)
        if (spent := spent + len(picture or "")) > _PICTURE_BYTES and views:
            break
        views.append(view)
        pictures.append(picture)
    protocol = assessments[0].scorer.protocol
    data = {
        "classes": assessments[0].names,
        "views": [_describe(samples[view.image], view, protocol.regions != "nothing") for view in views],
        "models": [_marks(assessment, views) for assessment in assessments],
        "points": protocol.by_distance,
    }
    return {"data": data, "pictures": pictures}


def worst_views(assessment: Assessment, samples: Sequence[Sample]) -> list[ErrorView]:
    """Ranked by false alarms plus misses. `samples` are in the order of the tables."""
    outcomes, kept = assessment.outcomes, assessment.kept
    objects, found = outcomes.objects, outcomes.found
    alarms, misses = kept & ~outcomes.hits, outcomes.missed(kept)
    homes = np.concatenate([found.images[alarms], objects.images[misses]])
    errors = np.concatenate([_centres(found.shapes[alarms]), _centres(objects.shapes[misses])])
    counts = (np.bincount(rows, minlength=len(samples)) for rows in (objects.images[outcomes.wanted], homes))
    worst = np.lexsort([-count for count in counts])[:MOST_VIEWS].tolist()
    views = []
    for image in worst:
        own = objects.shapes[outcomes.wanted & (objects.images == image)]
        shrink = float(np.clip(np.median(own.areas) ** 0.5 / _CLEAR_SIDE, 1, _MOST_SHRINK)) if len(own) else 1.0
        wrong, side = errors[homes == image], round(VIEW_SIDE * shrink)
        width, height = samples[image].size
        if not samples[image].readable:  # Then the size may only be as far as the labels reach.
            _, _, x2, y2 = found.shapes[kept & (found.images == image)].sides
            width, height = math.ceil(x2.max(initial=max(width, 1))), math.ceil(y2.max(initial=max(height, 1)))
        whole = extent(samples[image].area, (width, height))
        if whole.width * whole.height <= side**2 and max(whole[2:]) <= 2 * side:
            needed = max(math.sqrt(whole.width * whole.height) / VIEW_SIDE, 1)
            views.append(ErrorView(len(wrong), image, whole, needed))
        elif len(wrong):
            windows = islice(_crowded_windows(wrong, whole, side), MOST_VIEWS // len(worst))
            views += [ErrorView(count, image, window, shrink) for window, count in windows]
        else:
            views.append(
                ErrorView(0, image, _around(_centres(own)[0] if len(own) else np.zeros(2), whole, side), shrink)
            )
    return sorted(views, key=lambda view: -view.errors)


def _crowded_windows(spots: np.ndarray, whole: Window, side: int) -> Iterator[tuple[Window, int]]:
    """Again and again, the window with most of the (N, 2) `spots` that no earlier one holds, and how many."""
    spots = spots.clip(whole[:2], np.add(whole[:2], whole[2:]))
    while len(spots):
        # Windows start every half side, so each spot lies in four of them.
        starts = (spots // (side / 2))[:, None] - _QUARTERS
        keys = starts[..., 0] + 1j * starts[..., 1]
        candidates, votes = np.unique(keys, return_counts=True)
        chosen = (keys == candidates[votes.argmax()]).any(1)
        window = _around((spots[chosen].min(0) + spots[chosen].max(0)) / 2, whole, side)
        chosen |= ((spots >= window[:2]) & (spots <= np.add(window[:2], window[2:]))).all(1)
        yield window, int(chosen.sum())
        spots = spots[~chosen]


def _around(centre: np.ndarray, whole: Window, side: int) -> Window:
    size = np.minimum(whole[2:], side)
    corner = (centre - size / 2).round().clip(whole[:2], np.add(whole[:2], whole[2:]) - size)
    return Window(*map(int, (*corner, *size)))


def _centres(shapes: Shapes) -> np.ndarray:
    x1, y1, x2, y2 = shapes.sides
    return np.column_stack([x1 + x2, y1 + y2]) / 2


def _picture(sample: Sample, view: ErrorView) -> str | None:
    if not sample.readable:
        return None
    width, height = (max(1, round(side / view.shrink)) for side in view.window[2:])
    try:
        with open_within(sample.path, sample.area) as picture:
            pixels = viewable(picture.read(view.window, (width, height)))
    except ImageError as error:
        logger.warning("%s; the report shows its boxes alone", error)
        return None
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return data_url(encoded.tobytes(), "jpeg")


def _describe(sample: Sample, view: ErrorView, with_regions: bool) -> dict[str, Any]:
    """Ignored regions come from the labels, since most protocols take them out of the tables."""
    truth = sample.annotations[(sample.annotations.labels == ANY_CLASS) & with_regions]
    regions = Shapes.of(truth.boxes, np.zeros(len(truth.boxes)), truth.corners)
    shown = _outlines(regions[_touching(regions, view.window)], False)
    return {"name": sample.name, "size": list(map(int, sample.size)), "window": view.window, "regions": shown}


def _marks(assessment: Assessment, views: Sequence[ErrorView]) -> dict[str, Any]:
    """One model's objects and detections in each view, and its hits and false alarms at each step of the slider.

    An object is [outline, class, wanted, score of its hit or null, whether that hit is kept].
    A detection is [outline, class, score, kept, "hit" or a kind of error, class of the object meant].
    """
    outcomes, metrics = assessment.outcomes, assessment.metrics
    objects, found, hits, kept = outcomes.objects, outcomes.found, outcomes.hits, assessment.kept
    # Rounded down, so that no detection rises past a step of the slider.
    scores = np.floor(found.scores * 1e4 + 1e-6) / 1e4
    steps = np.linspace(np.floor(scores.min(initial=0)), np.ceil(scores.max(initial=1)), 101).round(4)
    counted = np.where(outcomes.counted, found.images, -1)
    inside = [_rows_in(found.shapes, counted, view) for view in views]
    faint = np.sort(np.concatenate([scores[rows[~kept[rows]]] for rows in inside]))
    if len(faint) > _MOST_FAINT:
        steps = steps[min(steps.searchsorted(faint[-_MOST_FAINT - 1], "right"), len(steps) - 1) :]
    inside = [rows[kept[rows] | (scores[rows] >= steps[0])] for rows in inside]

    fates, meant = np.full(len(scores), "hit", "U4"), np.full(len(scores), -1)
    wrong = np.unique(np.concatenate([rows[~hits[rows]] for rows in inside]))
    kinds, targets = diagnose(outcomes, wrong)
    fates[wrong], meant[wrong] = np.array(KINDS)[kinds], np.append(objects.labels, -1)[targets]
    hit_scores, hit_kept = np.full(len(objects.labels), None), np.zeros(len(objects.labels), int)
    hit_scores[outcomes.targets[hits]], hit_kept[outcomes.targets[hits]] = scores[hits], kept[hits]

    def records(shapes: Shapes, rows: np.ndarray, *columns: np.ndarray) -> list[tuple[Any, ...]]:
        outlines = _outlines(shapes[rows], outcomes.protocol.inclusive)
        return list(zip(outlines, *(column[rows].tolist() for column in columns), strict=True))

    def at_steps(rows: np.ndarray) -> list[int]:
        return (rows.sum() - np.sort(scores[rows]).searchsorted(steps)).tolist()

    labelled = np.where(objects.labels == ANY_CLASS, -1, objects.images)
    of_objects = objects.labels, outcomes.wanted.astype(int), hit_scores, hit_kept
    of_found = found.labels, scores, kept.astype(int), fates, meant
    thresholds = [row.threshold for row in metrics.per_class if row.threshold is not None]
    return {
        "objects": [records(objects.shapes, _rows_in(objects.shapes, labelled, view), *of_objects) for view in views],
        "found": [records(found.shapes, rows, *of_found) for rows in inside],
        "steps": steps.tolist(),
        "start": float(np.median(thresholds or [0.5])),
        "wanted": metrics.objects,
        "hits": at_steps(hits),
        "claimed": at_steps(outcomes.counted),
        "tuned": [int((kept & hits).sum()), int(kept.sum())],
    }


def _rows_in(shapes: Shapes, images: np.ndarray, view: ErrorView) -> np.ndarray:
    rows = np.flatnonzero(images == view.image)
    return rows[_touching(shapes[rows], view.window)]


def _touching(shapes: Shapes, window: Window) -> np.ndarray:
    (x1, y1, x2, y2), (left, top, width, height) = shapes.sides, window
    return (x2 >= left) & (y2 >= top) & (x1 <= left + width) & (y1 <= top + height)


def _outlines(shapes: Shapes, inclusive: bool) -> list[list[float]]:
    """x1, y1, x2, y2, or x and y of four corners, in pixels of the whole image."""
    if shapes.corners is not None:
        return shapes.corners.reshape(-1, 8).astype(float).round(1).tolist()
    return (np.column_stack(shapes.sides) - (0, 0, inclusive, inclusive)).round(1).tolist()
