"""Against what the benchmarks' own tools give on sample data."""

import json

import pytest

from motes.workflows.evaluate import evaluate


def test_visdrone_equals_the_toolkit(real_data):
    folder = real_data / "samples/visdrone-metric"
    cases = json.loads((folder / "expected.json").read_text())
    assert len(cases) == 21
    for case, expected in cases.items():
        metrics = evaluate(None, folder / case, predictions=folder / case / "results")
        assert metrics.protocol == "visdrone"
        assert {name: metrics.summary[name] for name in expected} == pytest.approx(expected, abs=1e-6), case


def test_dota_equals_dotadevkit(real_data):
    devkit = pytest.importorskip("dotadevkit.evaluate.task1")
    folder = real_data / "samples/dota-task1"
    files = [str(folder / name) for name in ("results/Task1_{:s}.txt", "labelTxt/{:s}.txt", "imgnamefile.txt")]

    metrics = evaluate(None, folder, predictions=folder / "results")

    assert (metrics.protocol, metrics.overlap) == ("dota", "oriented")
    ours = {row.name: row.AP for row in metrics.per_class if row.AP}
    assert len(ours) == 4
    assert ours == pytest.approx({name: 100 * devkit.voc_eval(*files, name, 0.5, True)[2] for name in ours}, abs=1e-6)
