"""A group of several processes, on torch.distributed.

Every collective operation begins with a status check between the CPUs. A process that fails anywhere else joins one
more check to send its error, so the others learn of it, and none waits for a gradient that will never come.
"""

import atexit
import logging
import os
import re
import signal
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist

from motes.training.process_group import ProcessGroup, ReportedByMain
from motes.utils.device_errors import first_line
from motes.utils.errors import MotesError
from motes.utils.fast_paths import NCCL

# The others wait this long while the main process validates. The death of a process is still noticed at once.
_TIMEOUT = timedelta(hours=2)
_DISCONNECTED = re.compile(r"by peer|broken pipe|timed out|remote process exited", re.IGNORECASE)


class _Report(NamedTuple):
    """What a process sends in a status check."""

    warnings: list[str]
    error: str | None
    interrupted: bool


class DistributedGroup(ProcessGroup):
    def __init__(self) -> None:
        if not dist.is_initialized():
            try:
                dist.init_process_group("gloo")
            except (RuntimeError, ValueError) as error:
                raise MotesError(f"cannot join the other processes: {first_line(error)}") from error
            atexit.register(self._leave)
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self._cpus: Any = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        self._gpus: Any = None
        self._unsent: deque[str] = deque()
        self._warned: set[str] = set()
        self._stopped = self._lost = False

    def device(self, name: str | torch.device | None) -> torch.device:
        name = str(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if name not in ("cpu", "cuda"):
            raise MotesError(f"under torchrun the device is cpu or cuda, not {name}: CUDA_VISIBLE_DEVICES picks GPUs")
        device = super().device(name if name == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}")
        if device.type != (main := self.broadcast(lambda: device.type)):
            raise MotesError(f"it would train on {device.type}, and the main process on {main}: pass `device`")
        return device

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        package = logging.getLogger("motes")
        level, self._stopped = package.level, False
        package.setLevel(level if self.is_main else logging.ERROR)
        try:
            yield
            self.broadcast_number(0)
        except BaseException as error:
            if self._stopped or self._lost:
                raise
            with self._collective():
                self._check_status(0, error)
            if self.is_main or not isinstance(error, MotesError | OSError):
                raise
            raise ReportedByMain(str(error)) from error
        finally:
            package.setLevel(level)

    def broadcast[T](self, decision: Callable[[], T]) -> T:
        carrier: list[Any] = [decision() if self.is_main else None]
        with self._collective():
            self._check_status(0)
            dist.broadcast_object_list(carrier, 0, self._cpus)
        return carrier[0]

    def broadcast_number(self, number: float) -> float:
        with self._collective():
            return self._check_status(number)

    def all_reduce(self, values: Tensor) -> None:
        with self._collective():
            self._check_status(0)
            if values.is_cuda and self._gpus is None:
                self._gpus = self._fastest_group(values.device)
            try:
                dist.all_reduce(values, group=self._gpus if values.is_cuda else self._cpus)
            except RuntimeError as error:
                if _DISCONNECTED.search(str(error)):
                    raise
                self._lost = True  # The others are inside the all-reduce, and cannot be told.
                raise MotesError(f"cannot average the gradients on {values.device}: {first_line(error)}") from error

    def _fastest_group(self, device: torch.device) -> Any:
        """NCCL if it works in every process. Otherwise Gloo, which passes the values through the CPUs."""
        group: Any = None

        def summed() -> list[Tensor]:
            nonlocal group
            group, ones = dist.new_group(backend="nccl"), torch.ones(1, device=device)
            dist.all_reduce(ones, group=group)
            return [ones]

        if not self._everywhere(NCCL.is_on(device)):
            return self._cpus
        # Making the group waits for every process, so none may begin unless all have the library.
        if not self._everywhere(dist.is_nccl_available()):
            NCCL.turn_off(device, "a process has a build of torch without it")
        elif self._everywhere(NCCL.proves(device, summed, lambda: [torch.full((1,), self.size)], 1e-6)):
            return group
        NCCL.turn_off(device, "it failed in another process")
        return self._cpus

    def _everywhere(self, holds: bool) -> bool:
        count = torch.tensor([int(holds)])
        dist.all_reduce(count, group=self._cpus)
        return int(count) == self.size

    def warn(self, message: str) -> None:
        self._unsent.append(message)

    @contextmanager
    def _collective(self) -> Iterator[None]:
        """Ctrl-C waits for the end of this block, as leaving it halfway would put the processes out of step."""
        pressed: list[int] = []
        main = threading.current_thread() is threading.main_thread()
        usual = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number)) if main else None
        try:
            yield
        except RuntimeError as error:
            self._lost = True
            advice = "to continue, repeat it with `resume=True`"
            raise MotesError(f"lost another process: {advice} ({first_line(error)})") from error
        finally:
            if main:
                signal.signal(signal.SIGINT, usual)
        if pressed:
            signal.raise_signal(signal.SIGINT)

    def _check_status(self, number: float, error: BaseException | None = None) -> float:
        """The main process's number. Raises if another process has failed, unless this one has its own `error`."""
        answers = torch.tensor([number * self.is_main, bool(error or self._unsent)], dtype=torch.float64)
        dist.all_reduce(answers, group=self._cpus)
        number, anything_new = answers.tolist()
        if not anything_new:
            return number
        everyone: list[Any] = [None] * self.size
        dist.all_gather_object(everyone, self._report(error), self._cpus)
        for message in (message for report in everyone for message in report.warnings):
            if message not in self._warned:
                self._warned.add(message)
                super().warn(message)
        failed = next((report for report in everyone if report.error is not None), None)
        self._stopped = failed is not None
        if failed is None or error:
            return number
        if failed.interrupted:
            raise KeyboardInterrupt
        raise (MotesError if self.is_main else ReportedByMain)(failed.error)

    def _report(self, error: BaseException | None) -> _Report:
        warnings = [self._unsent.popleft() for _ in range(len(self._unsent))]
        cause = str(error) if isinstance(error, MotesError | OSError) else repr(error)
        told = f"process {self.rank} on {socket.gethostname()}: {cause}" if error else None
        return _Report(warnings, told, isinstance(error, KeyboardInterrupt))

    def _leave(self) -> None:
        if self._lost or not dist.is_initialized():
            return
        # torchrun kills every process once one has ended in an error, and the main process may still be saying why.
        if self._stopped:
            with suppress(RuntimeError):
                dist.barrier(self._cpus)
        dist.destroy_process_group()
