"""From a folder of labelled images to a model file."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import takewhile
from pathlib import Path

import torch

from motes.data.dataset import Dataset
from motes.data.loading import open_dataset
from motes.data.splitting import with_validation
from motes.errors import MotesError
from motes.files import numbered, refuse_existing
from motes.inference.detector import Detector, load
from motes.inference.devices import choose_device
from motes.models.file import build
from motes.training.choices import prepare
from motes.training.folder import RunFolder
from motes.training.loop import Status, Trainer
from motes.training.run import Request, Run, fingerprint
from motes.workflows.progress import progress_bar

logger = logging.getLogger(__name__)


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

    Args:
        model: a preset to train from scratch, by default mote-s, or a model file or detector to fine-tune.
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
    request = Request(None if model is None else str(model), minutes, epochs, seed, texts)
    chosen = choose_device(device)
    data = with_validation(dataset if isinstance(dataset, Dataset) else open_dataset(dataset))
    samples = [sample for sample in data.split("train") if sample.readable]
    data = replace(data, splits=data.splits | {"train": samples})
    if not samples:
        raise MotesError(f"none of the training images of {data.root} can be read")
    folder = RunFolder(_default_folder(data, resume) if out is None else Path(out))

    if resume and folder.state.exists():
        run, saved = folder.load_state()
        _check_same(run, request, fingerprint(data), folder)
        network = build(run.card)
        logger.info("%s is finished" if run.finished else f"resuming %s from step {run.step}", folder.path)
    else:
        # A run that was killed before its first saved state has left nothing of worth, and starts again.
        refuse_existing(folder.model if resume else folder.path, overwrite)
        (run, network), saved = prepare(data, request, chosen), None
        folder.state.unlink(missing_ok=True)  # Or a kill during set-up would leave the replaced run to be resumed.
        logger.info("%s", _summary(run, len(samples), chosen))

    if not run.finished:
        try:
            with progress_bar("training") as update:
                Trainer(run, network, data, folder, chosen, started, saved).fit(
                    lambda status: update(status.progress, status.seconds_left, _note(status))
                )
        except KeyboardInterrupt:
            logger.info("stopped at %.0f%%: to go on, repeat the command with --resume", 100 * run.progress)
            raise
        except torch.OutOfMemoryError as error:
            sizes = f"a batch below {run.recipe.batch} or a pool below {run.recipe.pool:.0f}"
            raise MotesError(f"{chosen} ran out of memory: free some, or start again and set {sizes}") from error
        torch.cuda.empty_cache()
    return load(folder.model, chosen)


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


def _summary(run: Run, images: int, device: torch.device) -> str:
    request, recipe = run.request, run.recipe
    budget = f"{request.minutes:g} minutes" if request.minutes else f"{request.epochs:g} epochs"
    size = f"fitted to {recipe.fit}" if recipe.fit else f"at scale {recipe.scale:g}"
    return (
        f"training {request.model} on {images} images for {budget} on {device}: {len(run.card.classes)} classes"
        f"{', oriented' * run.card.oriented}, {size}, {recipe.batch} crops of {recipe.crop} px a step"
    )


def _note(status: Status) -> str:
    return f"loss {status.loss:.2f}" + ("" if status.best is None else f", best AP {status.best:.1f}")
