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


def test_dota_equals_dotadevkit(real_data, tmp_path):
    devkit = pytest.importorskip("dotadevkit.evaluate.task1")
    folder = real_data / "samples/dota-task1"
    # The devkit's order of equal scores changes with the processor, so it gets them a hair apart, in Motes's order.
    for file in (folder / "results").iterdir():
        rows = sorted(map(str.split, file.read_text().splitlines()), key=lambda row: row[0])
        lines = [" ".join([name, str(float(score) - 1e-9 * n), *rest]) for n, (name, score, *rest) in enumerate(rows)]
        (tmp_path / file.name).write_text("\n".join(lines))
    files = [
        str(path) for path in (tmp_path / "Task1_{:s}.txt", folder / "labelTxt/{:s}.txt", folder / "imgnamefile.txt")
    ]

    metrics = evaluate(None, folder, predictions=folder / "results")

    assert (metrics.protocol, metrics.overlap) == ("dota", "oriented")
    ours = {row.name: row.AP for row in metrics.per_class if row.AP}
    assert len(ours) == 4
    assert ours == pytest.approx({name: 100 * devkit.voc_eval(*files, name, 0.5, True)[2] for name in ours}, abs=1e-6)
