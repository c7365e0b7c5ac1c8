"""Training goes on after an overflow, a wrong fast path or a full memory, and says so."""

import copy
import itertools
import math
import sys
from dataclasses import replace

import pytest
import torch
from torch import distributed as dist
from torch.testing import assert_close

import motes
from motes.datasets.synthetic import write_scenes
from motes.models.one_stage.network import OneStage
from motes.training import gradients, memory, resuming, trainer
from motes.training.auto_config import prepare
from motes.training.distributed import DistributedGroup
from motes.training.folder import RunFolder
from motes.training.loss_scaler import LossScaler
from motes.training.optimizer import Muon
from motes.training.run import Request
from motes.training.torch_settings import timed_convolutions
from tests.graphs import pretend_graphs
from tests.made import SMALL

CPU = torch.device("cpu")
TINY = SMALL | {"scale": 1, "batch": 4, "precision": "float32"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_scenes(folder := tmp_path_factory.mktemp("data"), {"train": 2, "val": 1})
    return motes.open_dataset(folder)


def new_trainer(data, **settings):
    run, network = prepare(data, Request("mote-s", epochs=9, settings=TINY | settings), CPU)
    return trainer.Trainer(run, network, data, RunFolder(data.root / "unused"), CPU, 0)


def after(steps, member):
    for _ in range(steps):
        member.step()
        member._run.step += 1
    return copy.deepcopy(member.train_step.state())


def train(data, out, steps, **options):
    """48 crops of 64 px cover the two images."""
    return motes.train(data, "mote-s", out=out, epochs=steps / 12, device="cpu", **{"settings": TINY} | options)


def spoil(monkeypatch, change):
    """Pass each loss term through `change`, along with the images and the number of the call."""
    loss, calls = OneStage.loss, itertools.count()

    def spoilt(self, images, *rest):
        call = next(calls)
        return {name: change(term, images, call) for name, term in loss(self, images, *rest).items()}

    monkeypatch.setattr(OneStage, "loss", spoilt)


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelname == "WARNING"]


def in_half():
    return torch.is_autocast_enabled("cpu")


def fail(error):
    raise error


def nan_gradient(term):
    return term + (term * 0).sqrt()


@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw"])
@pytest.mark.parametrize(("steps", "change"), [(0, nan_gradient), (2, nan_gradient), (2, lambda x: x + math.inf)])
def test_a_skipped_step_changes_nothing_but_the_count(data, monkeypatch, optimizer, steps, change):
    before = after(steps, member := new_trainer(data, optimizer=optimizer))
    spoil(monkeypatch, lambda term, *_: change(term))
    state = after(1, member)
    changed = {name for name in state if not state[name].equal(before[name]) and "num_batches" not in name}
    assert changed == {"step.skipped", "step.failures"}


def test_skipped_steps_are_counted_at_the_end(data, tmp_path, monkeypatch, caplog):
    spoil(monkeypatch, lambda term, _, call: term * math.nan if call in (1, 3) else term)
    train(data, tmp_path, 6)
    assert "skipped 2 of 6 steps, whose loss or gradient was not finite" in warnings(caplog)
    assert "nan" not in (tmp_path / "metrics.csv").read_text()


@pytest.mark.parametrize(("steps", "message"), [(3, "not finite in all 3 steps"), (20, "diverged at step 8")])
def test_a_run_of_nan_gradients_stops_and_saves_no_model(data, tmp_path, monkeypatch, steps, message):
    spoil(monkeypatch, lambda term, *_: nan_gradient(term))
    with pytest.raises(motes.MotesError, match=message):
        train(data, tmp_path, steps)
    assert not (tmp_path / "model.safetensors").exists()


def test_the_loss_scale_has_a_floor_and_only_failures_there_count():
    scaler = LossScaler(torch.float16, CPU)
    for _ in range(13):
        scaler.clip(torch.tensor([math.inf]), torch.ones(()), 10)
    assert (scaler.scale, scaler.skipped, scaler.failures) == (1, 13, 3)


HALF_FAULTS = {
    "differ from the plain path's": lambda term, _: 2 * term,
    "norm is nan times": lambda term, _: nan_gradient(term),
    "norm is 0 times": lambda term, _: term.detach() + 0 * term,
    "no kernel": lambda *_: fail(RuntimeError("no kernel")),
    "a later error": lambda term, call: fail(RuntimeError("a later error")) if call > 2 else term,
    "8 steps in a row": lambda term, call: term * math.nan if call > 1 else term,
}


@pytest.mark.parametrize("reason", HALF_FAULTS)
def test_bad_half_precision_gives_one_warning_and_training_in_float32(data, monkeypatch, caplog, reason):
    spoil(monkeypatch, lambda term, _, call: HALF_FAULTS[reason](term, call) if in_half() else term)
    steps, skipped = (10, 8) if "in a row" in reason else (3, 0)
    state = after(steps, new_trainer(data, precision="bfloat16"))
    assert (state["step.skipped"], state["optimiser.steps"]) == (skipped, steps - skipped)
    assert [reason in message for message in warnings(caplog)] == [True]


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_sound_half_precision_passes(data, caplog, precision):
    after(1, member := new_trainer(data, precision=precision))
    assert (member.train_step._gradient.dtype, warnings(caplog)) == (getattr(torch, precision), [])


def test_the_switch_rules_the_default_precision_only(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    assert gradients.training_dtype(gpu := torch.device("cuda")) == torch.float16
    monkeypatch.setenv("MOTES_PLAIN", "1")
    assert [gradients.training_dtype(gpu, name) for name in (None, "bfloat16")] == [torch.float32, torch.bfloat16]


def doubling(graph, _):
    return lambda *inputs: [2 * x if x.is_floating_point() else x for x in graph(*inputs)]


@pytest.mark.slow
@pytest.mark.parametrize("backend", [lambda *_: fail(OSError("gcc failed\n" * 1000)), doubling])
def test_a_bad_compiler_gives_one_line_and_the_plain_weights(data, monkeypatch, caplog, capfd, backend):
    expected, compile_ = after(2, new_trainer(data)), torch.compile
    torch.compiler.reset()
    monkeypatch.setattr(gradients, "render", gradients.render_by_piece)
    monkeypatch.setattr(torch, "compile", lambda f, **_: compile_(f, backend=backend) if f.__name__ == "_terms" else f)
    assert_close(after(2, new_trainer(data, compile=True)), expected)
    assert ["without torch.compile" in message and "\n" not in message for message in warnings(caplog)] == [True]
    assert all("without torch.compile" in line for line in capfd.readouterr().err.splitlines())


@pytest.mark.parametrize("micro_batch", [None, 2])
@pytest.mark.parametrize("fault", [None, "capture", "stale"])
def test_graphs_leave_the_weights_of_the_plain_path(data, monkeypatch, caplog, fault, micro_batch):
    expected = after(6, new_trainer(data, micro_batch=micro_batch))
    replays, member = pretend_graphs(monkeypatch, fault), new_trainer(data, micro_batch=micro_batch)
    member.train_step._use_graphs = True
    assert_close(after(6, member), expected, rtol=0, atol=0)
    assert len(warnings(caplog)) == bool(fault)
    assert fault or len(replays) > 2


def test_micro_batches_are_averaged(data, monkeypatch):
    """SGD without clipping, as the other rules would hide a gradient of the wrong size."""
    expected = after(1, new_trainer(data, optimizer="sgd", clip_grad=1e6))
    member = new_trainer(data, optimizer="sgd", clip_grad=1e6, batch=12, micro_batch=4)
    plans = member._plans()
    monkeypatch.setattr(member, "_plans", lambda: plans[:1] * len(plans))
    assert_close(
        *({k: x for k, x in state.items() if "num_batches" not in k} for state in (after(1, member), expected))
    )


def test_a_full_memory_halves_the_batch_and_then_the_crop(data, monkeypatch, caplog):
    most, shapes, full = 2 * 128**2, [], torch.OutOfMemoryError("CUDA out of memory")
    spoil(monkeypatch, lambda term, x, _: fail(full) if x[:, 0].numel() > most else shapes.append(x.shape) or term)
    member = new_trainer(data, crop=256)
    assert after(1, member)["optimiser.steps"] == 1
    parts = [message.partition("each step in ")[2] for message in warnings(caplog)]
    assert parts == ["2 parts of 2 crops of 256 px", "8 parts of 2 crops of 128 px"]
    assert set(shapes) == {(2, 3, 128, 128)}
    most = 0
    with pytest.raises(motes.MotesError, match="too little memory for 2 crops of 128 px"):
        member.step()


def test_a_cache_that_does_not_fit_is_halved(data, monkeypatch, caplog):
    cache = trainer.ImageCache
    monkeypatch.setattr(trainer, "ImageCache", lambda *x: fail(MemoryError()) if x[3] > 300 else cache(*x))
    after(1, new_trainer(data))
    assert warnings(caplog) == ["cpu ran out of memory: continuing with a cache of 256 MB"]


def test_the_batch_follows_the_free_memory_and_a_trial_that_includes_the_loss(data, monkeypatch):
    network, peak, trial = new_trainer(data).train_step.network, [], memory._trial_bytes
    spoil(monkeypatch, lambda term, *_: peak.append(10**8) or term)
    monkeypatch.setattr(memory, "_start_measuring", lambda _: peak.clear() or 0)
    monkeypatch.setattr(memory, "_peak_bytes", lambda _: max(peak))
    monkeypatch.setattr(memory, "free_memory", lambda _: 10**9)
    monkeypatch.setattr(memory, "_trial_bytes", lambda *x: trial(*x[:3], CPU, x[4]))
    assert memory.affordable_pixels(network, 3, 64, None, gpu := torch.device("mps")) == pytest.approx(
        5.6 * 64**2, 0.01
    )
    monkeypatch.setattr(memory, "_trial_bytes", lambda *_: fail(torch.OutOfMemoryError("out of memory")))
    assert memory.affordable_pixels(network, 3, 64, None, gpu) == 0


def test_a_run_resumes_with_a_lower_batch_and_cache(data, tmp_path, monkeypatch):
    sizes = []
    spoil(monkeypatch, lambda term, x, call: fail(KeyboardInterrupt()) if call == 2 else sizes.append(len(x)) or term)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path, 4)
    with pytest.raises(motes.MotesError, match="began with batch 4"):
        train(data, tmp_path, 4, resume=True, settings={"batch": 8})
    train(data, tmp_path, 4, resume=True, settings={"batch": "2", "cache_mb": "9"})
    run = RunFolder(tmp_path).load_state()[0]
    assert (sizes[0], sizes[-1], run.step, run.config.cache_mb, run.finished) == (4, 2, 4, 9, True)

    monkeypatch.setattr(resuming, "cache_megabytes", lambda _: 3.0)
    resuming.suit_to_machine(smaller := replace(run), {}, torch.device("cuda"))
    assert smaller.config.cache_mb == 3


@pytest.mark.parametrize("owner", [torch.backends, torch.backends.mkldnn.matmul])
def test_muon_multiplies_in_float32_and_leaves_the_setting_as_it_was(owner):
    def updated():
        generator = torch.Generator().manual_seed(0)
        optimizer = Muon([weight := torch.zeros(64, 256)], 0)
        low_rank = torch.randn(64, 1, generator=generator) * torch.randn(256, generator=generator)
        optimizer.step(low_rank.flatten(), torch.tensor(1.0))
        return weight

    expected = updated()
    owner.fp32_precision = "bf16"
    try:
        assert updated().equal(expected)
        assert torch.backends.mkldnn.matmul.fp32_precision == "bf16"
    finally:
        owner.fp32_precision = "none"
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize("deterministic", [False, True])
def test_timing_convolutions_leaves_the_other_cudnn_flags(monkeypatch, deterministic):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.backends, "fp32_precision", "ieee")
    monkeypatch.setattr(cudnn, "deterministic", deterministic)
    with timed_convolutions(torch.device("cuda")):
        assert (cudnn.benchmark, cudnn.deterministic) == (not deterministic, deterministic)
    assert not cudnn.benchmark


def test_training_and_prediction_leave_torchs_global_state(data, tmp_path):
    def state():
        flags = torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark, torch.initial_seed()
        return flags, torch.get_float32_matmul_precision(), torch.get_rng_state().tolist()

    before = state()
    motes.load(train(data, tmp_path, 2).path, "cpu").predict(data.split("val")[0].path)
    assert state() == before


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield DistributedGroup()
    dist.destroy_process_group()


@pytest.mark.parametrize("available", [False, True])
def test_without_nccl_gradients_go_through_gloo(group, monkeypatch, caplog, available):
    monkeypatch.setattr(dist, "is_nccl_available", lambda: available)
    monkeypatch.setattr(dist, "new_group", lambda **_: fail(RuntimeError("unhandled system error")))
    assert group._fastest_group(CPU) is group._cpus
    assert ["without NCCL" in message for message in warnings(caplog)] == [True]


@pytest.mark.parametrize(
    ("cause", "message"), [("Connection closed by peer", "^lost another process"), ("bad type", "^cannot average.*bad")]
)
def test_only_a_broken_connection_is_a_lost_process(group, monkeypatch, cause, message):
    values, all_reduce = torch.ones(3), dist.all_reduce
    monkeypatch.setattr(
        dist, "all_reduce", lambda x, **k: fail(RuntimeError(cause)) if x is values else all_reduce(x, **k)
    )
    with pytest.raises(motes.MotesError, match=message):
        group.all_reduce(values)
