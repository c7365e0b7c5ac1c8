"""Checks of the plain path, and of each fast path alone, on one device against float32 on the CPU."""

import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from motes.checkpoint.weights import BUNDLED
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.synthetic import make_scene, write_scenes
from motes.geometry.candidates import candidates_above
from motes.geometry.nms import nms
from motes.health.checks import Checks, Passed, Skipped
from motes.inference.backends.pytorch import TorchBackend
from motes.io.jpeg import decode_on_device
from motes.models.serialization import load_model
from motes.nn.d2fm.taps import fuse_taps
from motes.nn.devices import dtype_name, has_triton_support, memory_layout
from motes.training.auto_config import prepare
from motes.training.folder import RunFolder
from motes.training.gradients import training_dtype
from motes.training.run import Request
from motes.training.trainer import Trainer
from motes.utils import fast_paths as paths
from motes.utils.errors import MotesError
from motes.utils.fast_paths import FastPath, relative_error

CPU = torch.device("cpu")
# A graph is captured at the fourth call.
_WARM_UPS, _TIMED = 5, 3
_TRAINING = {"crop": 128, "batch": 4, "scale": 1, "optimizer": "sgd", "lr": 1e-4, "warmup": 0, "schedule": "constant"}


class _Outcome(NamedTuple):
    values: Sequence[Tensor]
    milliseconds: float


def fast_paths(name: str) -> Checks:
    """The slowest to start come last, so that a time limit cuts only those."""
    device = torch.device(name)
    checks = {}

    def add(title: str, path: FastPath | None, run: _Task, expected: _Expected, tolerance: float) -> None:
        checks[f"{name}: {title}"] = partial(_check, device, path, run, expected, tolerance)

    def add_path(path: FastPath, *task: object) -> None:
        add(path.description, path, *task)  # type: ignore[arg-type]

    add("plain prediction", None, _prediction, _expected_prediction, 0.03)
    add("plain training", None, _training, partial(_on_cpu, _training), 0.2)
    if (half := dtype_name(training_dtype(device, None))) != "float32":
        add_path(paths.HALF_TRAINING[half], partial(_training, precision=half), partial(_on_cpu, _training), 0.6)
    if device.type != "cuda":
        return checks
    add_path(paths.HALF_PREDICTION["float16"], partial(_prediction, dtype=torch.float16), _expected_prediction, 0.06)
    add_path(paths.PREDICTION_GRAPHS, _prediction, _expected_prediction, 0.03)
    add_path(paths.TRAINING_GRAPHS, _training, partial(_on_cpu, _training), 0.2)
    add_path(paths.GPU_DECODING, _decoding, _expected_decoding, 0.05)
    add_path(paths.NMS_KERNEL, _nms, partial(_on_cpu, _nms), 0)
    add_path(paths.CONV_KERNEL, partial(_prediction, dtype=torch.float16), _expected_prediction, 0.06)
    add_path(paths.D2FM_KERNELS, _d2fm, partial(_on_cpu, _d2fm), 0.05)
    add_path(paths.COMPILATION, partial(_training, compiled=True), partial(_on_cpu, _training), 0.2)
    return checks


type _Task = Callable[[torch.device], _Outcome]
type _Expected = Callable[[], Sequence[Tensor]]


def _check(device: torch.device, path: FastPath | None, run: _Task, expected: _Expected, tolerance: float) -> Passed:
    if path and not path.is_wanted():
        raise Skipped(f"switched off by {paths.SWITCH}")
    if path in (paths.CONV_KERNEL, paths.D2FM_KERNELS, paths.COMPILATION) and not has_triton_support(device):
        raise Skipped("it needs Triton, and a GPU of capability 8.0 or later")
    with _only(path):
        outcome = run(device)
    if path and not path.works(device):
        raise MotesError(path.faults[str(device)])
    with _only(None):
        error = relative_error(outcome.values, expected())
    if error > tolerance:
        raise MotesError(f"differs from the CPU by {error:.1%}")
    return Passed(f"differs from the CPU by {error:.2%}", outcome.milliseconds)


@contextmanager
def _only(path: FastPath | None) -> Iterator[None]:
    """Switch off all other fast paths."""
    usual = os.environ.get(paths.SWITCH, "")
    os.environ[paths.SWITCH] = ",".join(x.switch for x in paths.FAST_PATHS if not path or x.switch != path.switch)
    try:
        yield
    finally:
        os.environ[paths.SWITCH] = usual


@cache
def _on_cpu(run: _Task) -> Sequence[Tensor]:
    return run(CPU).values


def _timed(call: Callable[[], Sequence[Tensor]]) -> _Outcome:
    """The last call's result. Each call is timed until its result is on the CPU."""
    times = []
    for _ in range(_WARM_UPS + _TIMED):
        began = time.perf_counter()
        values = [x.detach().cpu() for x in call()]
        times.append(time.perf_counter() - began)
    return _Outcome(values, 1000 * statistics.median(times[_WARM_UPS:]))


def _image() -> Tensor:
    return (torch.from_numpy(make_scene(0)[0]).permute(2, 0, 1)[None] - 110.0) / 50


def _prediction(device: torch.device, dtype: torch.dtype = torch.float32) -> _Outcome:
    """Every box and score of the bundled network for one image."""
    backend = TorchBackend(load_model(BUNDLED)[0], device)
    images = _image().to(device, dtype, memory_format=memory_layout(device))
    return _timed(lambda: backend.submit(images, 0)()[1:3])


@cache
@torch.no_grad()
def _expected_prediction() -> Sequence[Tensor]:
    return candidates_above(load_model(BUNDLED)[0](_image()), 0)[1:3]


def _training(device: torch.device, precision: str = "float32", compiled: bool = False) -> _Outcome:
    """How the weights change in a few steps on one batch."""
    with tempfile.TemporaryDirectory() as folder:
        write_scenes(Path(folder), {"train": 2})
        data = open_dataset(folder)
        settings = _TRAINING | {"precision": precision, "compile": False, "cache_mb": 8, "scale_jitter": 1.25}
        run, network = prepare(data, Request(str(BUNDLED), epochs=100, settings=settings), CPU)
        run.compilation = "light" if compiled else "none"

        def weights() -> Tensor:
            return torch.cat([x.detach().cpu().flatten() for x in network.parameters()])

        before, trainer = weights(), Trainer(run, network, data, RunFolder(Path(folder)), device, 0)
        with closing(trainer.train_step):
            outcome = _timed(lambda: list(trainer.step().values()))
        return outcome._replace(values=[weights() - before])


@cache
def _photo() -> bytes:
    file = io.BytesIO()
    Image.fromarray(make_scene(0)[0]).resize((3840, 2160)).save(file, "JPEG", quality=90)
    return file.getvalue()


def _decoding(device: torch.device) -> _Outcome:
    def corner() -> list[Tensor]:
        """Only a part is fetched, as the whole would take longer than decoding it."""
        if decoded := decode_on_device([_photo()], 3, device):
            return [decoded[0][:, -256:, -256:]]
        raise MotesError(paths.GPU_DECODING.faults.get(str(device), "it cannot decode a 4K photo"))

    return _timed(corner)


def _expected_decoding() -> Sequence[Tensor]:
    return [torch.tensor(np.asarray(Image.open(io.BytesIO(_photo())))[-256:, -256:]).permute(2, 0, 1)]


def _nms(device: torch.device) -> _Outcome:
    table = torch.rand(2000, 3, generator=torch.Generator().manual_seed(0)).to(device)
    boxes, scores = torch.cat([300 * table[:, :2], 300 * table[:, :2] + 12], 1), table[:, 2]
    return _timed(lambda: [nms(boxes, scores, torch.zeros_like(scores, dtype=torch.long), 0.5)])


def _d2fm(device: torch.device) -> _Outcome:
    """A block's output and gradients."""
    shapes = [*((2, channels, 32, 32) for channels in (16, 16, 2, 1)), (16, 16, 3, 3)]
    random = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=random).to(device).requires_grad_() for shape in shapes]

    def both_passes() -> list[Tensor]:
        output = fuse_taps(inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], attend=True)
        return [output, *torch.autograd.grad(output.square().sum(), inputs)]

    return _timed(both_passes)
