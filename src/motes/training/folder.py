"""What a run leaves in its folder. Each file is replaced whole, so a kill at any moment leaves a usable folder."""

import csv
import io
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch import Tensor

from motes.checkpoint.weights import MODEL_NAME
from motes.models.serialization import read_tensors, write_tensors
from motes.training.run import Run
from motes.utils.errors import MotesError
from motes.utils.files import write_text
from motes.utils.manifest import MANIFEST_NAME
from motes.utils.outputs import AnyPath, OutputFolder, adopt, check_replaceable, claim_outputs

_RUN_KEY = "motes-run"
_EVENTS_SUFFIX = ".motes"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_NAME
        self.state = path / "state.safetensors"
        self.metrics = path / "metrics.csv"
        self.curves = path / "curves.png"
        self.batch = path / "batch.jpg"
        self.events = path / "tensorboard"

    @contextmanager
    def claimed(self, inputs: Iterable[AnyPath | None], resume: bool, overwrite: bool) -> Iterator[None]:
        """Keep other runs out of the folder, and refuse it if training would replace an input or a user's file."""
        files = [self.model, self.state, self.metrics, self.curves, self.batch]
        with claim_outputs(OutputFolder(self.path, "run", resume=resume), inputs=inputs, overwrite=overwrite):
            if self.state.exists() and not (self.path / MANIFEST_NAME).exists():
                self.load_state()  # This proves that the folder is a run, from before outputs had a manifest.
                adopt(files)
                for events in self.events.glob("events.out.tfevents.*"):
                    events.rename(f"{events}{_EVENTS_SUFFIX}")
            check_replaceable(files)
            # A run that was killed before it saved a state starts again. A model without a state is not such a run.
            if resume and not overwrite and self.model.exists() and not self.state.exists():
                raise MotesError(
                    f"{self.path} holds a model but no state to resume: pass `overwrite=True` to replace it"
                )
            yield

    def save_state(self, run: Run, tensors: Mapping[str, Tensor]) -> None:
        write_tensors(self.state, tensors, {_RUN_KEY: run.to_json()})

    def load_state(self) -> tuple[Run, dict[str, Tensor]]:
        tensors, metadata = read_tensors(self.state)
        return Run.from_json(metadata.get(_RUN_KEY, ""), self.state), tensors


class MetricsLog:
    """Adds rows to a run's history, its CSV file and its TensorBoard events."""

    def __init__(self, folder: RunFolder, run: Run) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        self._folder, self._run = folder, run
        # The history is the record. Events past the saved state, or from a replaced run, would contradict it.
        for stale in folder.events.glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
            stale.unlink()
        folder.events.mkdir(parents=True, exist_ok=True)
        # SummaryWriter writes in a thread, where a full disk would end in a traceback.
        self._events = EventsWriter(str(folder.events.resolve() / "events"), _EVENTS_SUFFIX)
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
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.summary import scalar

        for key, value in row.items():
            if key != "step":
                self._events.write_event(
                    Event(wall_time=time.time(), step=int(row["step"]), summary=scalar(key, value))
                )
        self._events.flush()
