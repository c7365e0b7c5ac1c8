"""Marks each detection as a true positive, a false positive or ignored, at one IoU threshold."""

from dataclasses import dataclass

import numpy as np

from motes.evaluation.matching import Matcher
from motes.evaluation.protocols import Protocol
from motes.evaluation.tables import Found, Objects

OPERATING_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Detections take objects by descending score, so an outcome holds at every threshold that keeps the detection.

    Attributes:
        wanted: for each object, whether it is to be found.
        counted: for each detection, whether it is a hit or a false positive.
        targets: for each detection, the object that it found, or -1.
    """

    objects: Objects
    found: Found
    protocol: Protocol
    wanted: np.ndarray
    counted: np.ndarray
    targets: np.ndarray

    @property
    def hits(self) -> np.ndarray:
        return self.targets >= 0

    def missed(self, kept: np.ndarray) -> np.ndarray:
        """For each object, whether it is wanted and none of the `kept` detections found it."""
        missed = self.wanted.copy()
        missed[self.targets[kept & self.hits]] = False
        return missed


def judge(objects: Objects, found: Found, protocol: Protocol, matcher: Matcher) -> Outcomes:
    scope = protocol.scope
    (outcome,) = matcher.match(scope, [OPERATING_IOU])
    counted, targets = scope.holds(found.shapes.areas), np.full(len(found.scores), -1)
    counted[outcome.excused], counted[outcome.hits] = False, True
    targets[outcome.hits] = outcome.objects
    return Outcomes(objects, found, protocol, ~objects.ignored & scope.holds(objects.areas), counted, targets)
