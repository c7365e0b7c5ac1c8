"""From a folder of images to a running labelling page."""

import logging
import os
import socket
import sys
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import motes
from motes.datasets.label_options import DEFAULT_OPTIONS, LabelOptions
from motes.utils.errors import MotesError, import_extra
from motes.utils.locks import locked
from motes.workflows.serve import http_server, listen

if TYPE_CHECKING:
    from motes.datasets.dataset import Dataset
    from motes.inference.detector import Detector
    from motes.labelling.project import Project

logger = logging.getLogger(__name__)

# A restart gets the same port if it can, so that an open tab finds the server again.
_PORTS = range(8020, 8040)
_LOOPBACK = "127.0.0.1"


def label(
    folder: str | os.PathLike[str],
    model: Detector | str | os.PathLike[str] | None = None,
    port: int | None = None,
    *,
    browser: bool = True,
    fresh: bool = False,
    options: LabelOptions = DEFAULT_OPTIONS,
    device: str | None = None,
) -> None:
    """Serve a page on which to label, train, correct and count the images of a folder, until interrupted.

    Every edit is saved in `folder`/motes-labels.json, which `motes.train(folder)` reads.

    Args:
        folder: Images, with or without labels, or a folder that `motes.sample` wrote.
        model: A model that makes suggestions from the start, and that training starts from.
        port: The default is the first free one from 8020, and 0 takes any.
        browser: Open the page in a browser, if this runs in a terminal on a desktop.
        fresh: Leave unread any labels that the folder holds in another format.
        options: How to read such labels. If they cover only part of an image, give that part as `area`.
        device: Where to train and predict. The default is the fastest one present.
    """
    for module in ("fastapi", "uvicorn"):
        import_extra(module, "serve")
    from motes.labelling.app import create_app

    given = {name: value for name, value in vars(options).items() if value not in (None, [], {})}
    if fresh and given:
        raise MotesError(f"`fresh` leaves the folder's labels unread, so `{next(iter(given))}` has no use")
    with (
        _listen(port) as listener,
        open_project(Path(folder).expanduser(), model, device, None if fresh else given) as project,
    ):
        address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        logger.info("edits are saved in %s", project.store.file)
        logger.info("open %s (Ctrl+C stops)", address)
        # Without a desktop, Python would start a text browser in this very terminal.
        desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
        if browser and desktop and sys.stderr.isatty():
            webbrowser.open(address)
        http_server(create_app(project)).run([listener])


@contextmanager
def open_project(
    folder: Path, model: Any = None, device: str | None = None, import_options: dict[str, Any] | None = None
) -> Iterator[Project]:
    """The folder's project, which no other process can open while the block lasts."""
    from motes.datasets.names import LABELLING_FILE
    from motes.inference.detector import as_detector
    from motes.labelling.assisted import AssistedProject
    from motes.labelling.checking import SampleProject
    from motes.labelling.opening import list_images, open_store
    from motes.survey import SampleFolder

    if not folder.is_dir():
        raise MotesError(f"{folder} is not a folder" if folder.exists() else f"{folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise MotesError(f"the labels are saved in {folder}, but it is read-only: label a copy of it")
    with locked(folder, LABELLING_FILE) as held:
        if not held:
            raise MotesError(f"{folder} is already open in another `motes label`: use that page, or stop it")
        if SampleFolder.is_at(folder):
            if model is not None:
                raise MotesError(f"{folder} is a sample, which brings its own detections: leave `model` out")
            if import_options:
                raise MotesError(
                    f"{folder} is a sample, which reads no labels: leave `{next(iter(import_options))}` out"
                )
            yield SampleProject(SampleFolder.open(folder))
            return
        paths = list_images(folder)
        detector = None if model is None else as_detector(model, device)
        store = open_store(folder, paths, detector.card.classes if detector else ("object",), import_options)
        learner = _Learner(detector, device)
        project = AssistedProject(folder, paths, store, learner, detector)
        with closing(project.jobs):
            project.jobs.submit(learner.warm_up)
            yield project


@dataclass(frozen=True)
class _Learner:
    """Every training starts from the same weights, so that errors in early labels do not outlive their correction."""

    start: Detector | None
    device: str | None

    def warm_up(self) -> None:
        """Load torch while the user labels the first patch."""
        import motes.workflows.train  # noqa: F401

    def load(self, file: Path) -> Detector:
        return motes.load(file, self.device)

    def train(self, dataset: Dataset, out: Path, seconds: float, report: Callable[[float, float], None]) -> Path:
        class Progress(motes.Callback):
            def on_progress(self, status: motes.Status) -> None:
                report(status.progress, status.seconds_left)

        # An exported model can make suggestions, but cannot be trained further.
        start = self.start if self.start and self.start.path and self.start.path.suffix == ".safetensors" else None
        trained = motes.train(
            dataset, start, out=out, minutes=seconds / 60, callbacks=[Progress()], device=self.device, progress=False
        )
        assert trained.path
        return trained.path


def _listen(port: int | None) -> socket.socket:
    for candidate in _PORTS[:-1] if port is None else ():
        with suppress(MotesError):
            return listen(_LOOPBACK, candidate)
    return listen(_LOOPBACK, _PORTS[-1] if port is None else port)
