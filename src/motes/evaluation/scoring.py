"""Labels and detections in, metrics out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Sample
from motes.evaluation.curves import average_precisions, best_thresholds
from motes.evaluation.matching import Matcher, Matches
from motes.evaluation.metrics import ClassMetrics, Metrics
from motes.evaluation.outcomes import OPERATING_IOU, Outcomes, judge
from motes.evaluation.protocols import Protocol, SizeRange
from motes.evaluation.tables import tabulate
from motes.geometry.detections import Detections

Figures = dict[str, float | None]


@dataclass(frozen=True, eq=False)
class Assessment:
    """Metrics with their workings, from which errors are analysed and models compared.

    Attributes:
        scorer: holds the detections behind AP.
        outcomes: of those behind precision and recall, which have one class an object.
        kept: which of the latter count, and reach their threshold.
    """

    metrics: Metrics
    scorer: Scorer
    outcomes: Outcomes
    kept: np.ndarray

    @property
    def names(self) -> list[str]:
        """Of the classes, once the protocol has merged them."""
        return [row.name for row in self.metrics.per_class]


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: Protocol,
    thresholds: Sequence[float | None] | None = None,
) -> Metrics:
    """Score one `Detections` for each sample, whose labels are positions in `classes`.

    Precision, recall and F1 are taken at `thresholds`, a model's lowest score for each class (None for one that it
    does not know), or else at the thresholds with the best F1.
    """
    return assess(samples, detections, classes, protocol, thresholds).metrics


def assess(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: Protocol,
    thresholds: Sequence[float | None] | None = None,
) -> Assessment:
    """`score`, with its workings."""
    names = ["all"] if protocol.one_class else classes
    scorer = Scorer(samples, detections, len(names), protocol)
    summary, precisions = scorer.summarise()
    objects = scorer.count(protocol.scope)
    # The operating point is that of default prediction, which gives each object one class.
    distinct = [found.distinct() for found in detections]
    same = sum(map(len, distinct)) == sum(map(len, detections))
    operator = scorer if same else Scorer(samples, distinct, len(names), protocol)
    best, outcomes, kept = operator.operate(objects, thresholds)
    claimed, right = (operator.by_class(operator.found.labels[rows]) for rows in (kept, kept & outcomes.hits))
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
    metrics = Metrics(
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
    return Assessment(metrics, scorer, outcomes, kept)


class Scorer:
    """One set of detections and the objects, as tables, ready to be matched."""

    def __init__(
        self, samples: Sequence[Sample], detections: Sequence[Detections], classes: int, protocol: Protocol
    ) -> None:
        self.classes, self.protocol = classes, protocol
        self.objects, self.found = tabulate(samples, detections, classes, protocol)
        self.matcher = Matcher(self.objects, self.found, protocol, min(*protocol.ious, OPERATING_IOU))

    def wanted(self, band: SizeRange, with_ignored: bool = False) -> np.ndarray:
        """Which objects are to be found."""
        objects = self.objects
        return band.holds(objects.areas) & (objects.labels != ANY_CLASS if with_ignored else ~objects.ignored)

    def count(self, band: SizeRange, with_ignored: bool = False) -> np.ndarray:
        """How many objects of each class there are to find."""
        return self.by_class(self.objects.labels[self.wanted(band, with_ignored)])

    def class_weights(self) -> np.ndarray:
        """Of each class in a mean."""
        if not self.protocol.weigh_by_images:
            return np.ones(self.classes, int)
        return self.by_class(np.unique(self.objects.shapes.groups) % self.classes)

    def summarise(self) -> tuple[Figures, np.ndarray]:
        """Every AP and AR, and the (overlaps, classes) average precisions behind the headline."""
        protocol, weights = self.protocol, self.class_weights()
        precisions, objects, matches = self._measure(protocol.scope)
        summary: Figures = {}
        for band in (protocol.scope, *protocol.bands):
            banded = precisions if band is protocol.scope else self._measure(band)[0]
            summary |= {name: _mean(banded[rows], weights) for name, rows in protocol.figures(band).items()}
        # A cap on rows as listed can remove a better detection and so free its object, hence a new match for each.
        by_cap = {f"AR{cap}": self.matcher.match(protocol.scope, protocol.ious, cap) for cap in protocol.caps[:-1]}
        for name, outcomes in (by_cap | {f"AR{max(protocol.caps, default='')}": iter(matches)}).items():
            hits = np.array([self.by_class(self.found.labels[outcome.hits]) for outcome in outcomes])
            summary[name] = _mean(hits / np.where(objects, objects, np.nan), weights)
        return summary, precisions

    def breakdown(self, band: SizeRange) -> Figures:
        """AP and the AP at each named overlap within any band, whether or not the protocol reports them."""
        precisions, names = self._measure(band)[0], self.protocol.figures(self.protocol.scope)
        return {name: _mean(precisions[rows], self.class_weights()) for name, rows in names.items()}

    def operate(
        self, objects: np.ndarray, thresholds: Sequence[float | None] | None
    ) -> tuple[list[float], Outcomes, np.ndarray]:
        """Each class's best threshold, the outcomes, and the detections kept at `thresholds` or else at the best."""
        found, outcomes = self.found, judge(self.objects, self.found, self.protocol, self.matcher)
        counted, hits = outcomes.counted, outcomes.hits
        best = best_thresholds(found.scores[counted], found.labels[counted], hits[counted], objects)
        lowest = np.array(best)[found.labels] if thresholds is None else np.array(thresholds, float)[found.own_labels]
        return best, outcomes, counted & (found.scores >= lowest)

    def _measure(self, band: SizeRange) -> tuple[np.ndarray, np.ndarray, list[Matches]]:
        protocol, found = self.protocol, self.found
        objects = self.count(band, protocol.recall_counts_ignored)
        matches = list(self.matcher.match(band, protocol.ious))
        eligible = band.holds(found.shapes.areas)
        return average_precisions(found.labels, eligible, matches, objects, protocol.recalls), objects, matches

    def by_class(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=self.classes)


def _mean(values: np.ndarray, weights: np.ndarray | int = 1) -> float | None:
    """The mean in percent of (..., classes) fractions, leaving out NaN."""
    known = ~np.isnan(values)
    if not known.any():
        return None
    return 100 * float(np.average(values[known], weights=np.broadcast_to(weights, values.shape)[known]))


def fractions(right: Any, claimed: Any, objects: Any) -> dict[str, tuple[Any, Any]]:
    """The numerator and denominator of each figure of the operating point, from counts or arrays of counts."""
    shares = {"precision": (right, claimed), "recall": (right, objects), "F1": (2 * right, claimed + objects)}
    return shares | {"count_bias": (claimed - objects, objects)}


def _shares(right: int, claimed: int, objects: int) -> Figures:
    shares = fractions(right, claimed, objects)
    return {name: float(100 * part / whole) if whole else None for name, (part, whole) in shares.items()}
