"""How far the difference between two models depends on which images happened to be drawn.

Detections only compete within an image, so a resample changes no match: it counts each image a number of times.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from motes.evaluation.metrics import Comparison, Difference
from motes.evaluation.protocols import SizeRange
from motes.evaluation.scoring import Assessment, Scorer, fractions
from motes.evaluation.tables import by_group

RESAMPLES = 1000
# Resamples of fewer images are so alike that their interval would be far too narrow.
FEWEST_IMAGES = 10
_PERCENTILES = (2.5, 97.5)
_CACHED_VALUES = 1 << 16


def compare(model: Assessment, baseline: Assessment, resamples: int = RESAMPLES) -> Comparison:
    """A paired percentile bootstrap over the images of two assessments of one split."""
    draws = draw_images(model.metrics.images, resamples)
    (figures, classes), (their_figures, their_classes) = (resample(each, draws) for each in (model, baseline))
    ours, theirs = model.metrics, baseline.metrics
    summary = {
        name: difference(ours.summary[name], theirs.summary[name], values - their_figures[name])
        for name, values in figures.items()
    }
    rows = zip(ours.per_class, theirs.per_class, (classes - their_classes).T, strict=True)
    return Comparison(theirs, summary, tuple(difference(a.AP, b.AP, values) for a, b, values in rows), resamples)


def draw_images(images: int, resamples: int = RESAMPLES) -> np.ndarray:
    """(resamples, images) how often each resample holds each image. It is seeded, so all models get the same."""
    random, draws = np.random.default_rng(0), np.empty((resamples, images), np.uint8)
    for draw in draws:
        draw[:] = np.bincount(random.integers(images, size=images), minlength=images)
    return draws


def difference(ours: float | None, theirs: float | None, resampled: np.ndarray) -> Difference:
    """`ours` minus `theirs`, with the percentile interval of that difference's (R,) `resampled` values."""
    if ours is None or theirs is None:
        return Difference(None, None, None)
    known = resampled[~np.isnan(resampled)]
    low, high = np.percentile(known, _PERCENTILES).tolist() if len(known) else (None, None)
    return Difference(ours - theirs, low, high)


def resample(assessment: Assessment, draws: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The figures, each (R,), and the classes' APs, (R, classes), when (R, images) `draws` say how often each counts.

    In percent, and NaN where there is nothing to measure or the objects lie in fewer than FEWEST_IMAGES.
    """
    scorer, outcomes, kept = assessment.scorer, assessment.outcomes, assessment.kept
    protocol, objects = scorer.protocol, scorer.objects
    weights = np.ones((len(draws), scorer.classes))
    if protocol.weigh_by_images:
        holders = _by_class(*np.divmod(np.unique(objects.shapes.groups), scorer.classes), scorer.classes)
        weights = np.column_stack([_total(draws, images) for images in holders])

    def enough(images: np.ndarray) -> float:
        return 100.0 if len(np.unique(images)) >= FEWEST_IMAGES else np.nan

    figures = {}
    for band in (protocol.scope, *protocol.bands):
        wanted = scorer.wanted(band, protocol.recall_counts_ignored)
        homes = _by_class(objects.images[wanted], objects.labels[wanted], scorer.classes)
        precisions, percent = _precisions(scorer, band, homes, draws), enough(objects.images[wanted])
        for name, rows in protocol.figures(band).items():
            means = precisions[rows].mean(0)
            figures[name] = percent * _ratio(np.nansum(means * weights, 1), (weights * ~np.isnan(means)).sum(1))
        if band is protocol.scope:
            classes = precisions.mean(0) * [enough(images) for images in homes]

    found, real = outcomes.found.images, outcomes.objects.images[outcomes.wanted]
    counts = (_total(draws, images) for images in (found[kept & outcomes.hits], found[kept], real))
    return figures | {name: enough(real) * _ratio(*parts) for name, parts in fractions(*counts).items()}, classes


def _precisions(scorer: Scorer, band: SizeRange, homes: Sequence[np.ndarray], draws: np.ndarray) -> np.ndarray:
    """(overlaps, R, classes) average precisions. `homes` has, for each class, the image of each object to find."""
    found, protocol = scorer.found, scorer.protocol
    # For each overlap and detection: 1 for a hit, -1 for a false positive, 0 for neither.
    fates = np.tile(-band.holds(found.shapes.areas).astype(np.int8), (len(protocol.ious), 1))
    for fate, outcome in zip(fates, scorer.matcher.match(band, protocol.ious), strict=True):
        fate[outcome.hits], fate[outcome.excused] = 1, 0
    points = None if protocol.recalls is None else np.array(protocol.recalls)
    result = np.zeros((len(fates), len(draws), scorer.classes))
    for label, (low, high) in enumerate(pairwise(found.labels.searchsorted(np.arange(scorer.classes + 1)))):
        objects = _total(draws, homes[label])
        if (fates[:, low:high] > 0).any():
            result[..., label] = _one_class(fates[:, low:high], found.images[low:high], objects, points, draws)
        result[:, objects == 0, label] = np.nan
    return result


def _one_class(
    fates: np.ndarray, images: np.ndarray, objects: np.ndarray, points: np.ndarray | None, draws: np.ndarray
) -> np.ndarray:
    """(overlaps, R) average precisions, from detections in descending order of score."""
    # Precision rises along a run of hits, so the envelope only steps where one ends.
    stops = [_ends_of_runs(fate) for fate in fates]
    # Most detections are false positives at every overlap, and those are added up only once.
    always, marks = np.asarray((fates < 0).all(0)), np.unique(np.concatenate(stops))
    common = _counter(always, marks, images)
    overlaps = [
        (row, marks.searchsorted(ends), _counter(fate > 0, ends, images), _counter((fate < 0) & ~always, ends, images))
        for row, (fate, ends) in enumerate(zip(fates, stops, strict=True))
        if len(ends)
    ]
    result = np.zeros((len(fates), len(draws)))
    step = max(1, _CACHED_VALUES // (int((fates > 0).any(0).sum()) + int(always.sum()) // 16))
    for start in range(0, len(draws), step):
        part = slice(start, start + step)
        some, total = draws[part], objects[part].clip(min=1)
        usual = common(some)
        for row, columns, hits, further in overlaps:
            right = hits(some)
            precision = right / np.maximum(right + usual.take(columns, 1) + further(some), 1)
            envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
            recall = right / total[:, None]
            passed = recall if points is None else points.searchsorted(recall, "right") / len(points)
            result[row, part] = np.vecdot(envelope, np.diff(passed, prepend=0))
    return result


def _ends_of_runs(fate: np.ndarray) -> np.ndarray:
    """The rows just after each hit that a false positive, or nothing, follows."""
    counted = np.flatnonzero(fate)
    return counted[np.diff(fate[counted], append=-1) < 0] + 1


def _counter(chosen: np.ndarray, marks: np.ndarray, images: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from draws to (R, marks): how many `chosen` detections rank before each of the rows `marks`."""
    rows, stride = np.flatnonzero(chosen[: marks[-1]]), images.max() + 1
    # Those of one image between two marks make one term.
    terms, counts = np.unique(marks.searchsorted(rows, "right") * stride + images[rows], return_counts=True)
    homes, counts = np.append(0, terms % stride), np.append(0, counts).astype(np.int32)
    ends = (terms // stride).searchsorted(np.arange(len(marks)), "right")
    return lambda draws: (draws.take(homes, 1) * counts).cumsum(1, np.int32).take(ends, 1)


def _total(draws: np.ndarray, images: np.ndarray) -> np.ndarray:
    """(R,) how many of some things each resample holds, given the image of each."""
    homes, counts = np.unique(images, return_counts=True)
    return np.einsum("ri,i", draws.take(homes, 1), counts)


def _by_class(values: np.ndarray, labels: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.split(values[by_group(labels)], np.bincount(labels, minlength=classes).cumsum()[:-1])


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole, whole, np.nan)
