"""From a folder of labelled images to a model file."""

import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from motes.datasets.dataset import Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.discovery.splitting import with_validation
from motes.inference.detector import Detector, load
from motes.inference.model_bytes import pack, unpack
from motes.models.network import Network
from motes.models.serialization import build
from motes.training.auto_config import prepare
from motes.training.folder import RunFolder
from motes.training.process_group import ProcessGroup, current_process_group
from motes.training.run import Request, Run, fingerprint
from motes.training.trainer import Status, Trainer
from motes.utils.errors import MotesError
from motes.utils.files import numbered, refuse_existing
from motes.utils.progress import progress_bar

logger = logging.getLogger(__name__)


class _Start(NamedTuple):
    """Where a run begins or goes on. `saved` is the state to resume from."""

    folder: RunFolder
    run: Run
    network: Network
    saved: Mapping[str, Tensor] | None


def train(
    dataset: str | os.PathLike[str] | Dataset,
    model: str | os.PathLike[str] | Detector | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    settings: Mapping[str, object] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    started: float | None = None,
) -> Detector:
    """Train a detector, and leave it at `out`/model.safetensors.

    Under torchrun every process must call this. They train one model, which the first writes and all return.

    Args:
        model: a preset, by default mote-s, or a model file or detector to fine-tune.
        out: by default a new folder in runs/, named after the dataset.
        minutes: bounds the whole call, set-up included. The default is 10.
        epochs: in place of minutes. On a CPU such a run gives the same weights every time.
        settings: changes to the recipe and the architecture, by name.
        resume: go on from the last saved state in `out`.
        started: when the budget began, on `time.monotonic`, if that was before this call.
    """
    started = time.monotonic() if started is None else started
    texts = {key: str(value) for key, value in settings.items()} if settings else None
    model = model.path if isinstance(model, Detector) else model
    group = current_process_group()
    with group.together():
        request = Request(None if model is None else str(model), minutes, epochs, seed, texts)
        chosen = group.device(device)
        data = _readable(dataset if isinstance(dataset, Dataset) else open_dataset(dataset))
        start = _begin(data, request, out, resume, overwrite, chosen, group) if group.is_main else None
        folder, run, network, saved = _shared(start, data, group)
        if not run.finished:
            with _explaining(run, chosen):
                if group.is_main:
                    with progress_bar("training") as update:
                        Trainer(run, network, data, folder, chosen, started, saved).fit(
                            lambda status: update(status.progress, status.seconds_left, _note(status))
                        )
                else:
                    Trainer(run, network, data, folder, chosen, started, saved).follow()
            torch.cuda.empty_cache()
        parcel = group.decide(lambda: pack(folder.model)) if group.size > 1 else {}
        return load(folder.model, chosen) if group.is_main else unpack(parcel, str(folder.model), chosen)


def _readable(dataset: Dataset) -> Dataset:
    """With a validation split, and without the training images that are known to be unreadable."""
    data = with_validation(dataset)
    samples = [sample for sample in data.split("train") if sample.readable]
    if not samples:
        raise MotesError(f"none of the training images of {data.root} can be read")
    return replace(data, splits=data.splits | {"train": samples})


def _begin(
    data: Dataset,
    request: Request,
    out: str | os.PathLike[str] | None,
    resume: bool,
    overwrite: bool,
    device: torch.device,
    group: ProcessGroup,
) -> _Start:
    folder = RunFolder(_default_folder(data, resume) if out is None else Path(out))
    if resume and folder.state.exists():
        run, saved = folder.load_state()
        _check_same(run, request, fingerprint(data), folder)
        _check_shareable(run, group)
        logger.info("%s is finished" if run.finished else f"resuming %s from step {run.step}", folder.path)
        return _Start(folder, run, build(run.card), saved)
    # A run that was killed before its first saved state has left nothing of worth, and starts again.
    refuse_existing(folder.model if resume else folder.path, overwrite)
    run, network = prepare(data, request, device, group.size)
    _check_shareable(run, group)
    folder.state.unlink(missing_ok=True)  # Or a kill during set-up would leave the replaced run to be resumed.
    logger.info("%s", _summary(run, len(data.split("train")), device, group))
    return _Start(folder, run, network, None)


def _shared(start: _Start | None, data: Dataset, group: ProcessGroup) -> _Start:
    """The leader's start, in every process. The others need no sight of the run's folder or of a model to fine-tune."""
    sent = group.decide(lambda: start and (start.folder, start.run, start.network.state_dict(), start.saved))
    if start:
        return start
    assert sent
    folder, run, weights, saved = sent
    if fingerprint(data) != run.data:
        raise MotesError(f"{data.root} does not hold the same training images and labels as the first process sees")
    network = build(run.card)
    network.load_state_dict(weights)
    return _Start(folder, run, network, saved)


@contextmanager
def _explaining(run: Run, device: torch.device) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        logger.info("stopped at %.0f%%: to go on, repeat the command with --resume", 100 * run.progress)
        raise
    except torch.OutOfMemoryError as error:
        sizes = f"a batch below {run.config.batch} or cache_mb below {run.config.cache_mb:.0f}"
        raise MotesError(f"{device} ran out of memory: free some, or start again and set {sizes}") from error


def _default_folder(dataset: Dataset, resume: bool) -> Path:
    """The first free one of runs/NAME, runs/NAME-2 and so on or, to resume, the last one taken."""
    first = Path("runs", dataset.root.resolve().name or "dataset")
    if resume:
        return [first, *takewhile(Path.exists, numbered(first))][-1]
    return next(path for path in numbered(first) if not path.exists())


def _check_same(run: Run, request: Request, data: str, folder: RunFolder) -> None:
    if data != run.data:
        raise MotesError(f"the training data is not what {folder.path} began with: fine-tune its model with --model")
    before = asdict(run.request)
    for name, value in asdict(request).items():
        if value is not None and value != before[name]:
            raise MotesError(f"{folder.path} began with {name} {before[name]}, which resuming cannot change to {value}")


def _check_shareable(run: Run, group: ProcessGroup) -> None:
    if not run.finished and (run.config.batch or 0) < group.size:
        raise MotesError(f"{group.size} processes cannot share a batch of {run.config.batch}: start fewer")


def _summary(run: Run, images: int, device: torch.device, group: ProcessGroup) -> str:
    request, config = run.request, run.config
    budget = f"{request.minutes:g} minutes" if request.minutes else f"{request.epochs:g} epochs"
    size = f"fitted to {config.imgsz}" if config.imgsz else f"at scale {config.scale:g}"
    place = f"on {device}" if group.size == 1 else f"in {group.size} processes on {device.type}"
    return (
        f"training {request.model} on {images} images for {budget} {place}: {len(run.card.classes)} classes"
        f"{', oriented' * run.card.oriented}, {size}, {config.batch} crops of {config.crop} px a step"
    )


def _note(status: Status) -> str:
    return f"loss {status.loss:.2f}" + ("" if status.best is None else f", best AP {status.best:.1f}")
