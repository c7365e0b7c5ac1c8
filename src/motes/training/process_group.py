"""The processes that train one model: one, or all that torchrun started."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from motes.utils.errors import MotesError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


class ReportedByMain(MotesError):
    """Ends the other processes after an error that the main process reports."""


class ProcessGroup:
    """A single process. In a larger group, all processes must make the same calls in the same order, except `warn`.

    The main process has rank 0. It makes every choice that depends on the clock or the machine, and it alone writes.
    """

    rank = 0
    size = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def local_batch(self, crops: int) -> int:
        """How many of a batch's crops this process takes."""
        return len(range(self.rank, crops, self.size))

    def device(self, name: str | torch.device | None) -> torch.device:
        from motes.nn.devices import choose_device

        return choose_device(name)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """An error or Ctrl-C inside this block ends it in every process. Make the calls below inside it."""
        yield

    def broadcast[T](self, decision: Callable[[], T]) -> T:
        """Call `decision` in the main process only, and return its result in all."""
        return decision()

    def broadcast_number(self, number: float) -> float:
        """The main process's number, quickly enough to ask at every step."""
        return number

    def all_reduce(self, values: torch.Tensor) -> None:
        """Replace `values` by their sum over the processes."""

    def warn(self, message: str) -> None:
        """Have the main process log a warning. Any thread may call this."""
        logger.warning("%s", message)
