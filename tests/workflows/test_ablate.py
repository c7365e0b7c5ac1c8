import json
import shutil
from pathlib import Path

import pytest
import torch

import motes
from motes.ablation.finished_run import FinishedRun
from motes.training.folder import RunFolder
from motes.training.trainer import Trainer
from tests.made import SMALL

SETTINGS = SMALL | {"scale": 1, "batch": 2, "precision": "float32", "val_interval": 0.5}
VARIANTS = ["mote-s", "mote-s bins=0"]
# Four steps on one image.
OPTIONS = {"epochs": 1 / 3, "labelled": 1, "images": 1, "device": "cpu"}


def flags(out):
    values = {key: ",".join(map(str, x)) if isinstance(x, tuple) else x for key, x in SETTINGS.items()}
    return [
        f"--out={out}",
        *(f"--set={key}={x}" for key, x in values.items()),
        *(f"--{k}={x}" for k, x in OPTIONS.items()),
    ]


def ablate(scenes, out, variants=VARIANTS, **options):
    return motes.ablate(scenes, variants, settings=SETTINGS, out=out, **OPTIONS | {"seeds": 2} | options)


def final_weights(run):
    return {k: x for k, x in RunFolder(Path(run.folder)).load_state()[1].items() if k.startswith("averaged.")}


@pytest.fixture(scope="module")
def done(scenes, tmp_path_factory):
    out = tmp_path_factory.mktemp("ablation")
    return out, ablate(scenes, out)


def test_each_run_has_its_learning_curve_and_is_compared_with_the_first_variant(done):
    out, result = done
    assert [[run.seed for run in variant.runs] for variant in result.variants] == [[0, 1], [0, 1]]
    baseline, other = result.variants
    assert [row["step"] for row in other.runs[0].history if "validation/AP" in row] == [2, 4]
    assert not baseline.over_images
    assert list(other.over_images) == ["AP", "AP50", "APsmall"]
    assert json.loads((out / "ablation.json").read_text())["variants"][1]["scores"] == other.scores
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_reuses_finished_runs_and_replaces_a_plot_only_on_request(done, scenes, cli, monkeypatch, tmp_path):
    monkeypatch.delattr(Trainer, "fit")
    monkeypatch.delattr(FinishedRun, "_predict")
    command = "ablate", scenes, *VARIANTS, *flags(done[0]), "--seeds", 2, "--plot", tmp_path / "plot.svg"
    code, out, _ = cli(*command)
    assert code == 0
    assert "Differences from mote-s" in out
    assert "mote-s bins=0" in (tmp_path / "plot.svg").read_text()
    assert "--overwrite" in cli(*command).err


def test_a_stopped_ablation_ends_with_the_same_weights(done, scenes, tmp_path, monkeypatch):
    step, taken = Trainer.step, []

    def stopping(self):
        taken.append(self._run.step)
        if len(taken) == 7:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(Trainer, "step", stopping)
    monkeypatch.setattr("motes.training.trainer.SAVE_EVERY_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        ablate(scenes, tmp_path, seeds=1)
    resumed = ablate(scenes, tmp_path, seeds=1)
    assert taken == [0, 1, 2, 3, 0, 1, 2, 2, 3]
    torch.testing.assert_close(*(final_weights(x.variants[1].runs[0]) for x in (resumed, done[1])), rtol=0, atol=0)


def test_the_scores_are_those_of_eval_for_the_final_weights(scenes, trained, tmp_path):
    """With one validation, they are also those in the model file. eval keeps a longer tail of low scores."""
    source = shutil.copy(trained, tmp_path / "a model.safetensors")
    result = motes.ablate(scenes, [f"{source} lr=0 val_interval=1"], epochs=0.05, seeds=1, out=tmp_path / "out")
    run = result.variants[0].runs[0]
    expected = motes.evaluate(run.folder, scenes).summary
    assert expected["AP50"] > 20
    assert run.scores == pytest.approx({name: expected[name] for name in run.scores}, abs=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mote-s", "mote-z"], "unknown preset 'mote-z'"),
        (["mote-s", "mote-s lmd=true"], "did you mean 'ldm'"),
        (["mote-s", "ldm=true"], "a variant is a model and then its settings"),
        (["mote-s", "mote-s pretrained=false"], "are the same"),
        (["mote-s", "--seeds", "0"], "--seeds must be at least 1"),
        (["mote-s", "--plot", "plot.txt"], "unknown kind of plot"),
        (["mote-s", "--minutes", "1", "--epochs", "1"], "not both"),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(cli, scenes, tmp_path, arguments, message):
    code, _, err = cli("ablate", scenes, *arguments, "--out", tmp_path / "out")
    assert code == 1
    assert message in err
    assert not (tmp_path / "out").exists()


def test_a_users_file_in_the_folder_is_not_replaced(scenes, tmp_path):
    (tmp_path / "curves.png").write_text("mine")
    with pytest.raises(motes.MotesError, match="not written by Motes"):
        ablate(scenes, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["curves.png"]
