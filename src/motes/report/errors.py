"""Each error at the thresholds, counted once: a truck found as a car is one wrong class, and no miss.

worst.js pairs detections and objects in the same way, at the threshold of its slider.
"""

from typing import NamedTuple

import numpy as np

from motes.evaluation.matching import pairs_of_any_class, take_in_turn
from motes.evaluation.outcomes import OPERATING_IOU, Outcomes
from motes.evaluation.scoring import Assessment

KINDS = {
    "Missed": "a labelled object that no detection accounts for",
    "Wrong class": "an object that was found as another class",
    "Poor location": "an object whose box has the right class, but is too far off",
    "Extra box": "any other false positive on or near a labelled object",
    "Background": "a detection with no labelled object near it",
}
MISSED, WRONG_CLASS, POOR_LOCATION, EXTRA_BOX, BACKGROUND = range(len(KINDS))
_NEAR_IOU = 0.1


class Errors(NamedTuple):
    """Columns with a row for each error.

    Attributes:
        kinds: positions in KINDS.
        objects, found: rows of the tables of objects and detections, or -1 where the error has none.
        labels: the object's class, or else the detection's.
        detected: the detection's class, or -1.
        images: positions among the images of the tables.
        boxes: (N, 4) the object's box, or else the detection's.
    """

    kinds: np.ndarray
    objects: np.ndarray
    found: np.ndarray
    labels: np.ndarray
    detected: np.ndarray
    images: np.ndarray
    boxes: np.ndarray

    def worst_classes(self) -> list[int]:
        """The classes that have errors, from most to fewest."""
        counts = np.bincount(self.labels)
        return np.argsort(-counts, stable=True)[: np.count_nonzero(counts)].tolist()


def nearby_objects(outcomes: Outcomes, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of a position in `rows` of false positives and an object near it, best first, and what the pair would be.

    That is WRONG_CLASS or POOR_LOCATION if the detection could account for the object, and otherwise EXTRA_BOX.
    """
    objects, found = outcomes.objects, outcomes.found
    i, j, overlaps = pairs_of_any_class(objects, outcomes.wanted, found, rows, outcomes.protocol, _NEAR_IOU)
    same = found.labels[rows[i]] == objects.labels[j]
    return i, j, np.select([same, overlaps >= OPERATING_IOU], [POOR_LOCATION, WRONG_CLASS], EXTRA_BOX)


def best_first(outcomes: Outcomes, rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows[np.lexsort((outcomes.found.listed[rows], -outcomes.found.scores[rows]))])


def find_errors(assessment: Assessment) -> Errors:
    """False positives, best first, take unfound objects of other classes, and then those of their own."""
    outcomes, objects, found = assessment.outcomes, assessment.outcomes.objects, assessment.outcomes.found
    rows, missed = (
        best_first(outcomes, np.flatnonzero(assessment.kept & ~outcomes.hits)),
        outcomes.missed(assessment.kept),
    )
    i, j, possible = nearby_objects(outcomes, rows)
    kinds, targets = np.full(len(rows), BACKGROUND), np.full(len(rows), -1)
    kinds[i] = EXTRA_BOX
    for kind in (WRONG_CLASS, POOR_LOCATION):
        free = np.flatnonzero((possible == kind) & (targets[i] < 0) & missed[j])
        taken = free[take_in_turn(i[free], j[free])]
        kinds[i[taken]], targets[i[taken]], missed[j[taken]] = kind, j[taken], False

    left = np.flatnonzero(missed)
    kinds, targets = np.append(kinds, np.full(len(left), MISSED)), np.append(targets, left)
    rows = np.append(rows, np.full(len(left), -1))
    # Rows of the two tables put end to end.
    subjects = np.where(targets >= 0, targets, len(missed) + rows)
    labels, images = np.append(objects.labels, found.labels), np.append(objects.images, found.images)
    boxes = np.hstack([objects.shapes.sides, found.shapes.sides]).T
    detected = np.append(found.labels, -1)[rows]
    return Errors(kinds, targets, rows, labels[subjects], detected, images[subjects], boxes[subjects])
