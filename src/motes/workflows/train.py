"""From a folder of labelled images to a model file."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from motes.datasets.dataset import Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.merging import merge_datasets
from motes.inference.detector import Detector, load
from motes.inference.model_bytes import pack, unpack
from motes.models.network import ModelConfig, Network
from motes.models.registry import describe, from_description
from motes.models.serialization import build
from motes.nn.devices import borrowing
from motes.training.auto_config import prepare
from motes.training.callbacks import Callback, Status
from motes.training.config import TrainConfig, apply_settings, flat_settings
from motes.training.folder import RunFolder
from motes.training.holdout import possible_splits, recording_split, split_for_training
from motes.training.init_weights import StartingPoint, starting_point
from motes.training.launch import current_process_group
from motes.training.process_group import ProcessGroup
from motes.training.resuming import MACHINE_SETTINGS, suit_to_machine
from motes.training.run import Request, Run, fingerprint
from motes.training.trainer import Trainer
from motes.utils.device_errors import explaining_device_errors
from motes.utils.errors import MotesError
from motes.utils.outputs import new_folder, numbered
from motes.utils.progress import progress_bar

logger = logging.getLogger(__name__)

DatasetInput = str | os.PathLike[str] | Dataset


class _Start(NamedTuple):
    """Where a run begins or resumes. `saved` is the state to resume from, and `data` has the run's own split."""

    folder: RunFolder
    run: Run
    network: Network
    saved: Mapping[str, Tensor] | None
    data: Dataset


def train(
    dataset: DatasetInput | Sequence[DatasetInput],
    model: str | os.PathLike[str] | ModelConfig | Detector | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    config: TrainConfig | None = None,
    settings: Mapping[str, object] | None = None,
    callbacks: Sequence[Callback] = (),
    resume: bool = False,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
    started: float | None = None,
) -> Detector:
    """Train a detector, save it as `out`/model.safetensors, and return it.

    Under torchrun every process must call this. They train one model, which the main process writes and all return.

    Args:
        dataset: A folder of labelled images in any known format, or an open dataset. A list of them is trained
            on at once, and each needs labels only for its own classes.
        model: A model to fine-tune (open-s by default): named weights, a file, a run's folder,
            a hub address or a loaded detector. Or a preset or a model config.
        out: The run's folder. The default is a new one in runs/, named after the dataset.
        minutes: A time limit for the whole call, set-up included. The default is 10.
        epochs: A budget in passes over the images, in place of `minutes`. On a CPU it gives repeatable weights.
        seed: The random seed, 0 by default.
        config: The training settings. Those that differ from their defaults override a recipe.
        settings: Changes by key, as `--set` makes them: to `config`, to the model's config, or the name of a "recipe".
        callbacks: Are told of progress, of each validation and of the end.
        resume: Continue from the last saved state in `out`.
        overwrite: Replace an earlier run in `out`.
        device: "cpu", "cuda", "cuda:1" or "mps". The default is the fastest one present.
        progress: Show a progress bar on standard error.
        started: When the budget began, on `time.monotonic`, if that was before this call.
    """
    started = time.monotonic() if started is None else started
    changes = (config.changes() if config else {}) | dict(settings or {})
    group = current_process_group()
    with group.sharing_errors(), ExitStack() as claims:
        # In the other processes, a detector that `train` returned has no file.
        request = Request(_requested(model) if group.is_main else None, minutes, epochs, seed, changes or None)
        chosen = group.device(device)
        claims.enter_context(borrowing(chosen))
        claims.enter_context(explaining_device_errors(chosen))
        dataset = _opened(dataset)
        start = None
        if group.is_main:
            folder = RunFolder(claims.enter_context(_default_folder(dataset, resume)) if out is None else Path(out))
            resuming = resume and folder.state.exists()
            source = None if resuming else starting_point(request)
            claims.enter_context(folder.claimed([*dataset.inputs, source and source.file], resume, overwrite))
            if source:
                start = _begin(dataset, request, source, folder, chosen, group)
            else:
                start = _resume(dataset, request, folder, chosen, group)
        folder, run, network, saved, data = _shared(start, dataset, group)
        if not run.finished:
            new_trainer = partial(Trainer, run, network, data, folder, chosen, started, saved, group)
            with _explaining(run, resume), ExitStack() as stack:
                if progress and group.is_main:
                    callbacks = [_ProgressBar(stack.enter_context(progress_bar("training"))), *callbacks]
                if group.is_main:
                    new_trainer().fit(callbacks)
                else:
                    new_trainer().follow()
            torch.cuda.empty_cache()
        parcel = group.broadcast(lambda: pack(folder.model)) if group.size > 1 else {}
        return load(folder.model, chosen) if group.is_main else unpack(parcel, str(folder.model), chosen)


def _requested(model: str | os.PathLike[str] | ModelConfig | Detector | None) -> str | dict[str, Any] | None:
    if isinstance(model, Detector):
        if model.path is None:
            raise MotesError(f"{model.name} has no model file to fine-tune: pass a .safetensors file as `model`")
        return str(model.path)
    if isinstance(model, ModelConfig):
        return describe(model)
    return None if model is None else str(model)


def _opened(dataset: DatasetInput | Sequence[DatasetInput]) -> Dataset:
    several = [dataset] if isinstance(dataset, str | os.PathLike | Dataset) else dataset
    datasets = [one if isinstance(one, Dataset) else open_dataset(one) for one in several]
    return datasets[0] if len(datasets) == 1 else merge_datasets(datasets)


def _begin(
    dataset: Dataset,
    request: Request,
    source: StartingPoint,
    folder: RunFolder,
    device: torch.device,
    group: ProcessGroup,
) -> _Start:
    data = split_for_training(dataset, source.card, folder.path, source.config.holdout)
    if source.config.patience and "val" not in data.splits:
        logger.warning("there are no validation images, so patience cannot stop this run early")
    run, network = prepare(data, request, device, group.size, source)
    run.card = recording_split(run.card, source.card, dataset, data)
    _check_shareable(run, group)
    folder.state.unlink(missing_ok=True)  # Or a kill during set-up would leave the replaced run to be resumed.
    logger.info("%s", _summary(run, len(data.split("train")), device, group))
    return _Start(folder, run, network, None, data)


def _resume(dataset: Dataset, request: Request, folder: RunFolder, device: torch.device, group: ProcessGroup) -> _Start:
    run, saved = folder.load_state()
    if not (data := _split_as(run, dataset)):
        raise MotesError(f"the training data is not what {folder.path} began with: fine-tune its model with `model`")
    _check_same(run, request, folder)
    suit_to_machine(run, request.settings or {}, device)
    run.data = fingerprint(data)
    _check_shareable(run, group)
    logger.info("%s is finished" if run.finished else f"resuming %s from step {run.step}", folder.path)
    return _Start(folder, run, build(run.card), saved, data)


def _split_as(run: Run, dataset: Dataset) -> Dataset | None:
    """The dataset as the run split it, or None if its training images or labels have changed."""
    splits = possible_splits(dataset, run.card)
    return next((data for data in splits if run.data in (fingerprint(data), fingerprint(data, version=2))), None)


def _shared(start: _Start | None, dataset: Dataset, group: ProcessGroup) -> _Start:
    """The main process's start, in every process. The others need not see the run's folder or the starting model."""
    sent = group.broadcast(lambda: start and (start.folder, start.run, start.network.state_dict(), start.saved))
    if start:
        return start
    assert sent
    folder, run, weights, saved = sent
    if not (data := _split_as(run, dataset)):
        raise MotesError(f"{dataset.root} does not hold the same training images and labels as the main process sees")
    network = build(run.card)
    network.load_state_dict(weights)
    return _Start(folder, run, network, saved, data)


@contextmanager
def _explaining(run: Run, resume: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        logger.info(
            "stopped at %.0f%%: to continue, repeat it%s", 100 * run.progress, "" if resume else " with `resume=True`"
        )
        raise


def _default_folder(dataset: Dataset, resume: bool) -> AbstractContextManager[Path]:
    """The first free one of runs/NAME, runs/NAME-2 and so on or, to resume, the last one taken."""
    first = Path("runs", dataset.root.resolve().name or "dataset")
    taken = list(takewhile(Path.exists, numbered(first))) if resume else []
    return nullcontext(taken[-1]) if taken else new_folder(first)


def _check_same(run: Run, request: Request, folder: RunFolder) -> None:
    changes = [(name, getattr(run.request, name), new) for name, new in vars(request).items() if name != "settings"]
    changes = [change for change in changes if change[2] is not None]
    # Settings are compared by their effect, so that the text "0.01" equals the number.
    if set(request.settings or ()) - set(MACHINE_SETTINGS):
        model = from_description(run.card.architecture)
        configs = (apply_settings(x.settings or {}, TrainConfig(), model) for x in (run.request, request))
        before, after = (flat_settings(training) | flat_settings(network) for training, network in configs)
        changes += [(name, before[name], after[name]) for name in after if name not in MACHINE_SETTINGS]
    for name, old, new in changes:
        if old != new:
            raise MotesError(f"{folder.path} began with {name} {old}, which resuming cannot change to {new}")


def _check_shareable(run: Run, group: ProcessGroup) -> None:
    if not run.finished and (run.config.batch or 0) < group.size:
        raise MotesError(f"{group.size} processes cannot share a batch of {run.config.batch}: start fewer")


def _summary(run: Run, images: int, device: torch.device, group: ProcessGroup) -> str:
    request, config = run.request, run.config
    name = request.model if isinstance(request.model, str) else f"a {run.card.architecture['family']} model"
    budget = f"{request.minutes:g} minutes" if request.minutes else f"{request.epochs:g} epochs"
    size = f"resized to {config.imgsz}" if config.imgsz else f"at scale {config.scale:g}"
    place = f"on {device}" if group.size == 1 else f"in {group.size} processes on {device.type}"
    return (
        f"training {name} on {images} images for {budget} {place}: {len(run.card.classes)} classes"
        f"{', oriented' * run.card.oriented}, {size}, {config.batch} crops of {config.crop} px per step"
        + (f", at most {config.micro_batch} at once" if config.micro_batch else "")
    )


class _ProgressBar(Callback):
    def __init__(self, update: Callable[[float, float | None, str], None]) -> None:
        self._update = update

    def on_progress(self, status: Status) -> None:
        best = "" if status.best is None else f", best mAP {status.best:.1f}"
        self._update(status.progress, status.seconds_left, f"loss {status.loss:.2f}{best}")
