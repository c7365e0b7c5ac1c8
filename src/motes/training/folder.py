"""What a run leaves in its folder. Each file is replaced whole, so a kill at any moment leaves a usable folder."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from motes.checkpoint.weights import MODEL_NAME
from motes.models.serialization import read_tensors, write_tensors
from motes.training.run import Run
from motes.utils.files import write_text

_RUN_KEY = "motes-run"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_NAME
        self.state = path / "state.safetensors"
        self.metrics = path / "metrics.csv"
        self.curves = path / "curves.png"
        self.batch = path / "batch.jpg"
        self.events = path / "tensorboard"

    def save_state(self, run: Run, tensors: Mapping[str, Tensor]) -> None:
        write_tensors(self.state, tensors, {_RUN_KEY: run.to_json()})

    def load_state(self) -> tuple[Run, dict[str, Tensor]]:
        tensors, metadata = read_tensors(self.state)
        return Run.from_json(metadata.get(_RUN_KEY, ""), self.state), tensors


class MetricsLog:
    """Adds rows to a run's history, its CSV file and its TensorBoard events."""

    def __init__(self, folder: RunFolder, run: Run) -> None:
        from tensorboardX import SummaryWriter

        self._folder, self._run = folder, run
        # The history is the record. Events past the saved state, or from a replaced run, would contradict it.
        for stale in folder.events.glob("events.out.tfevents.*"):
            stale.unlink()
        self._events = SummaryWriter(str(folder.events.resolve()), flush_secs=10)
        for row in run.history:
            self._write_event(row)

    def add(self, values: Mapping[str, float]) -> None:
        run = self._run
        row = {"step": run.step, "epoch": run.step / run.epoch_steps, "seconds": run.seconds, **values}
        run.history.append(row)
        self._write_event(row)
        text = io.StringIO()
        writer = csv.DictWriter(text, list({key: None for row in run.history for key in row}))
        writer.writeheader()
        writer.writerows({key: f"{value:.8g}" for key, value in row.items()} for row in run.history)
        write_text(self._folder.metrics, text.getvalue())

    def close(self) -> None:
        self._events.close()

    def _write_event(self, row: Mapping[str, float]) -> None:
        for key, value in row.items():
            if key != "step":
                self._events.add_scalar(key, value, int(row["step"]))
