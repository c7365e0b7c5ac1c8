import copy
import shutil
import signal
import statistics
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import motes
from motes.datasets.synthetic import write_scenes
from motes.models.serialization import read_tensors
from motes.training import trainer
from motes.training.auto_config import prepare
from motes.training.folder import RunFolder
from motes.training.process_group import ProcessGroup
from motes.training.run import Request
from tests.made import SMALL
from tests.training.process_groups import train_in

CPU = torch.device("cpu")
SETTINGS = SMALL | {"scale": 1}
OPTIONS = ["data", "--out", "run", "--device", "cpu", *(f"--set={key}={value}" for key, value in SETTINGS.items())]
# Two scenes of 384 x 256 px are 48 crops, so this is 6 steps of 8.
BRIEF = [*OPTIONS, "--epochs", 1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("data"), {"train": 2, "val": 1})
    return folder


@pytest.fixture(scope="module")
def machines(data, tmp_path_factory):
    """Makes folders with a copy of the data each, and nothing in common."""
    return lambda count=2: [
        shutil.copytree(data, tmp_path_factory.mktemp("home") / "data").parent for _ in range(count)
    ]


@pytest.fixture(scope="module")
def unbroken(machines):
    return train_in(machines(), *BRIEF)


def assert_identical(*members):
    states = [{k: x for k, x in m.last_state().items() if k not in ("seen", "step.random")} for m in members]
    assert any("running_var" in name for name in states[0])
    for other in states[1:]:
        torch.testing.assert_close(other, states[0], rtol=0, atol=0)


def test_two_processes_see_different_crops_and_keep_identical_weights(unbroken):
    assert [member.code for member in unbroken] == [0, 0]
    assert_identical(*unbroken)
    assert len({total for member in unbroken for total in member.last_state()["seen"].tolist()}) == 2 * 6


def test_only_the_first_process_writes_and_prints(unbroken):
    first, second = unbroken
    assert (first.out, second.out, second.err) == ("run/model.safetensors\n", "", "")
    assert "in 2 processes on cpu" in first.err
    assert "AP" in motes.load(first.home / "run").card.scores
    assert not (second.home / "run").exists()


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(unbroken, machines, victim):
    homes = machines()
    survivor = train_in(homes, *BRIEF, mishap=(victim, 3, signal.SIGKILL))[1 - victim]
    assert survivor.code == 1
    assert survivor.err.splitlines()[-1].startswith("error: lost another process")
    resumed = train_in(homes, *BRIEF, "--resume")
    assert "from step 3" in resumed[0].err
    assert_identical(*resumed, *unbroken)


def test_ctrl_c_in_one_process_stops_all_and_another_number_of_them_can_resume(machines):
    homes = machines(3)
    first, second = train_in(homes[:2], *BRIEF, mishap=(1, 2, signal.SIGINT))
    assert (first.code, second.code, second.err) == (130, 130, "")
    assert "stopped at 33%" in first.err
    assert not motes.load(first.home / "run").card.scores
    resumed = train_in(homes, *BRIEF, "--resume")
    assert_identical(*resumed)
    run = RunFolder(first.home / "run").load_state()[0]
    assert (run.step, run.config.batch, run.finished) == (6, 8, True)


def test_a_budget_in_minutes_ends_at_one_step_and_an_image_that_is_bad_elsewhere_is_named(machines):
    homes = machines()
    cut = next((homes[1] / "data/train").iterdir())
    cut.write_bytes(cut.read_bytes()[:2000])
    first, second = train_in(homes, *OPTIONS, "--minutes", 0.05)
    assert (first.code, second.code, second.err) == (0, 0, "")
    assert first.err.count(cut.name) == 1
    assert_identical(first, second)


@pytest.mark.parametrize(
    ("spoil", "options", "mishap", "message"),
    [
        (shutil.rmtree, [], None, "process 1 on"),
        (lambda data: write_scenes(data, {"train": 3, "val": 1}), [], None, "does not hold the same training images"),
        (None, ["--set", "batch=1"], None, "2 processes cannot share a batch of 1"),
        (None, [], (1, 1, torch.OutOfMemoryError()), "cpu has too little memory"),
    ],
)
def test_a_failure_in_any_process_ends_all_and_is_reported_once(machines, spoil, options, mishap, message):
    homes = machines()
    if spoil:
        spoil(homes[1] / "data")
    first, second = train_in(homes, *BRIEF, *options, mishap=mishap)
    assert (first.code, second.code, second.err) == (1, 1, "")
    assert message in first.err.splitlines()[-1]
    assert "Traceback" not in first.err


def new_run(data, epochs=1, **settings):
    texts = {key: str(value) for key, value in (SETTINGS | settings).items()}
    return prepare(motes.open_dataset(data), Request(epochs=epochs, settings=texts), CPU)


class Twins(ProcessGroup):
    """Two processes that happen to draw the same crops."""

    size = 2

    def all_reduce(self, values):
        values *= 2


def test_the_processes_findings_are_averaged(data, tmp_path):
    """SGD without clipping, as the other rules would hide a gradient of the wrong size."""
    run, network = new_run(data, optimizer="sgd", clip_grad=1e6)
    results = []
    for group, batch in ((ProcessGroup(), 4), (Twins(), 8)):
        shared = replace(run, config=replace(run.config, batch=batch))
        member = trainer.Trainer(
            shared, copy.deepcopy(network), motes.open_dataset(data), RunFolder(tmp_path), CPU, 0, group=group
        )
        results.append(member.step() | member.train_step.state())
    torch.testing.assert_close(*results)


def test_a_chosen_batch_grows_with_the_processes_while_enough_steps_remain(data):
    run = new_run(data, batch="auto")[0]
    batch, crops = run.config.batch, run.config.batch * run.epoch_steps
    for budget, growth in (({"epochs": 1}, 1), ({"epochs": 4000 / run.epoch_steps}, 2), ({"minutes": 1}, 4)):
        wide = prepare(motes.open_dataset(data), Request(settings=run.request.settings, **budget), CPU, 4)[0]
        assert (wide.config.batch, wide.config.batch * wide.epoch_steps) == (growth * batch, pytest.approx(crops))
    fixed = Request(minutes=1, settings={"batch": str(batch)})
    assert prepare(motes.open_dataset(data), fixed, CPU, 4)[0].config.batch == batch


def test_ctrl_c_before_the_first_validation_leaves_a_model(cli, machines, monkeypatch):
    monkeypatch.chdir(machines(1)[0])
    step = trainer.Trainer.step

    def interrupted(self):
        if self._run.step == 2:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(trainer.Trainer, "step", interrupted)
    assert cli("train", *BRIEF).code == 130
    saved, at_start = read_tensors(motes.load("run").path)[0], RunFolder(motes.load("run").path.parent).load_state()[1]
    assert not all(x.equal(at_start[f"averaged.{name}"]) for name, x in saved.items())


@pytest.mark.learning
def test_two_processes_reach_the_ap_of_one_on_as_many_crops(tmp_path):
    write_scenes(tmp_path / "data", {"train": 24, "val": 24})
    (other := tmp_path / "other").mkdir()

    def ap(homes, seed):
        options = *OPTIONS[1:], "--set", "lr=0.01", "--epochs", 3.5, "--seed", seed, "--overwrite"
        assert train_in(homes, tmp_path / "data", *options)[0].code == 0
        return motes.load(tmp_path / "run").card.scores["AP"]

    one, two = ([round(ap(homes, seed), 2) for seed in range(5)] for homes in ([tmp_path], [tmp_path, other]))
    print(f"AP by seed: one process {one}, two {two}")
    assert min(one) > 30
    assert abs(statistics.mean(two) - statistics.mean(one)) <= max(one) - min(one)


@pytest.mark.slow
def test_torchrun_itself(machines):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launch, "--nproc-per-node", "2", "-m", "motes", "train", *map(str, BRIEF)]
    done = subprocess.run(command, cwd=machines(1)[0], capture_output=True, text=True, check=True)
    assert done.stdout == "run/model.safetensors\n"
    assert done.stderr.count("in 2 processes") == 1
