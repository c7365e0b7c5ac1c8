"""Keeping Ray's actors busy with shares, in order, and outliving those that die."""

import copy
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import ray

from motes.inference.backends.base import BackendInfo
from motes.inference.cluster.tasks import PendingTask, TaskResult
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

# A worker has its next share at hand while it scans one. Results that come early wait for those before them.
_QUEUED = 2
_AHEAD = 4
_MOST_BYTES_AHEAD = 2**30
_MOST_ATTEMPTS = 3
_PATIENCE_SECONDS = 300


@dataclass(eq=False)
class _Actor:
    """`ready` is false until it has answered since the last death, and `proven` until it first has."""

    handle: Any
    ready: bool = False
    proven: bool = False
    load: int = 0


@dataclass(eq=False)
class _Task:
    allotment: PendingTask
    running: bool = False
    attempts: int = 0
    result: list[TaskResult] | None = None


class Workers:
    """`count` actors of the class `ClusterWorker`, each made by `start`. Those that find no room yet join in later."""

    def __init__(self, start: Callable[[], Any], count: int) -> None:
        self._start = start
        self._calls: dict[Any, tuple[_Actor, _Task | None]] = {}
        self._actors: list[_Actor] = []
        self._limits: set[BackendInfo] = set()
        for _ in range(count):
            self._recruit()

    def smallest(self, seconds: float) -> BackendInfo:
        """What suits the smallest of the workers that are ready within `seconds` of the first."""
        while not self._limits:
            self._collect(wait=True)
        deadline = time.monotonic() + seconds
        while not all(actor.proven for actor in self._actors) and time.monotonic() < deadline:
            time.sleep(0.1)
            self._collect(wait=False)
        return min(self._limits, key=lambda info: info.tile)

    def map(self, allotments: Iterable[PendingTask]) -> Iterator[tuple[PendingTask, list[TaskResult]]]:
        window: deque[_Task] = deque()
        for allotment in allotments:
            window.append(_Task(allotment))
            self._collect(wait=False)
            self._dispatch(window)
            while window and (window[0].result is not None or self._full(window)):
                yield self._oldest(window)
        while window:
            yield self._oldest(window)

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor.handle)

    def _full(self, window: deque[_Task]) -> bool:
        held = sum(task.allotment.bytes for task in window)
        return len(window) >= _AHEAD * len(self._actors) or held > _MOST_BYTES_AHEAD

    def _oldest(self, window: deque[_Task]) -> tuple[PendingTask, list[TaskResult]]:
        self._dispatch(window)
        while (result := window[0].result) is None:
            self._collect(wait=True)
            self._dispatch(window)
        return window.popleft().allotment, result

    def _dispatch(self, window: deque[_Task]) -> None:
        for task in (task for task in window if task.result is None and not task.running):
            if not (free := [actor for actor in self._actors if actor.ready and actor.load < _QUEUED]):
                return
            if task.attempts == _MOST_ATTEMPTS:
                raise MotesError(f"{task.attempts} workers died on {task.allotment}: if memory ran out, lower `tile`")
            actor = min(free, key=lambda actor: actor.load)
            self._calls[actor.handle.run.remote(task.allotment.task)] = actor, task
            task.running, task.attempts, actor.load = True, task.attempts + 1, actor.load + 1

    def _collect(self, wait: bool) -> None:
        """Take in the answers that have come, after waiting for one if asked to."""
        if not self._actors:
            raise MotesError("the cluster has no workers left")
        calls = list(self._calls)
        patience = None if any(actor.proven for actor in self._actors) else _PATIENCE_SECONDS
        if wait and not ray.wait(calls, timeout=patience)[0]:
            raise MotesError(f"the cluster had no room for a worker in {patience} s: see `ray status`")
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else ():
            self._take(call, *self._calls.pop(call))

    def _take(self, call: Any, actor: _Actor, task: _Task | None) -> None:
        if task:
            task.running, actor.load = False, actor.load - 1
        try:
            answer = ray.get(call)
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            raise MotesError(str(cause) if isinstance(cause, MotesError) else f"a worker failed: {cause!r}") from error
        except ray.exceptions.RayError as error:
            self._bury(actor, error)
            return
        if task:
            task.result = copy.deepcopy(answer)  # Or its arrays would hold on to Ray's shared memory.
        else:
            actor.ready = actor.proven = True
            self._limits.add(answer)

    def _bury(self, actor: _Actor, error: Exception) -> None:
        if actor not in self._actors:
            return
        ray.kill(actor.handle)
        self._actors.remove(actor)
        if not actor.proven:
            cause = str(error).strip().rpartition("\n")[2]
            if not self._actors:
                raise MotesError(f"no worker could start; every machine needs Motes installed ({cause})") from error
            logger.warning("going on without a worker that could not start: %s", cause)
            return
        logger.warning("a worker was lost, and its work goes to others")
        # Its whole machine may be gone, so the others must answer before they get more.
        for other in self._actors:
            if other.ready:
                self._call_on(other)
        self._recruit()

    def _recruit(self) -> None:
        self._actors.append(actor := _Actor(self._start()))
        self._call_on(actor)

    def _call_on(self, actor: _Actor) -> None:
        actor.ready = False
        self._calls[actor.handle.prepare.remote(metadata.version("motes"))] = actor, None
