"""Why a score is not higher: kinds of error, confused classes and wrong counts."""

import math
from collections import Counter

import numpy as np

from motes.evaluation.matching import pairs_of_any_class, take_in_turn
from motes.evaluation.metrics import Analysis, Confusion, CountError
from motes.evaluation.outcomes import OPERATING_IOU
from motes.evaluation.scoring import Assessment
from motes.evaluation.tide import tide


def analyse(assessment: Assessment) -> Analysis:
    return Analysis(tide(assessment.scorer), confusions(assessment), count_errors(assessment))


def confusions(assessment: Assessment) -> tuple[Confusion, ...]:
    """Hits stand as they are. Then false alarms, best first, take missed objects of other classes.

    So each class's row adds up to its objects, and the diagonal gives the very precision and recall of the metrics.
    """
    verdicts, kept = assessment.verdicts, assessment.kept
    objects, found, missed = verdicts.objects, verdicts.found, verdicts.missed(kept)
    rows = np.flatnonzero(kept)
    rows = rows[np.lexsort((found.listed[rows], -found.scores[rows]))]
    targets = verdicts.targets[rows]
    i, j, _ = pairs_of_any_class(objects, missed, found, rows, verdicts.protocol, OPERATING_IOU)
    free = np.flatnonzero((targets[i] < 0) & (found.labels[rows[i]] != objects.labels[j]))
    taken = free[take_in_turn(i[free], j[free])]
    targets[i[taken]], missed[j[taken]] = j[taken], False

    names = [*assessment.names, None]
    cells = Counter(zip(np.append(objects.labels, -1)[targets].tolist(), found.labels[rows].tolist(), strict=True))
    cells.update((label, -1) for label in objects.labels[missed].tolist())
    return tuple(Confusion(names[truth], names[guess], count) for (truth, guess), count in cells.most_common())


def image_counts(assessment: Assessment) -> tuple[np.ndarray, np.ndarray]:
    """The objects and the detections in each image, all classes together."""
    verdicts, images = assessment.verdicts, assessment.metrics.images
    return (
        np.bincount(verdicts.objects.images[verdicts.wanted], minlength=images),
        np.bincount(verdicts.found.images[assessment.kept], minlength=images),
    )


def count_errors(assessment: Assessment) -> tuple[CountError, ...]:
    verdicts, names, images = assessment.verdicts, assessment.names, assessment.metrics.images
    claimed, real = verdicts.found.shapes.groups[assessment.kept], verdicts.objects.shapes.groups[verdicts.wanted]
    groups, cells = np.unique(np.concatenate([claimed, real]), return_inverse=True)
    excess = np.bincount(cells, np.repeat([1, -1], [len(claimed), len(real)]))
    by_class = [np.bincount(groups % len(names), part, len(names)) for part in (excess, abs(excess), excess**2)]
    objects, detections = image_counts(assessment)
    total = detections - objects
    sums = np.column_stack([[total.sum(), abs(total).sum(), (total**2).sum()], by_class]).T
    return tuple(
        CountError(name, float(signed / images), float(size / images), math.sqrt(square / images))
        for name, (signed, size, square) in zip(["all", *names], sums, strict=True)
    )
