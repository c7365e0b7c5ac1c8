"""Families from outside the package."""

import json
import re
import shlex
import sys
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import motes
from motes.datasets.synthetic import write_scenes
from motes.models import registry
from motes.models.families.mote import MoteConfig
from motes.models.one_stage.network import OneStageConfig
from motes.models.serialization import load_model


@dataclass(frozen=True)
class Outside(MoteConfig):
    pool: int = 1  # Also a former name of a training setting.


FAMILY = motes.Family(
    "outside",
    Outside,
    {"outside-t": OneStageConfig(Outside(2, (4, 4, 4, 4), (0, 0, 0, 0), 4))},
    {"quick": {"crop": 64, "batch": 2, "scale": 1}},
)


@pytest.fixture(autouse=True)
def fresh_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    registry._load_entry_points.cache_clear()


def install(folder, monkeypatch, target):
    (info := folder / "outside-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: outside\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[motes.families]\noutside = {target}\n")
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])


@pytest.mark.slow
def test_an_entry_point_serves_every_command(cli, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, f"{__name__}:FAMILY")
    write_scenes(data := tmp_path / "data", {"train": 2, "val": 1})
    run, options = tmp_path / "run", ["--model", "outside-t", "--set", "recipe=quick", "--set", "pool=2"]
    assert json.loads(cli("models", "--json").out)[-1]["name"] == "outside-t"
    assert cli("train", data, "--out", run, "--epochs", 0.1, *options).code == 0
    assert cli("train", data, "--out", run, "--resume", *options).code == 0
    assert motes.load(run).card.architecture["layers"]["pool"] == 2
    assert cli("predict", data / "val", "--model", run, "--out", tmp_path / "found.csv").code == 0
    assert cli("export", run, "--out", tmp_path / "model.onnx").code == 0
    registry._registered.clear()
    assert "unknown model family 'outside': install" in cli("predict", data / "val", "--model", run).err
    assert motes.load(tmp_path / "model.onnx").card.architecture["family"] == "outside"


def test_a_broken_entry_point_is_named_and_stops_nothing(cli, tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "no_such_module:FAMILY")
    outcome = cli("models")
    assert outcome.code == 0 and "mote-s" in outcome.out and "no_such_module" in outcome.err


def test_a_call_registers_and_may_be_repeated():
    with pytest.raises(motes.MotesError, match="register_family"):
        registry.describe(FAMILY.presets["outside-t"])
    motes.register_family(FAMILY)
    motes.register_family(FAMILY)
    assert registry.from_description(registry.describe(registry.PRESETS["outside-t"])) == FAMILY.presets["outside-t"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "mote"}, "'mote' is taken"),
        ({"presets": {"mote-s": OneStageConfig(Outside())}}, "'mote-s' is taken"),
        ({"presets": {"bare": Outside()}}, r"must be a OneStageConfig\(Outside"),
        ({"config": MoteConfig, "presets": {}}, "use a subclass"),
        ({"config": int}, "must be a dataclass"),
    ],
)
def test_a_clash_or_a_wrong_preset_is_refused(changes, message):
    with pytest.raises(motes.MotesError, match=message):
        motes.register_family(replace(FAMILY, **changes))


@pytest.mark.slow
def test_the_tutorial_adds_a_block_and_compares_the_two_models(cli, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/tutorials/custom-block.md").read_text(encoding="utf-8")
    blocks = {kind: re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "toml", "sh")}
    monkeypatch.chdir(tmp_path)
    Path("gated_mote.py").write_text(blocks["python"][0])
    [target] = tomllib.loads(blocks["toml"][0])["project"]["entry-points"]["motes.families"].values()
    install(tmp_path, monkeypatch, target)
    write_scenes(Path("pests"), {"train": 2, "val": 2})
    quick = "--epochs 0.03 --set crop=64 --set batch=2 --set scale=1"
    for command in re.findall(r"^motes (.*)", "".join(blocks["sh"]), re.MULTILINE):
        outcome = cli(*shlex.split(re.sub(r"--epochs \d+", quick, command)))
        assert (outcome.code, "cannot load" in outcome.err) == (0, False), outcome.err
    plain, gated = (load_model(Path("runs", name, "model.safetensors"))[0].state_dict() for name in ("plain", "gated"))
    added = gated.keys() - plain.keys()
    assert len(added) == 8 and all(gated[name].any() for name in added)
