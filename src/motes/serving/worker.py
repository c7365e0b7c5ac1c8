"""The one thread that runs the model for every request."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from motes.inference.config import PredictConfig
from motes.inference.detector import Detector
from motes.io.prediction import Prediction
from motes.io.sources import Source


class _Job(NamedTuple):
    file: Path
    settings: PredictConfig
    result: Future[Prediction]


class Worker:
    """Streams all the waiting files that share their settings through the detector, as if they were one folder.

    So under load decoding overlaps the network and a GPU gets batches, while a lone request waits for nothing.
    """

    def __init__(self, detector: Detector, settings: PredictConfig) -> None:
        """Returns once the model is warm, and raises MotesError if the settings do not suit it."""
        self._detector = detector
        self._waiting: list[_Job] = []
        self._lock = Lock()
        self._thread = ThreadPoolExecutor(1, "motes-model")
        self._thread.submit(self._warm_up, settings).result()

    def submit(self, file: Path, settings: PredictConfig) -> Future[Prediction]:
        """The file must stay until the result is done or has been cancelled."""
        job = _Job(file, settings, Future())
        with self._lock:
            self._waiting.append(job)
        self._thread.submit(self._take_turn)
        return job.result

    def _warm_up(self, settings: PredictConfig) -> None:
        blank = np.zeros((64, 64, self._detector.card.bands), np.float32)
        deque(self._detector.stream(blank, on_error=lambda _: None, config=settings), maxlen=0)

    def _take_turn(self) -> None:
        with self._lock:
            alike = [job for job in self._waiting if job.settings == self._waiting[0].settings]
            self._waiting = [job for job in self._waiting if job.settings != alike[0].settings]
        if jobs := [job for job in alike if job.result.set_running_or_notify_cancel()]:
            self._run(jobs)

    def _run(self, jobs: list[_Job]) -> None:
        # A source without a path is never taken for a video.
        sources = [Source(str(position), job.file) for position, job in enumerate(jobs)]
        left = deque(jobs)

        def fail(error: Exception) -> None:
            left.popleft().result.set_exception(error)

        try:
            for prediction in self._detector.stream(sources, on_error=fail, config=jobs[0].settings):
                left.popleft().result.set_result(prediction)
        except Exception as error:
            if len(jobs) == 1:
                fail(error)
        # An unforeseen error ends the stream without naming a file. Alone, each fails only for its own.
        for job in left:
            self._run([job])
