"""The images, or the windows of large ones, with the most errors, and what the viewer draws on them."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Sample
from motes.drawing.images import viewable
from motes.evaluation.scoring import Assessment
from motes.geometry.iou import Shapes
from motes.io.area import extent, open_within
from motes.io.reader import Window
from motes.report.crops import jpeg_url, window_around
from motes.report.errors import KINDS, Errors, best_first, nearby_objects
from motes.utils.errors import ImageError

logger = logging.getLogger(__name__)

MOST_VIEWS = 24
# This many classes each get their own worst image, so that the class filter has something to show for a rare one.
_MOST_CLASSES = 12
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


def viewer(assessments: Sequence[Assessment], errors: Errors, samples: Sequence[Sample]) -> dict[str, Any]:
    """The values of the template worst.html. `errors` are the first model's, and `samples` in the tables' order."""
    views: list[ErrorView] = []
    pictures, spent = [], 0
    for view in worst_views(assessments[0], errors, samples):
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
    return {"data": data, "pictures": pictures, "kinds": list(KINDS)}


def worst_views(assessment: Assessment, errors: Errors, samples: Sequence[Sample]) -> list[ErrorView]:
    """The worst image of each of the worst classes, and then those with most errors."""
    outcomes, kept = assessment.outcomes, assessment.kept
    objects, found = outcomes.objects, outcomes.found
    centres = (errors.boxes[:, :2] + errors.boxes[:, 2:]) / 2
    counts = (np.bincount(rows, minlength=len(samples)) for rows in (objects.images[outcomes.wanted], errors.images))
    classes = errors.worst_classes()[:_MOST_CLASSES]
    of_classes = [int(np.bincount(errors.images[errors.labels == label]).argmax()) for label in classes]
    worst = list(dict.fromkeys([*of_classes, *np.lexsort([-count for count in counts]).tolist()]))[:MOST_VIEWS]
    views = []
    for image in worst:
        own = objects.shapes[outcomes.wanted & (objects.images == image)]
        shrink = float(np.clip(np.median(own.areas) ** 0.5 / _CLEAR_SIDE, 1, _MOST_SHRINK)) if len(own) else 1.0
        wrong, side = centres[errors.images == image], round(VIEW_SIDE * shrink)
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
                ErrorView(0, image, window_around(_centres(own)[0] if len(own) else np.zeros(2), side, whole), shrink)
            )
    return sorted(views, key=lambda view: (view.image not in of_classes, -view.errors))


def _crowded_windows(spots: np.ndarray, whole: Window, side: int) -> Iterator[tuple[Window, int]]:
    """Again and again, the window with most of the (N, 2) `spots` that no earlier one holds, and how many."""
    spots = spots.clip(whole[:2], np.add(whole[:2], whole[2:]))
    while len(spots):
        # Windows start every half side, so each spot lies in four of them.
        starts = (spots // (side / 2))[:, None] - _QUARTERS
        keys = starts[..., 0] + 1j * starts[..., 1]
        candidates, votes = np.unique(keys, return_counts=True)
        chosen = (keys == candidates[votes.argmax()]).any(1)
        window = window_around((spots[chosen].min(0) + spots[chosen].max(0)) / 2, side, whole)
        chosen |= ((spots >= window[:2]) & (spots <= np.add(window[:2], window[2:]))).all(1)
        yield window, int(chosen.sum())
        spots = spots[~chosen]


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
    return jpeg_url(pixels)


def _describe(sample: Sample, view: ErrorView, with_regions: bool) -> dict[str, Any]:
    """Ignored regions come from the labels, since most protocols take them out of the tables."""
    truth = sample.annotations[(sample.annotations.labels == ANY_CLASS) & with_regions]
    regions = Shapes.of(truth.boxes, np.zeros(len(truth.boxes)), truth.corners)
    shown = _outlines(regions[_touching(regions, view.window)], False)
    return {"name": sample.name, "size": list(map(int, sample.size)), "window": view.window, "regions": shown}


def _marks(assessment: Assessment, views: Sequence[ErrorView]) -> dict[str, Any]:
    """One model's objects and detections in each view, and each class's tallies at each step of the slider.

    An object is [outline, class, wanted, score of its true positive or null, whether that is kept].
    A detection is [outline, class, score, kept, nearby], best first. `nearby` is null for a true positive, and else
    lists [position among the view's objects or -1, kind] as `nearby_objects` gives them.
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
    inside = [best_first(outcomes, rows[kept[rows] | (scores[rows] >= steps[0])]) for rows in inside]
    labelled = np.where(objects.labels == ANY_CLASS, -1, objects.images)
    shown = [_rows_in(objects.shapes, labelled, view) for view in views]
    hit_scores, hit_kept = np.full(len(objects.labels), None), np.zeros(len(objects.labels), int)
    hit_scores[outcomes.targets[hits]], hit_kept[outcomes.targets[hits]] = scores[hits], kept[hits]

    def records(shapes: Shapes, rows: np.ndarray, *columns: np.ndarray) -> list[tuple[Any, ...]]:
        outlines = _outlines(shapes[rows], outcomes.protocol.inclusive)
        return list(zip(outlines, *(column[rows].tolist() for column in columns), strict=True))

    def detections(rows: np.ndarray, own_objects: np.ndarray) -> list[tuple[Any, ...]]:
        positions = {row: at for at, row in enumerate(own_objects.tolist())}
        wrong = rows[~hits[rows]]
        nearby: dict[int, list[tuple[int, int]]] = {row: [] for row in wrong.tolist()}
        i, j, kinds = nearby_objects(outcomes, wrong)
        for row, target, kind in zip(wrong[i].tolist(), j.tolist(), kinds.tolist(), strict=True):
            nearby[row].append((positions.get(target, -1), kind))
        listed = records(found.shapes, rows, found.labels, scores, kept.astype(int))
        return [(*record, nearby.get(row)) for record, row in zip(listed, rows.tolist(), strict=True)]

    def at_steps(chosen: np.ndarray, own: slice) -> list[int]:
        """How many reach each step and, last, their class's own threshold."""
        passing = np.sort(scores[own][chosen[own]])
        return [*(len(passing) - passing.searchsorted(steps)).tolist(), int(kept[own][chosen[own]].sum())]

    by_class = starmap(slice, pairwise(found.labels.searchsorted(np.arange(len(metrics.per_class) + 1))))
    of_objects = objects.labels, outcomes.wanted.astype(int), hit_scores, hit_kept
    thresholds = [row.threshold for row in metrics.per_class if row.threshold is not None]
    return {
        "objects": [records(objects.shapes, rows, *of_objects) for rows in shown],
        "found": list(map(detections, inside, shown, strict=True)),
        "steps": steps.tolist(),
        "start": float(np.median(thresholds or [0.5])),
        "tallies": [
            {"objects": row.objects, "correct": at_steps(hits, own), "claimed": at_steps(outcomes.counted, own)}
            for row, own in zip(metrics.per_class, by_class, strict=True)
        ],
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
