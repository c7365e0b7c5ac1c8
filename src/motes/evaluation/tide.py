"""What each kind of error costs: TIDE (Bolya et al., ECCV 2020), with the conventions of its tool, tidecv."""

import numpy as np

from motes.evaluation.curves import average_precisions
from motes.evaluation.matching import Matcher, Matches, pairs_of_any_class
from motes.evaluation.outcomes import OPERATING_IOU, Outcomes, judge
from motes.evaluation.scoring import Figures, Scorer
from motes.evaluation.tables import by_group

KINDS = ("Cls", "Loc", "Both", "Dupe", "Bkg")
CLS, LOC, BOTH, DUPE, BKG = range(len(KINDS))
_BACKGROUND_IOU = 0.1
_RECALLS = tuple(step / 100 for step in range(101))


def diagnose(outcomes: Outcomes, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For detections that are no hits: the kind of error, as a position in KINDS, and the object meant, or -1."""
    objects, found = outcomes.objects, outcomes.found
    i, j, overlaps = pairs_of_any_class(objects, outcomes.wanted, found, rows, outcomes.protocol, _BACKGROUND_IOU)

    def closest(among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.flatnonzero(among)
        pairs = pairs[np.diff(i[pairs], prepend=-1) != 0]
        overlap, target = np.zeros(len(rows)), np.full(len(rows), -1)
        overlap[i[pairs]], target[i[pairs]] = overlaps[pairs], j[pairs]
        return overlap, target

    same = found.labels[rows[i]] == objects.labels[j]
    (own, own_target), (other, other_target) = closest(same), closest(~same)
    tests = {
        LOC: (own >= _BACKGROUND_IOU) & (own <= OPERATING_IOU),
        CLS: other >= OPERATING_IOU,
        DUPE: own > OPERATING_IOU,
        BKG: np.maximum(own, other) <= _BACKGROUND_IOU,
    }
    kinds = np.select(list(tests.values()), list(tests), BOTH)
    return kinds, np.select([np.isin(kinds, (LOC, DUPE)), kinds != BKG], [own_target, other_target], -1)


def tide(scorer: Scorer) -> Figures:
    """AP50, and the points that it gains when each kind of error alone is put right."""
    objects, found, protocol = scorer.objects, scorer.found, scorer.protocol
    outcomes = judge(objects, found, protocol, Matcher(objects, found, protocol, OPERATING_IOU, tide=True))
    hits, counted, totals = outcomes.hits, outcomes.counted, scorer.count(protocol.scope)
    kinds, meant = np.full(len(hits), -1), np.full(len(hits), -1)
    kinds[~hits], meant[~hits] = diagnose(outcomes, np.flatnonzero(~hits))

    # Once anything is put right, tidecv ranks errors before hits of the same score.
    ranking = np.lexsort((found.listed, hits, -found.scores))
    # Of the misplaced and misnamed detections of a missed object, only the best can become its hit.
    missed = outcomes.missed(hits)
    near = ranking[np.isin(kinds[ranking], (CLS, LOC))]
    near = near[missed[meant[near]]]
    reachable, first = np.unique(meant[near], return_index=True)
    missed[reachable] = False

    def ap(rows: np.ndarray, wanted: np.ndarray = totals, mended: np.ndarray = near[:0]) -> float | None:
        """Of the detections in the order of `rows`, once those `mended` have become hits."""
        labels, right = found.labels.copy(), hits.copy()
        labels[mended], right[mended] = objects.labels[meant[mended]], True
        rows = rows[by_group(labels[rows])]
        return _mean_ap(labels[rows], right[rows], wanted)

    fixed = {}
    for kind, name in enumerate(KINDS):
        mended, stays = near[first][kinds[near[first]] == kind], counted & (kinds != kind)
        stays[mended] = True
        fixed[name] = ap(ranking[stays[ranking]], mended=mended)
    ranking = ranking[counted[ranking]]
    fixed["Miss"] = ap(ranking, totals - scorer.by_class(objects.labels[missed]))
    fixed["FalsePos"] = ap(ranking[by_group(~hits[ranking])])
    fixed["FalseNeg"] = ap(ranking, scorer.by_class(found.labels[hits]))

    base = ap(np.flatnonzero(counted))
    gains: Figures = {"AP50": base}
    for name, value in fixed.items():
        least = -np.inf if name.startswith("False") else 0.0  # The order of equal scores can turn a gain into a loss.
        gains[name] = None if base is None or value is None else max(value - base, least)
    return gains


def _mean_ap(labels: np.ndarray, hits: np.ndarray, objects: np.ndarray) -> float | None:
    """In percent. Unlike in any protocol, a class with detections and no objects scores 0."""
    rows = np.flatnonzero(hits)
    outcome = Matches(rows, excused=rows[:0], objects=rows[:0])
    (precisions,) = average_precisions(labels, np.ones(len(labels), bool), [outcome], objects, _RECALLS)
    present = (objects + np.bincount(labels, minlength=len(objects))) > 0
    return 100 * float(np.nan_to_num(precisions[present]).mean()) if present.any() else None
