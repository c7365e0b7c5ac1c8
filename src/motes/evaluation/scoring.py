"""From matches to average precision."""

from collections.abc import Sequence

import numpy as np

from motes.data.dataset import Sample
from motes.evaluation.matching import Matcher, Matches, within
from motes.evaluation.metrics import ClassMetrics, Metrics
from motes.evaluation.protocols import Band, Protocol
from motes.evaluation.tables import Found, Objects, tabulate
from motes.evaluation.thresholds import best_thresholds
from motes.geometry.detections import Detections

_OPERATING_IOU = 0.5
_NAMED_IOUS = (0.25, 0.5, 0.7, 0.75)


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: Protocol,
    thresholds: Sequence[float] | None = None,
) -> Metrics:
    """Score one `Detections` for each sample, whose labels are positions in `classes`.

    Precision, recall and F1 are taken at `thresholds`, a model's lowest score for each class, or else at the best ones.
    """
    names = ["all"] if protocol.one_class else classes
    objects, found = tabulate(samples, detections, len(names), protocol)
    matcher = Matcher(objects, found, protocol, min(*protocol.ious, _OPERATING_IOU))
    weights = np.ones(len(names))
    if protocol.weigh_by_images:
        weights = np.bincount(np.unique(objects.shapes.groups) % len(names), minlength=len(names))
    named = {f"AP{100 * iou:.0f}": row for row, iou in enumerate(protocol.ious) if iou in _NAMED_IOUS}
    if len(protocol.ious) > 3:
        named.pop("AP70", None)

    def measure(band: Band) -> tuple[np.ndarray, np.ndarray, list[Matches]]:
        wanted = _wanted(objects, band, len(names), protocol.recall_counts_ignored)
        matches = list(matcher.match(band, protocol.ious))
        return _average_precisions(found, matches, band, wanted, protocol.recalls), wanted, matches

    precisions, wanted, matches = measure(protocol.scope)
    summary = {"AP": _mean(precisions, weights)} | {
        name: _mean(precisions[row], weights) for name, row in named.items()
    }
    for band in protocol.bands:
        banded = measure(band)[0]
        summary[f"AP{band.name}"] = _mean(banded, weights)
        if protocol.bands_by_iou:
            summary |= {f"{name}{band.name}": _mean(banded[row], weights) for name, row in named.items()}
    hits = np.concatenate([outcome.hits for outcome in matches])
    for cap in protocol.caps or (None,):
        capped = hits if cap is None else hits[found.ranks[hits] < cap]
        recalls = np.bincount(found.labels[capped], minlength=len(names)) / np.where(wanted, wanted, np.nan)
        summary[f"AR{cap or ''}"] = _mean(recalls / len(matches), weights)

    (outcome,) = matcher.match(protocol.scope, [_OPERATING_IOU])
    counted, hit = within(protocol.scope, found.shapes.areas), np.zeros(len(found.scores), bool)
    counted[outcome.excused] = False
    counted[outcome.hits] = hit[outcome.hits] = True
    scores, labels, hit = found.scores[counted], found.labels[counted], hit[counted]
    real = _wanted(objects, protocol.scope, len(names), with_ignored=False)
    best = best_thresholds(scores, labels, hit, real)
    applied = np.array(best if thresholds is None else thresholds, float)
    kept = scores >= applied[labels if thresholds is None else found.own_labels[counted]]
    claimed, right = (np.bincount(labels[rows], minlength=len(names)) for rows in (kept, kept & hit))
    summary |= _operating_point(right.sum(), claimed.sum(), real.sum())
    per_class = tuple(
        ClassMetrics(
            name,
            int(real[label]),
            _mean(precisions[:, [label]]),
            _mean(precisions[named["AP50"], [label]]) if "AP50" in named else None,
            **_operating_point(right[label], claimed[label], real[label]),
            threshold=float(applied.min() if protocol.one_class else applied[label]),
        )
        for label, name in enumerate(names)
    )
    return Metrics(
        protocol.name,
        summary,
        per_class,
        tuple(best * len(classes) if protocol.one_class else best),
        operating_point="best" if thresholds is None else "stored",
        overlap="horizontal" if found.shapes.corners is None else "oriented",
        images=len(samples),
        objects=int(real.sum()),
        detections=len(found.scores),
    )


def _wanted(objects: Objects, band: Band, classes: int, with_ignored: bool) -> np.ndarray:
    """How many objects of each class there are to find."""
    counted = within(band, objects.areas) & (objects.labels >= 0 if with_ignored else ~objects.ignored)
    return np.bincount(objects.labels[counted], minlength=classes)


def _average_precisions(
    found: Found, matches: Sequence[Matches], band: Band, wanted: np.ndarray, recalls: Sequence[float] | None
) -> np.ndarray:
    """(overlaps, classes) from 0 to 1, and NaN for a class without objects.

    The envelope of a precision-recall curve only steps at hits, so nothing here visits the other detections.
    """
    result = np.tile(np.where(wanted, 0.0, np.nan), (len(matches), 1))
    points = None if recalls is None else np.array(recalls)
    eligible = within(band, found.shapes.areas)  # Unless they match, these are the false alarms.
    before = np.concatenate([[0], eligible.cumsum()])
    starts = found.labels.searchsorted(np.arange(len(wanted) + 1))
    for row, outcome in zip(result, matches, strict=True):
        matched = [rows[eligible[rows]] for rows in (outcome.hits, outcome.excused)]
        alarms, earlier = (before[at] - sum(rows.searchsorted(at) for rows in matched) for at in (outcome.hits, starts))
        bounds = outcome.hits.searchsorted(starts)
        for label in np.flatnonzero(np.diff(bounds)):
            wrong = alarms[bounds[label] : bounds[label + 1]] - earlier[label]
            right = np.arange(1, len(wrong) + 1)
            envelope = np.maximum.accumulate((right / (right + wrong))[::-1])[::-1]
            if points is None:
                row[label] = envelope.sum() / wanted[label]
            else:
                reached = (right / wanted[label]).searchsorted(points)
                row[label] = envelope[reached[reached < len(right)]].sum() / len(points)
    return result


def _mean(values: np.ndarray, weights: np.ndarray | float = 1.0) -> float | None:
    """The mean in percent of (..., classes) fractions, leaving out NaN."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    return 100 * float(np.average(values[known], weights=np.broadcast_to(weights, values.shape)[known]))


def _operating_point(right: int, claimed: int, wanted: int) -> dict[str, float | None]:
    shares = {"precision": (right, claimed), "recall": (right, wanted), "F1": (2 * right, claimed + wanted)}
    return {name: float(100 * part / whole) if whole else None for name, (part, whole) in shares.items()}
