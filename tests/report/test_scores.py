import re
from dataclasses import replace

import numpy as np
import pytest

from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.geometry.detections import Detections
from motes.report.errors import WRONG_CLASS
from motes.report.page import Section, page, table
from tests.evaluation.scenes import box, random_scenes, scene
from tests.report.pages import page_of, viewer_data, without_pictures


def test_the_shell_escapes_every_plain_string():
    text = '<i title="x">\udcff'
    parts = [text, table([text], [[text, text]], text)]
    document = page(text, [Section(text, parts)], {text: text}, classes=[text] * 2)
    assert "<i " not in document and 'title="x"' not in document and "script-src 'none'" in document
    assert document.encode().count(b"&lt;i title=&#34;x&#34;&gt;?") == 14


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_viewer_shows_the_hits_and_errors_that_were_scored(protocol):
    samples, results = random_scenes(4, extent=100)
    metrics = score(samples, results, "abc", PROTOCOLS[protocol])
    document = page_of(without_pictures(samples), results, results, protocol=protocol)
    model = viewer_data(document)["models"][0]
    fates = [nearby for view in model["found"] for *_, kept, nearby in view if kept]
    found = [kept for view in model["objects"] for _, _, wanted, _, kept in view if wanted]
    assert (len(found), sum(found)) == (metrics.objects, fates.count(None))
    assert [sum(tally[key][-1] for tally in model["tallies"]) for key in ("correct", "claimed")] == [
        sum(found),
        len(fates),
    ]
    assert 100 * sum(found) / len(fates) == pytest.approx(metrics.summary["precision"])
    assert f'<dd class="large">{metrics.summary["AP"]:.1f}</dd>' in document
    assert not re.search(r"\b(nan|inf|None)\b", document.partition("<main>")[2].partition("<script")[0])


@pytest.mark.parametrize("protocol", ["dense", "soda-d"])
def test_no_detections_and_nothing_in_scope(protocol):
    sample, _ = scene([(box(0, 0, 90, 90), 0)], [])
    nothing = [Detections.empty()]
    assert viewer_data(page_of(without_pictures([sample]), nothing, nothing, protocol=protocol))["models"][0][
        "found"
    ] == [[]]


def test_sizes_are_shown_under_a_protocol_that_has_none():
    sample, found = scene([(box(0, 0, 6, 6), 0), (box(50, 0, 40, 40), 0)], [(box(50, 0, 40, 40), 0, 0.9)])
    document = re.sub(r"<[^>]*>", " ", page_of(without_pictures([sample]), [found], protocol="visdrone"))
    rows = {" ".join(line.split()) for line in document.splitlines()}
    assert {"verytiny 0-8 1 0.0 0.0 0.0", "medium 32-96 1 100.0 100.0 100.0"} < rows


def test_second_guesses_are_no_false_positives_in_the_viewer():
    sample, found = scene([(box(0, 0), 0)], [(box(0, 0), 1, 0.9), (box(0, 0), 0, 0.8), (box(50, 0), 1, 0.7)])
    results = [replace(found, runner_up=np.array([False, True, False]))]
    model = viewer_data(page_of(without_pictures([sample]), results, thresholds=[0.5] * 3))["models"][0]
    assert [row[1:] for row in model["found"][0]] == [[1, 0.9, 1, [[0, WRONG_CLASS]]], [1, 0.7, 1, []]]


def test_hundreds_of_classes_show_the_most_confused():
    classes = [f"kind {label}" for label in range(300)]
    places = [box(label % 20 * 20, label // 20 * 20) for label in range(300)]
    objects = [(place, label) for label, place in enumerate(places)]
    sample, found = scene(objects, [(place, 7 if label == 299 else label, 0.9) for place, label in objects])
    document = page_of(without_pictures([sample]), [found], classes=classes)
    matrix = document.partition('class="matrix"')[2].partition("</table>")[0]
    assert matrix.count('scope="row"') == 21 and ">kind 7<" in matrix and ">kind 299<" in matrix
    assert "20 classes with most errors, of 300" in document


def test_the_slider_covers_scores_in_percent():
    sample, found = scene([(box(0, 0), 0)], [(box(0, 0), 0, 0.5), (box(50, 0), 0, 0.25)])
    model = viewer_data(page_of(without_pictures([sample]), [replace(found, scores=found.scores * 200)]))["models"][0]
    assert model["steps"] == list(range(101)) and np.diff(model["tallies"][0]["claimed"][:-1]).nonzero()[
        0
    ].tolist() == [50]
