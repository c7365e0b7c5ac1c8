"""The processes that train one model: one, or all that torchrun started."""

import functools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from motes.utils.errors import MotesError

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

T = TypeVar("T")


class ReportedByMain(MotesError):
    """How the others end on a mistake that the leader reports."""


class ProcessGroup:
    """A group of one. In a larger one, every process must make the same calls in the same order, `warn` aside.

    The process of rank 0 leads. It makes every choice that depends on the clock or the machine, and it alone writes.
    """

    rank = 0
    size = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, crops: int) -> int:
        """How many of a batch's crops this process takes."""
        return len(range(self.rank, crops, self.size))

    def device(self, name: str | torch.device | None) -> torch.device:
        from motes.nn.devices import choose_device

        return choose_device(name)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block that an error or Ctrl-C in any process ends in all. The calls below belong inside one."""
        yield

    def decide(self, decision: Callable[[], T]) -> T:
        """What `decision` returns to the leader, which alone calls it."""
        return decision()

    def agree(self, number: float) -> float:
        """The leader's number, quickly enough to ask at every step."""
        return number

    def add_up(self, values: torch.Tensor) -> None:
        """Replace `values` by their sum over the processes."""

    def warn(self, message: str) -> None:
        """Have the leader log a warning. Any thread may call this."""
        logger.warning("%s", message)


@functools.cache
def current_process_group() -> ProcessGroup:
    """Under torchrun, the first call waits for the other processes to make it too."""
    if "LOCAL_RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return ProcessGroup()
    from motes.training.distributed import DistributedGroup

    return DistributedGroup()
