"""The one thread that runs models, so that they never compete for a GPU and edits never wait for them."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


class Jobs:
    """Runs at most one long job, which the user watches and may stop, and short tasks between jobs.

    Attributes:
        running: the job's `name`, `progress` from 0 to 1 and `seconds_left`, or None.
        failure: the `name` of the last job and the `message` with which it failed, or None.
    """

    def __init__(self) -> None:
        self.running: dict[str, Any] | None = None
        self.failure: dict[str, str] | None = None
        self._thread = ThreadPoolExecutor(1, "motes-model")
        self._stop = threading.Event()
        self._lock = threading.RLock()
        self._closed = False

    def start(self, name: str, job: Callable[[], None]) -> Future[None]:
        """The job calls `report` now and then."""
        with self._lock:
            if self.running:
                raise MotesError("Motes is still busy: wait for it, or stop it first")
            self._stop.clear()
            self.running, self.failure = {"name": name, "progress": 0.0, "seconds_left": None}, None
            return self.submit(lambda: self._run(name, job))

    def submit[T](self, task: Callable[[], T]) -> Future[T]:
        with self._lock:
            if self._closed:
                raise MotesError("Motes is shutting down")
            return self._thread.submit(task)

    def report(self, progress: float, seconds_left: float | None = None) -> None:
        """Ends the job that calls it, if the user has asked for that."""
        if self._stop.is_set():
            raise _Stopped
        self.running = (self.running or {}) | {"progress": progress, "seconds_left": seconds_left}

    def stop(self) -> None:
        self._stop.set()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.stop()
        self._thread.shutdown(cancel_futures=True)

    def _run(self, name: str, job: Callable[[], None]) -> None:
        try:
            job()
        except _Stopped:
            pass
        except (MotesError, OSError) as error:
            self.failure = {"name": name, "message": str(error)}
        except Exception:
            logger.exception("%s failed", name)
            self.failure = {"name": name, "message": "that failed unexpectedly: the terminal shows the cause"}
        finally:
            self.running = None
