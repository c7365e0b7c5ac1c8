import csv
import json
import shutil
import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import motes
from motes.datasets.dataset import Dataset
from motes.datasets.synthetic import write_scenes
from motes.geometry.oriented import corners_to_rectangle, enclosing, rectangle_to_corners
from motes.models.serialization import read_tensors
from motes.training import trainer, validation
from motes.training.folder import RunFolder
from tests.made import SMALL, painted, saved_sample

SET_SMALL = [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]


def brief(dataset, out, **options):
    return motes.train(dataset, **{"out": out, "epochs": 0.02, "settings": SMALL, "device": "cpu"} | options)


def test_a_run_learns_and_leaves_its_scores_its_log_and_its_events(trained, scenes):
    detector = motes.load(trained)
    assert motes.evaluate(detector, scenes).summary["AP50"] == pytest.approx(detector.card.scores["AP50"], abs=0.5)
    assert detector.card.scores["AP50"] > 75
    with (trained.parent / "metrics.csv").open() as file:
        losses = [float(row["loss/box"]) for row in csv.DictReader(file) if row["loss/box"]]
    assert losses[-1] < 0.6 * losses[0]
    events = EventAccumulator(str(trained.parent / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss/box")] == pytest.approx(losses)


@pytest.mark.parametrize("ids", [(0, 1, 2), (1, 2, 3), (3, 7, 90)])
def test_category_ids_survive_training_saving_and_coco_output(cli, tmp_path, ids):
    write_scenes(tmp_path / "data", {"train": 2, "val": 1}, ids)
    model = cli("train", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 0.3, *SET_SMALL).out.strip()
    assert model == str(tmp_path / "run/model.safetensors")
    assert (
        cli("predict", tmp_path / "data/val", "--model", model, "--threshold", 0, "--out", tmp_path / "a.json").code
        == 0
    )
    result = json.loads((tmp_path / "a.json").read_text())
    assert [(c["id"], c["name"]) for c in result["categories"]] == list(zip(ids, ("sheep", "car", "bush"), strict=True))
    assert {annotation["category_id"] for annotation in result["annotations"]} == set(ids)


KILLABLE = """
import sys, motes, motes.training.trainer
from tests.made import SMALL
motes.training.trainer.SAVE_EVERY_SECONDS = 0
rolling = SMALL | {"cache_mb": 2.5, "scale": 1}
motes.train(sys.argv[1], out=sys.argv[2], epochs=0.6, settings=rolling, resume=True, device="cpu")
"""


def test_a_run_killed_twice_ends_with_the_weights_of_an_unbroken_one(scenes, tmp_path, pytestconfig):
    def start(out):
        return subprocess.Popen([sys.executable, "-c", KILLABLE, scenes, out], cwd=pytestconfig.rootpath)

    assert start(tmp_path / "whole").wait() == 0
    folder = RunFolder(tmp_path / "broken")
    for step in (3, 20):
        process = start(folder.path)
        while not (folder.state.exists() and folder.load_state()[0].step >= step):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
        process.wait()
        assert not folder.load_state()[0].finished
    assert start(folder.path).wait() == 0
    torch.testing.assert_close(
        *(read_tensors(tmp_path / run / "model.safetensors")[0] for run in ("whole", "broken")), rtol=0, atol=0
    )


def test_resuming_restores_randomness_inside_the_network(scenes, tmp_path, monkeypatch):
    """DERNet drops paths at random."""
    options = {"model": "dernet-s", "epochs": 0.015, "settings": {"crop": 64, "batch": 2, "scale": 1}}
    monkeypatch.setattr(trainer, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(validation, "MOST_IMAGES", 1)
    whole, step = brief(scenes, tmp_path / "whole", **options), trainer.Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer.Trainer, "step", lambda self: 1 / 0 if self._run.step == 2 else step(self))
        brief(scenes, tmp_path / "broken", **options)
    resumed = motes.train(scenes, out=tmp_path / "broken", resume=True, device="cpu")
    torch.testing.assert_close(read_tensors(resumed.path)[0], read_tensors(whole.path)[0], rtol=0, atol=0)


def test_the_best_validation_is_the_model_kept(scenes, tmp_path, monkeypatch):
    marks, real = iter([10.0, 90.0] + [20.0] * 50), validation.assess

    def marked(*arguments):
        assessment = real(*arguments)
        assessment.metrics.summary["AP"] = next(marks)
        return assessment

    monkeypatch.setattr(validation, "assess", marked)
    monkeypatch.setattr(trainer, "_VALIDATION_FRACTION", 1e9)
    monkeypatch.setattr(trainer, "_LEAST_STEPS_BETWEEN", 3)
    assert brief(scenes, tmp_path, epochs=0.2, settings=SMALL | {"scale": 1}).card.scores["AP"] == 90
    assert next(marks) == 20


def test_a_finished_run_is_neither_overwritten_nor_changed_by_resuming(cli, scenes, tmp_path):
    before = brief(scenes, tmp_path).path.read_bytes()
    assert "already exists" in cli("train", scenes, "--out", tmp_path).err
    assert "began with epochs 0.02" in cli("train", scenes, "--out", tmp_path, "--resume", "--epochs", 5).err
    assert cli("train", scenes, "--out", tmp_path, "--resume").code == 0
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert brief(scenes, tmp_path, seed=1, overwrite=True).path.read_bytes() != before


def test_resuming_on_other_data_is_refused(scenes, tmp_path):
    brief(scenes, tmp_path / "run")
    write_scenes(tmp_path / "other", {"train": 2, "val": 1})
    with pytest.raises(motes.MotesError, match="training data is not what"):
        brief(tmp_path / "other", tmp_path / "run", resume=True)


def test_runs_without_a_folder_get_a_new_one_each(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = [brief(scenes, None, resume=resume).path.parent.name for resume in (False, False, True)]
    assert folders == [scenes.name, f"{scenes.name}-2", f"{scenes.name}-2"]


def test_fine_tuning_keeps_what_was_learnt_under_other_classes(trained, scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    for file in (tmp_path / "data/annotations").iterdir():
        file.write_text(file.read_text().replace('"sheep"', '"goat"'))
    tuned = brief(
        tmp_path / "data", tmp_path / "run", model=motes.load(trained), settings={"crop": 64, "scale": 1, "lr": 1e-4}
    )
    goat, car, _ = motes.evaluate(tuned, tmp_path / "data").per_class
    assert tuned.card.classes == ("goat", "car", "bush")
    assert goat.AP50 < 30 < 60 < car.AP50


def test_bad_images_are_named_and_training_goes_on(cli, scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    cut, missing = sorted((tmp_path / "data/train").iterdir())[:2]
    in_validation = next((tmp_path / "data/val").iterdir())
    for path in (cut, in_validation):
        path.write_bytes(path.read_bytes()[:2000])
    missing.unlink()
    outcome = cli("train", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 0.02, *SET_SMALL)
    assert outcome.code == 0
    assert all(path.name in outcome.err for path in (cut, missing, in_validation))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "mote-x"], "unknown preset 'mote-x'"),
        (["--model", "gone.safetensors"], "no such model file"),
        (["--set", "speed=11"], "unknown setting 'speed'"),
        (["--set", "lr"], "KEY=VALUE"),
        (["--minutes", 1, "--epochs", 1], "not both"),
        (["--minutes", 0], "above 0"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(cli, scenes, tmp_path, options, message):
    code, _, err = cli("train", scenes, "--out", tmp_path / "run", *options)
    assert (code, len(err.splitlines())) == (1, 1)
    assert message in err
    assert not (tmp_path / "run").exists()


def test_the_papers_recipe_fits_images_and_uses_distributions(scenes, tmp_path):
    card = brief(scenes, tmp_path, epochs=1, settings=SMALL | {"recipe": "paper", "imgsz": 96, "lr": 0.01}).card
    assert (card.imgsz, card.architecture["bins"], card.architecture["overlap"]) == (96, 16, "ciou")
    assert RunFolder(tmp_path).load_state()[0].step == 24 / SMALL["batch"]


def fitted(samples, tmp_path, oriented=False):
    dataset = Dataset(tmp_path, "made", ("thing",), (0,), {"train": samples[1:], "val": samples[:1]}, oriented)
    return brief(dataset, tmp_path / "run", epochs=50, settings=SMALL | {"lr": 0.01, "flip": False})


def test_objects_at_1100_on_a_background_of_1050_are_learnt(tmp_path):
    random, samples = np.random.default_rng(0), []
    for index in range(5):
        corners = np.array([(x, y) for x in (8, 48, 88) for y in (8, 48, 88)]) + random.integers(0, 16, (9, 2))
        boxes = np.hstack([corners, corners + 14])
        pixels = random.normal(1050, 5, (128, 128)) + painted((128, 128), boxes, 50)
        samples.append(saved_sample(tmp_path / f"{index}.png", pixels.astype(np.uint16), boxes))
    assert fitted(samples, tmp_path).card.scores["AP50"] > 95


def test_a_model_fitted_to_squares_at_30_degrees_recovers_the_angle(tmp_path):
    random, samples = np.random.default_rng(0), []
    for index in range(5):
        centres = np.array([(x, y) for x in (18, 58, 98) for y in (18, 58, 98)]) + random.integers(0, 12, (9, 2))
        corners = rectangle_to_corners(np.column_stack([centres, np.tile([16, 16, np.radians(30)], (9, 1))]))
        pixels = cv2.fillPoly(np.zeros((128, 128), np.uint8), np.round(corners - 0.5).astype(np.int32), 255)
        samples.append(saved_sample(tmp_path / f"{index}.png", pixels, enclosing(corners), corners=corners))
    found = fitted(samples, tmp_path, oriented=True).predict(samples[0].path)
    assert len(found) == 9
    assert np.abs(np.degrees(corners_to_rectangle(found.corners)[:, 4]) % 90 - 30).max() < 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("compiled", [False, True])
def test_a_gpu_learns_from_replayed_graphs(scenes, tmp_path, compiled):
    settings = SMALL | {"scale": 1, "lr": 0.01, "compile": compiled}
    assert brief(scenes, tmp_path, epochs=4, settings=settings, device="cuda").card.scores["AP50"] > 75


def test_an_image_resized_after_labelling_is_named_and_not_learnt_from(cli, scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    resized = next((tmp_path / "data/train").iterdir())
    cv2.imwrite(str(resized), cv2.imread(str(resized))[::2, ::2])
    err = cli("train", tmp_path / "data", "--out", tmp_path / "run", "--epochs", 0.02, *SET_SMALL).err
    assert f"{resized.name}: is 192 x 128 pixels, but was labelled as 384 x 256" in err
    assert "on 23 images" in err


def test_a_run_leaves_its_curves_and_a_picture_of_a_batch(trained):
    for name in ("curves.png", "batch.jpg"):
        picture = cv2.imread(str(trained.with_name(name)))
        assert min(picture.shape[:2]) > 200
        assert picture.std() > 5


def test_resuming_into_a_folder_with_no_run_replaces_none_of_its_files(cli, scenes, tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    for flag in ("--resume", "--overwrite"):
        code, _, err = cli("train", scenes, "--out", tmp_path, flag)
        assert (code, "metrics.csv was not written by Motes" in err) == (1, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"metrics.csv": "mine"}


def test_a_run_from_before_manifests_resumes_and_is_not_replaced_by_its_own_fine_tuning(cli, scenes, trained, tmp_path):
    shutil.copytree(trained.parent, run := tmp_path / "run", ignore=shutil.ignore_patterns(".*"))
    assert cli("train", scenes, "--out", run, "--resume").code == 0
    code, _, err = cli("train", scenes, "--model", run, "--out", run, "--overwrite")
    assert (code, "is an input of this command" in err) == (1, True)


def test_a_trained_model_knows_its_images(trained, scenes):
    assert motes.evaluate(trained, scenes).trained_images == 0
    assert motes.evaluate(trained, scenes, split="all").trained_images == 24
