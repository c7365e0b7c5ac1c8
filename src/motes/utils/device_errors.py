"""Telling apart the ways in which a device fails, without importing torch."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from motes.utils.errors import MotesError

# Only CUDA's allocator has an exception type for this. The CPU, MPS, cuDNN and cuBLAS raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|can't allocate memory|invalid buffer size|alloc(ation)?_failed", re.IGNORECASE
)


class NotFinite(MotesError):
    """A network gave NaN or infinity."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def unless_out_of_memory[T](action: Callable[[], T]) -> T | None:
    """The result of `action`, or None if memory ran out. By then the traceback and the tensors in it are freed."""
    try:
        return action()
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return None


@contextmanager
def explaining_device_errors(device: object) -> Iterator[None]:
    """One line for the failures that no fallback can mend. An error in a CUDA kernel leaves the GPU unusable."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise MotesError(f"{device} ran out of memory: free some, or choose another `device`") from error
        if not re.match(r"CUDA (driver )?error|cuDNN error", str(error)):
            raise
        advice = "run `motes doctor`, and try again with MOTES_PLAIN=1 in the environment"
        raise MotesError(f"{device} failed ({first_line(error)}): {advice}") from error
