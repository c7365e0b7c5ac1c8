"""Why a score is not higher: kinds of error, confused classes and wrong counts."""

from collections import Counter

import numpy as np

from motes.evaluation.count_errors import count_errors
from motes.evaluation.matching import pairs_of_any_class, take_in_turn
from motes.evaluation.metrics import Analysis, Confusion
from motes.evaluation.outcomes import OPERATING_IOU
from motes.evaluation.scoring import Assessment
from motes.evaluation.tide import tide


def analyse(assessment: Assessment) -> Analysis:
    return Analysis(tide(assessment.scorer), confusions(assessment), count_errors(assessment))


def confusions(assessment: Assessment) -> tuple[Confusion, ...]:
    """Hits stand as they are. Then false positives, best first, take missed objects of other classes.

    So each class's row adds up to its objects, and the diagonal gives the very precision and recall of the metrics.
    """
    outcomes, kept = assessment.outcomes, assessment.kept
    objects, found, missed = outcomes.objects, outcomes.found, outcomes.missed(kept)
    rows = np.flatnonzero(kept)
    rows = rows[np.lexsort((found.listed[rows], -found.scores[rows]))]
    targets = outcomes.targets[rows]
    i, j, _ = pairs_of_any_class(objects, missed, found, rows, outcomes.protocol, OPERATING_IOU)
    free = np.flatnonzero((targets[i] < 0) & (found.labels[rows[i]] != objects.labels[j]))
    taken = free[take_in_turn(i[free], j[free])]
    targets[i[taken]], missed[j[taken]] = j[taken], False

    names = [*assessment.names, None]
    cells = Counter(zip(np.append(objects.labels, -1)[targets].tolist(), found.labels[rows].tolist(), strict=True))
    cells.update((label, -1) for label in objects.labels[missed].tolist())
    return tuple(Confusion(names[truth], names[guess], count) for (truth, guess), count in cells.most_common())
