"""Labels and detections in, metrics out."""

from collections.abc import Sequence

import numpy as np

from motes.data.dataset import ANY_CLASS, Sample
from motes.evaluation.curves import Goal, average_precisions, best_thresholds
from motes.evaluation.matching import Matcher, Matches
from motes.evaluation.metrics import ClassMetrics, Metrics
from motes.evaluation.protocols import Band, Protocol
from motes.evaluation.tables import places, tabulate
from motes.geometry.detections import Detections

_OPERATING_IOU = 0.5

Figures = dict[str, float | None]


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: Protocol,
    thresholds: Sequence[float | None] | None = None,
    goal: Goal = "f1",
) -> Metrics:
    """Score one `Detections` for each sample, whose labels are positions in `classes`.

    Precision, recall and F1 are taken at `thresholds`, a model's lowest score for each class (None for one that it
    does not know), or else at the thresholds that serve `goal` best: F1, or the count in each image.
    """
    names = ["all"] if protocol.one_class else classes
    scorer = _Scorer(samples, detections, len(names), protocol)
    summary, precisions = scorer.summarise()
    objects = scorer.count(protocol.scope)
    # The operating point is that of default prediction, which gives each object one class.
    distinct = [found.distinct() for found in detections]
    same = sum(map(len, distinct)) == sum(map(len, detections))
    operator = scorer if same else _Scorer(samples, distinct, len(names), protocol)
    best, claimed, right = operator.operate(objects, thresholds, goal)
    shown = best if thresholds is None else thresholds if len(thresholds) == len(names) else [None]
    at_half = protocol.named_ious.get("AP50")
    per_class = tuple(
        ClassMetrics(
            name,
            int(objects[label]),
            AP=_mean(precisions[:, label]),
            AP50=None if at_half is None else _mean(precisions[[at_half], label]),
            **_shares(right[label], claimed[label], objects[label]),
            threshold=shown[label],
        )
        for label, name in enumerate(names)
    )
    return Metrics(
        protocol.name,
        summary | _shares(right.sum(), claimed.sum(), objects.sum()),
        per_class,
        thresholds=tuple(best * len(classes) if protocol.one_class else best),
        operating_point="best" if thresholds is None else "stored",
        overlap="points"
        if protocol.by_distance
        else "horizontal"
        if scorer.found.shapes.corners is None
        else "oriented",
        images=len(samples),
        objects=int(objects.sum()),
        detections=len(scorer.found.scores),
    )


class _Scorer:
    def __init__(
        self, samples: Sequence[Sample], detections: Sequence[Detections], classes: int, protocol: Protocol
    ) -> None:
        self.classes, self.protocol = classes, protocol
        self.objects, self.found = tabulate(samples, detections, classes, protocol)
        self.matcher = Matcher(self.objects, self.found, protocol, min(*protocol.ious, _OPERATING_IOU))

    def count(self, band: Band, with_ignored: bool = False) -> np.ndarray:
        """How many objects of each class there are to find."""
        objects = self.objects
        counted = band.holds(objects.areas) & (objects.labels != ANY_CLASS if with_ignored else ~objects.ignored)
        return self._by_class(objects.labels[counted])

    def summarise(self) -> tuple[Figures, np.ndarray]:
        """Every AP and AR, and the (overlaps, classes) average precisions behind the headline."""
        protocol, named = self.protocol, self.protocol.named_ious.items()
        weights = (
            self._by_class(np.unique(self.objects.shapes.groups) % self.classes) if protocol.weigh_by_images else 1
        )
        precisions, objects, matches = self._measure(protocol.scope)
        summary = {"AP": _mean(precisions, weights)} | {name: _mean(precisions[row], weights) for name, row in named}
        for band in protocol.bands:
            banded = self._measure(band)[0]
            summary[f"AP{band.name}"] = _mean(banded, weights)
            if protocol.bands_by_iou:
                summary |= {name + band.name: _mean(banded[row], weights) for name, row in named}
        # A cap on rows as listed can remove a better detection and so free its object, hence a new match for each.
        by_cap = {f"AR{cap}": self.matcher.match(protocol.scope, protocol.ious, cap) for cap in protocol.caps[:-1]}
        for name, outcomes in (by_cap | {f"AR{max(protocol.caps, default='')}": iter(matches)}).items():
            hits = np.array([self._by_class(self.found.labels[outcome.hits]) for outcome in outcomes])
            summary[name] = _mean(hits / np.where(objects, objects, np.nan), weights)
        return summary, precisions

    def operate(
        self, objects: np.ndarray, thresholds: Sequence[float | None] | None, goal: Goal
    ) -> tuple[list[float], np.ndarray, np.ndarray]:
        """For each class: its best threshold, then its detections and its hits at `thresholds` or else at the best."""
        found, scope = self.found, self.protocol.scope
        (outcome,) = self.matcher.match(scope, [_OPERATING_IOU])
        counted, hits = scope.holds(found.shapes.areas), np.zeros(len(found.scores), bool)
        counted[outcome.excused] = False
        counted[outcome.hits] = hits[outcome.hits] = True
        helpful = hits[counted] if goal == "f1" else self._within_count(found.shapes.groups[counted])
        best = best_thresholds(found.scores[counted], found.labels[counted], helpful, objects, goal)
        lowest = np.array(best)[found.labels] if thresholds is None else np.array(thresholds, float)[found.own_labels]
        kept = counted & (found.scores >= lowest)
        return best, self._by_class(found.labels[kept]), self._by_class(found.labels[kept & hits])

    def _within_count(self, groups: np.ndarray) -> np.ndarray:
        """Which detections, best first, are not yet more than the objects of their image and class."""
        objects = self.objects
        real = objects.shapes.groups[~objects.ignored & self.protocol.scope.holds(objects.areas)]
        return places(groups) < np.bincount(real, minlength=groups.max(initial=0) + 1)[groups]

    def _measure(self, band: Band) -> tuple[np.ndarray, np.ndarray, list[Matches]]:
        protocol, found = self.protocol, self.found
        objects = self.count(band, protocol.recall_counts_ignored)
        matches = list(self.matcher.match(band, protocol.ious))
        precisions = average_precisions(found, band.holds(found.shapes.areas), matches, objects, protocol.recalls)
        return precisions, objects, matches

    def _by_class(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=self.classes)


def _mean(values: np.ndarray, weights: np.ndarray | int = 1) -> float | None:
    """The mean in percent of (..., classes) fractions, leaving out NaN."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    return 100 * float(np.average(values[known], weights=np.broadcast_to(weights, values.shape)[known]))


def _shares(right: int, claimed: int, objects: int) -> Figures:
    shares = {"precision": (right, claimed), "recall": (right, objects), "F1": (2 * right, claimed + objects)}
    shares["count_bias"] = claimed - objects, objects
    return {name: float(100 * part / whole) if whole else None for name, (part, whole) in shares.items()}
