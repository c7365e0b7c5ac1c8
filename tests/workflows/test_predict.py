import csv
import io
import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest

import motes
from motes.inference.pipeline import Pipeline
from motes.models.registry import PRESETS


@pytest.fixture
def photos(scenes, tmp_path):
    return shutil.copytree(scenes / "val", tmp_path / "photos")


@pytest.fixture
def predict(cli, trained):
    return lambda *arguments: cli("predict", *arguments, "--model", trained)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_command_prints_what_python_finds_and_names_its_model(predict, photos, trained):
    photo = next(photos.iterdir())
    code, out, err = predict(photo)
    found, rows = motes.load(trained).predict(photo), rows_of(out)
    assert (code, list(rows[0])) == (0, ["image", "label", "score", "x1", "y1", "x2", "y2"])
    assert [(row["image"], row["label"]) for row in rows] == [(photo.name, name) for name in found.names]
    assert [float(row["x2"]) for row in rows] == pytest.approx(found.boxes[:, 2], abs=1e-2)
    assert str(trained) in err


def test_results_counts_and_drawings_agree(predict, photos, tmp_path):
    options = "--out", tmp_path / "a.csv", "--counts", tmp_path / "n.csv", "--draw", tmp_path / "drawn"
    assert predict(photos, *options)[:2] == (0, "")
    found = Counter((row["image"], row["label"]) for row in rows_of((tmp_path / "a.csv").read_text()))
    counts = rows_of((tmp_path / "n.csv").read_text())
    assert found == Counter({(row["image"], name): int(row[name]) for row in counts for name in list(row)[1:]})
    assert sorted(path.name for path in (tmp_path / "drawn").glob("[!.]*")) == [row["image"] for row in counts]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "drawn", "n.csv", "photos"]


def test_counts_include_zeros(predict, photos, tmp_path):
    predict(photos, "--counts", tmp_path / "n.csv", "--threshold", 1)
    assert [list(row.values())[1:] for row in rows_of((tmp_path / "n.csv").read_text())] == [["0"] * 3] * 4


@pytest.mark.parametrize("output", [["a.csv"], ["a.json"], ["folder", "--format", "visdrone"]])
def test_saved_predictions_score_as_the_model_does(cli, predict, scenes, trained, tmp_path, output):
    predict(scenes / "val", "--threshold", 0.001, "--out", tmp_path / output[0], *output[1:])
    saved = json.loads(cli("eval", scenes, "--predictions", tmp_path / output[0], "--json").out)
    direct = json.loads(cli("eval", scenes, "--model", trained, "--json").out)
    assert saved["AP"] == pytest.approx(direct["AP"], abs=0.1)


def test_a_bad_image_is_named_the_rest_is_done_and_the_exit_is_not_zero(predict, photos, tmp_path):
    (photos / "0-notes.jpg").write_text("Flight 12")
    (photos / "z-half.png").write_bytes((photos / "scene-025.png").read_bytes()[:3000])
    code, _, err = predict(photos, "--counts", tmp_path / "n.csv")
    assert (code, err.count("0-notes.jpg"), err.count("z-half.png")) == (1, 1, 1)
    assert len(rows_of((tmp_path / "n.csv").read_text())) == 4


def test_earlier_results_are_replaced_only_when_asked_and_never_by_nothing(predict, photos, tmp_path):
    out = tmp_path / "a.csv"
    out.write_text("precious")
    (tmp_path / "empty.jpg").touch()
    assert "already exists" in predict(photos, "--out", out).err
    assert predict(tmp_path / "empty.jpg", "--out", out, "--overwrite").code == 1
    assert out.read_text() == "precious"
    assert predict(photos, "--out", out, "--overwrite").code == 0
    assert out.read_text().startswith("image,")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jpg"], "absent.jpg: no such file or folder"),
        (["photos", "--out", "a.xlsx"], "cannot tell a format"),
        (["photos", "--counts", "photos/scene-025.png/n.csv"], "is not a folder that can be written to"),
        (["photos", "--format", "yolo"], "needs --out"),
        (["photos", "--draw", "photos", "--overwrite"], "draw into another folder"),
        (["photos", "--out", "a.csv", "--counts", "a.csv"], "a path of its own"),
        (["photos", "--out", "a.csv", "--tile", "3"], "from 128"),
        (["photos/scene-025.png", "--out", "a.geojson"], "scene-025.png has no georeference"),
    ],
)
def test_a_mistake_gets_one_error_and_leaves_nothing(predict, photos, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    code, _, err = predict(*arguments)
    assert (code, err.count("error:")) == (1, 1)
    assert message in err
    assert list(tmp_path.iterdir()) == [photos]


def test_counts_and_drawings_can_lie_in_the_folder_of_results(predict, photos, tmp_path):
    out = tmp_path / "out"
    assert (
        predict(photos, "--out", out, "--format", "yolo", "--counts", out / "n.csv", "--draw", out / "drawn").code == 0
    )
    assert (len(list(out.glob("scene*.txt"))), len(list(out.glob("drawn/*.png"))), (out / "n.csv").exists()) == (
        4,
        4,
        True,
    )


def test_drawings_inside_the_source_folder_are_not_counted_by_the_next_run(predict, photos):
    expected = predict(photos).out
    for _ in range(2):
        assert predict(photos, "--draw", photos / "drawn", "--overwrite").code == 0
    assert predict(photos).out == expected


@pytest.mark.parametrize("labels", ["dota", "visdrone", "voc", "yolo"])
@pytest.mark.parametrize("results", ["voc", "yolo", "visdrone"])
def test_results_inside_a_dataset_are_not_taken_for_its_labels(cli, predict, scenes, tmp_path, labels, results):
    data = tmp_path / "data"
    cli("convert", scenes / "annotations/instances_val.json", data, "--format", labels)
    (data / "data.yaml").unlink(missing_ok=True)
    expected = [sample.annotations.boxes.tolist() for sample in motes.open_dataset(data).samples]
    assert predict(scenes / "val", "--out", data / "a-run", "--format", results).code == 0
    assert [sample.annotations.boxes.tolist() for sample in motes.open_dataset(data).samples] == expected


KILLED = """
import os, sys
from motes.cli.app import main
from motes.inference.pipeline import Pipeline
from motes.results import resume
resume._COMMIT_EVERY_SECONDS = 0
conclude = Pipeline._merge
Pipeline._merge = lambda self, job: os._exit(9) if "028" in job.source.name else conclude(self, job)
main(sys.argv[1:])
"""


@pytest.mark.parametrize(("change", "redone"), [([], 2), (["--threshold", "0.5"], 4)])
def test_a_killed_run_resumes_unless_its_settings_changed(
    predict, trained, photos, tmp_path, monkeypatch, change, redone
):
    out = tmp_path / "results/a.csv"
    killed = subprocess.run([sys.executable, "-c", KILLED, "predict", photos, "--model", trained, "--out", out])
    assert (killed.returncode, out.exists()) == (9, False)
    shutil.copy(photos / "scene-027.png", photos / "scene-026.png")
    expected = predict(photos, *change).out

    done, conclude = [], Pipeline._merge
    monkeypatch.setattr(Pipeline, "_merge", lambda self, job: done.append(job) or conclude(self, job))
    assert predict(photos, "--out", out, *change).code == 0
    assert (len(done), out.read_text()) == (redone, expected)
    assert not list(out.parent.glob("*resume*"))


def test_models_lists_every_preset_with_its_cost(cli):
    costs = {row["name"]: row for row in json.loads(cli("models", "--json").out)}
    assert list(costs) == list(PRESETS)
    assert costs["dernet-s"]["parameters"] == pytest.approx(1.3e6, rel=0.02)
    assert costs["dernet-s"]["gflops"] == pytest.approx(13.3, rel=0.05)


def test_the_demo_trains_scores_and_draws(cli, tmp_path):
    code, out, _ = cli("demo", "--out", tmp_path, "--minutes", 0.05)
    assert (code, len(list((tmp_path / "drawn").glob("[!.]*")))) == (0, 8)
    assert [line.split()[0] for line in out.splitlines()[:5]] == ["class", "sheep", "car", "bush", "all"]
    assert cli("demo", "--out", tmp_path).code == 1


def test_help_loads_nothing_heavy():
    program = "import sys, motes.cli.app; print({'torch', 'numpy', 'cv2', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"
