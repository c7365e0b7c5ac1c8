"""Keeping Ray's actors busy with tasks, in order, and surviving the loss of some.

Ray's own `max_restarts` and `max_task_retries` do not suffice: they retry a task on the same actor, which waits for
ever if its node is lost and the others are full.
"""

import copy
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from typing import Any, NamedTuple

import ray

from motes.inference.backends.base import BackendInfo
from motes.inference.cluster.tasks import PendingTask, TaskResult
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

_TASKS_PER_WORKER = 4
_MAX_BYTES_AHEAD = 2**30
_MAX_ATTEMPTS = 3
_START_SECONDS = 300


class _Sent(NamedTuple):
    pending: PendingTask
    actor: Any
    future: Any


class Workers:
    """`count` actors of the class `ClusterWorker`, each made by `start`. Those that find no room yet join later."""

    def __init__(self, start: Callable[[], Any], count: int) -> None:
        self._start = start
        self._ready: dict[Any, BackendInfo] = {}
        self._awaited: dict[Any, Any] = {}  # Actors that have yet to answer, by the future of their answer.
        self._working: set[Any] = set()  # Actors that have answered at least once, and are not known to be dead.
        self._lost: set[Any] = set()
        for _ in range(count):
            self._call(start())

    def smallest(self, seconds: float) -> BackendInfo:
        """The worker with the smallest tiles, among those that are ready within `seconds` of the first."""
        self._admit(0)
        self._admit(seconds)
        return min(self._ready.values(), key=lambda info: info.tile)

    def map(self, tasks: Iterable[PendingTask]) -> Iterator[tuple[PendingTask, list[TaskResult]]]:
        window: deque[_Sent] = deque()
        for task in tasks:
            window.append(self._send(task, window))
            while window and self._can_yield(window):
                yield self._oldest(window)
        while window:
            yield self._oldest(window)

    def close(self) -> None:
        for actor in (*self._ready, *self._awaited.values()):
            ray.kill(actor)

    def _can_yield(self, window: deque[_Sent]) -> bool:
        full = len(window) >= _TASKS_PER_WORKER * len(self._working)
        return full or sum(sent.pending.bytes for sent in window) > _MAX_BYTES_AHEAD or bool(_done([window[0].future]))

    def _send(self, pending: PendingTask, window: deque[_Sent]) -> _Sent:
        """Give a task to the worker with the fewest unfinished ones."""
        self._admit(0)
        done = _done([sent.future for sent in window])
        load = Counter(sent.actor for sent in window if sent.future not in done)
        actor = min(self._ready, key=load.__getitem__)
        return _Sent(pending, actor, actor.run.remote(pending.task))

    def _oldest(self, window: deque[_Sent]) -> tuple[PendingTask, list[TaskResult]]:
        sent, attempts = window.popleft(), 1
        while (results := self._answer(sent.actor, sent.future)) is None:
            if attempts == _MAX_ATTEMPTS:
                raise MotesError(f"{attempts} workers died on {sent.pending}: if memory ran out, lower `tile`")
            sent, attempts = self._send(sent.pending, window), attempts + 1
        return sent.pending, copy.deepcopy(results)  # Otherwise its arrays would hold on to Ray's shared memory.

    def _call(self, actor: Any) -> None:
        self._awaited[actor.prepare.remote(metadata.version("motes"))] = actor

    def _admit(self, seconds: float) -> None:
        """Take in the actors that answer within `seconds`, and wait longer if none is ready."""
        while True:
            for future in _done(list(self._awaited), seconds):
                if info := self._answer(actor := self._awaited.pop(future), future):
                    self._ready[actor] = info
                    self._working.add(actor)
            if self._ready:
                return
            if not self._awaited:
                raise MotesError("no worker could start: every machine needs Motes installed")
            if not ray.wait(list(self._awaited), timeout=None if self._working else _START_SECONDS)[0]:
                raise MotesError(f"the cluster had no room for a worker in {_START_SECONDS} s: see `ray status`")

    def _answer(self, actor: Any, future: Any) -> Any:
        """The result of a call, or None if the actor is dead. A new actor replaces one that had been working."""
        try:
            return ray.get(future)
        except ray.exceptions.RayTaskError as error:
            cause = error.cause
            raise MotesError(str(cause) if isinstance(cause, MotesError) else f"a worker failed: {cause!r}") from error
        except ray.exceptions.RayError as error:
            ray.kill(actor)
            if actor in self._working:
                logger.warning("a worker was lost, and its work goes to others")
                self._working.remove(actor)
                # Its whole machine may be gone, so the others must answer before they get more work.
                others, self._ready = self._ready.keys() - {actor}, {}
                for other in (*others, self._start()):
                    self._call(other)
                self._lost.add(actor)
            elif actor not in self._lost:
                logger.warning("a worker could not start: %s", str(error).strip().rpartition("\n")[2])
            return None


def _done(futures: list[Any], seconds: float = 0) -> set[Any]:
    return set(ray.wait(futures, num_returns=len(futures), timeout=seconds)[0]) if futures else set()
