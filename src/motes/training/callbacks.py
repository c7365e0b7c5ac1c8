"""Watching a training run, and stopping it early."""

from pathlib import Path
from typing import NamedTuple

from motes.evaluation.metrics import Metrics


class Status(NamedTuple):
    """How far a training run has come.

    Attributes:
        progress: The fraction of the budget that is used, from 0 to 1.
        seconds_left: An estimate.
        loss: The total loss of the latest batch.
        best: The validation mAP of the saved model in percent, or None before the first validation.
        step, epoch: The optimizer steps taken, and the passes over the training images that they amount to.
    """

    progress: float
    seconds_left: float
    loss: float
    best: float | None
    step: int
    epoch: float


class StopTraining(Exception):
    """Raise this in `on_progress` or `on_validation` to end a run early. It validates, saves and returns as usual."""


class Callback:
    """Subclass this and override the methods that you need. Under torchrun, only the main process calls them.

    Any exception other than `StopTraining` aborts the run, which can then be resumed from its last saved state.
    """

    def on_progress(self, status: Status) -> None:
        """Called after every step, or every 16 steps on a GPU, because reading the loss stalls it."""

    def on_validation(self, metrics: Metrics) -> None:
        """Called after each validation, when the model has been saved if it is the best so far."""

    def on_train_end(self, model: Path) -> None:
        """Called with the final model file."""
