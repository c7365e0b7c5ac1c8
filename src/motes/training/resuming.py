"""The settings that suit a run to its machine, which are the only ones that resuming may change."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from motes.training.auto_config import choose_compilation
from motes.training.config import TrainConfig
from motes.training.memory import cache_megabytes
from motes.training.run import Run
from motes.utils.errors import MotesError

MACHINE_SETTINGS = "batch", "micro_batch", "cache_mb", "precision", "compile"
# Free memory varies a little between runs, and a changed cache would make a run unrepeatable.
_CACHE_LEEWAY = 1.5


def suit_to_machine(run: Run, settings: Mapping[str, object], device: torch.device) -> None:
    """A lower `batch` becomes the size of the micro-batches, so that steps and epochs keep their meaning."""
    given = {key: settings[key] for key in MACHINE_SETTINGS if key in settings}
    typed = TrainConfig(**given)  # type: ignore[arg-type]
    changes = {key: value for key in given if (value := getattr(typed, key)) is not None}
    began_with = run.config.batch or 0
    if (batch := changes.pop("batch", began_with)) > began_with:
        raise MotesError(f"the run began with batch {began_with}, which resuming cannot change to {batch}")
    if batch < began_with:
        changes.setdefault("micro_batch", batch)
    if device.type == "cuda" and (run.config.cache_mb or 0) > _CACHE_LEEWAY * (room := cache_megabytes(device)):
        changes.setdefault("cache_mb", room)
    if "compile" in changes:
        run.compilation = choose_compilation(changes["compile"], 0, device)
    run.config = replace(run.config, **changes)
