"""`motes.train` from Python: typed settings, callbacks, early stopping and freezing."""

import re
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import torch

import motes
from motes import Callback, MotesError, StopTraining, TrainConfig
from motes.datasets.synthetic import write_scenes
from motes.models.network import backbone_modules
from motes.models.registry import PRESETS, families
from motes.models.serialization import load_model, read_tensors
from motes.training import validation
from motes.training.config import apply_settings
from motes.training.folder import RunFolder
from motes.training.run import fingerprint

TINY = {"stem": 2, "widths": (4, 4, 4, 4), "depths": (0, 0, 0, 0), "hidden": 4}
CONFIG = TrainConfig(crop=64, batch=2, scale=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("data"), {"train": 2, "val": 1})
    return motes.open_dataset(folder)


def brief(data, out, model=None, **options):
    defaults = {"epochs": 0.125, "config": CONFIG, "settings": TINY, "device": "cpu"}
    return motes.train(data, model, out=out, **defaults | options)


def saved_run(folder):
    return RunFolder(folder).load_state()[0]


class Recorder(Callback):
    def __init__(self, stop_at=None):
        self.events, self.stop_at = [], stop_at

    def on_progress(self, status):
        self.events.append(status.step)
        if status.step == self.stop_at:
            raise StopTraining

    def on_validation(self, metrics):
        self.events.append(f"{metrics.images} image")

    def on_train_end(self, model):
        self.events.append(model)


@pytest.mark.parametrize("value", [(0.5,), [0.5], np.array([0.5]), 0.5, "0.5", "(0.5,)", "[0.5]"], ids=repr)
def test_a_setting_is_a_value_or_its_text(value):
    assert apply_settings({"lr_milestones": value}, TrainConfig(), PRESETS["mote-s"])[0].lr_milestones == (0.5,)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"lr0": 0.01}, "use 'lr'"),
        ({"lr": None}, "lr=None: expected a number"),
        ({"batch": 1.5}, "expected a whole number"),
        ({"optimizer": "adam"}, "one of muon"),
        ({"lr_milestones": (8, 11)}, "lr_milestones must be from 0 to 1"),
    ],
)
def test_a_wrong_config_names_the_field(keywords, message):
    with pytest.raises(MotesError, match=message):
        TrainConfig(**keywords)


def test_settings_override_the_config_and_resuming_compares_their_effect(data, tmp_path):
    brief(data, tmp_path, config=replace(CONFIG, lr=0.1, mosaic=0), settings=TINY | {"lr": np.float32(0.5)})
    assert (saved_run(tmp_path).config.lr, saved_run(tmp_path).config.mosaic) == (0.5, 0)
    brief(data, tmp_path, resume=True, settings=TINY | {"lr": "0.50", "mosaic": "0"})
    with pytest.raises(MotesError, match=r"began with lr 0\.5, which resuming cannot change to 0\.25"):
        brief(data, tmp_path, resume=True, settings=TINY | {"lr": 0.25, "mosaic": 0})


def test_callbacks_see_every_event_and_can_stop_the_run(data, tmp_path):
    detector = brief(data, tmp_path, epochs=100, callbacks=[recorder := Recorder(stop_at=2)])
    assert recorder.events == [1, 2, 3, "1 image", detector.path]
    assert saved_run(tmp_path).finished


def test_training_stops_when_validation_stalls_and_keeps_the_best_model(data, tmp_path, monkeypatch):
    marks, real = iter([10.0, 90.0, 20.0, 30.0, 40.0]), validation.assess

    def marked(*arguments):
        assessment = real(*arguments)
        assessment.metrics.summary["AP"] = next(marks)
        return assessment

    monkeypatch.setattr(validation, "assess", marked)
    # An epoch has 24 steps, so this validates every second step, and stops one step after the fourth time.
    detector = brief(data, tmp_path, epochs=100, config=replace(CONFIG, patience=0.15))
    assert (detector.card.scores["AP"], saved_run(tmp_path).step) == (90, 9)


@pytest.mark.parametrize("setting", [{"freeze": "backbone"}, {"backbone_lr_scale": 0}], ids=str)
def test_the_backbone_can_be_left_untrained(data, tmp_path, setting):
    first = brief(data, tmp_path / "first")
    second = brief(data, tmp_path / "second", first, settings=setting)
    before, after = (read_tensors(detector.path)[0] for detector in (first, second))
    changed = {name for name in before if not before[name].equal(after[name])}
    in_backbone = {name for name in changed if name.startswith(("body.stem", "body.stages", "body.context"))}
    assert {"body.merges.0.blend.conv.weight", "head.towers.0.conv.weight"} <= changed
    assert not any(name.endswith(("weight", "bias")) for name in in_backbone)
    assert bool(in_backbone) == ("freeze" not in setting)  # BatchNorm statistics.


@pytest.mark.parametrize(("layers", "message"), [("10", "choose from: backbone, body,"), ("body,head", "nothing to")])
def test_a_wrong_freeze_is_refused(data, tmp_path, layers, message):
    with pytest.raises(MotesError, match=message):
        brief(data, tmp_path / "run", settings={"freeze": layers})


@pytest.mark.parametrize("family", families(), ids=lambda family: family.name)
def test_every_family_has_a_backbone(family):
    with torch.device("meta"):
        network = next(iter(family.presets.values())).build(3, 2)
    size = sum(x.numel() for module in backbone_modules(network) for x in module.parameters())
    assert 0.2 < size / sum(x.numel() for x in network.parameters()) < 0.97


def test_a_model_config_trains_and_resumes(data, tmp_path):
    model = apply_settings(TINY, CONFIG, PRESETS["mote-s"])[1]
    assert load_model(brief(data, tmp_path, model, settings=None).path)[0].architecture == model
    brief(data, tmp_path, model, settings=None, resume=True)


def test_a_detector_without_a_file_is_refused(data, tmp_path):
    detector = motes.load(device="cpu")
    detector.path = None
    with pytest.raises(MotesError, match="no model file to fine-tune"):
        brief(data, tmp_path, detector)


def test_the_fingerprint_covers_ignored_regions_and_corners(data):
    sample = data.split("train")[0]
    labels, corners = sample.annotations, np.zeros((len(sample.annotations.boxes), 4, 2))
    changes = {}, {"ignored": ~labels.ignored}, {"corners": corners}, {"corners": corners + 1}
    samples = (replace(sample, annotations=replace(labels, **change)) for change in changes)
    assert len({fingerprint(replace(data, splits={"train": [one]})) for one in samples}) == len(changes)


def test_the_manual_names_every_setting():
    page = (Path(__file__).parents[2] / "docs/training.md").read_text(encoding="utf-8")
    assert {field.name for field in fields(TrainConfig)} <= set(re.findall(r"`(\w+)`", page))
