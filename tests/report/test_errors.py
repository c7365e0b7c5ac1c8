from collections import Counter

import pytest

from motes.evaluation.analysis import confusions
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.report.errors import KINDS, MISSED, POOR_LOCATION, WRONG_CLASS, find_errors
from tests.evaluation.scenes import box, random_scenes, scene


def test_each_error_counts_once():
    objects = [(box(0, 0), 0), (box(7, 0), 1), (box(50, 0), 0), (box(100, 0), 0)]
    # The first detection also touches an object of its own class, which must not make the truck a miss.
    found = [(box(0, 0), 1, 0.9), (box(7, 0), 1, 0.9), (box(55, 0), 0, 0.9), (box(56, 0), 0, 0.8), (box(0, 70), 1, 0.9)]
    sample, found = scene(objects, found)
    errors = find_errors(assess([sample], [found], ["truck", "car"], PROTOCOLS["dense"], [0.5, 0.5]))
    kinds = [list(KINDS)[kind] for kind in errors.kinds]
    assert sorted(zip(kinds, errors.labels.tolist(), errors.boxes[:, 0].tolist(), strict=True)) == [
        ("Background", 1, 0),
        ("Extra box", 0, 56),
        ("Missed", 0, 100),
        ("Poor location", 0, 50),
        ("Wrong class", 0, 0),
    ]


@pytest.mark.parametrize("protocol", ["dense", "visdrone", "points"])
def test_errors_agree_with_recall_precision_and_the_confusion_matrix(protocol):
    assessment = assess(*random_scenes(6, extent=100), "abc", PROTOCOLS[protocol], [0.2] * 3)
    errors, metrics = find_errors(assessment), assessment.metrics
    unfound = sum(kind in (MISSED, WRONG_CLASS, POOR_LOCATION) for kind in errors.kinds)
    assert 100 * (1 - unfound / metrics.objects) == pytest.approx(metrics.summary["recall"])
    assert 100 * (1 - (errors.kinds != MISSED).sum() / assessment.kept.sum()) == pytest.approx(
        metrics.summary["precision"]
    )
    wrong = errors.kinds == WRONG_CLASS
    mixed = Counter(("abc"[a], "abc"[b]) for a, b in zip(errors.labels[wrong], errors.detected[wrong], strict=True))
    cells = {(x.labelled, x.detected): x.count for x in confusions(assessment)}
    assert mixed and mixed == {pair: count for pair, count in cells.items() if None not in pair and len(set(pair)) == 2}
