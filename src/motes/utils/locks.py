"""Locks that keep two runs from writing one output, and the removal of what killed runs left behind.

The operating system releases a lock when its process dies. So a lock file that can be locked has no living owner, and
neither have the scratch folders that share its name.
"""

import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

HIDDEN_PREFIX = ".motes-"
# Another run's clean-up may hold a lock for a moment.
_ATTEMPTS, _PAUSE_SECONDS = 10, 0.03


def hidden_name(file_name: str | None) -> str:
    """How the lock and scratch folders of a file begin, or with None those of the folder that they are in."""
    key = "folder" if file_name is None else f"{zlib.crc32(os.fsencode(file_name.casefold())):08x}"
    return f"{HIDDEN_PREFIX}{key}."


@contextmanager
def locked(folder: Path, file_name: str | None = None) -> Iterator[bool]:
    """Lock one file of `folder`, or else the folder. Yields False if another run holds the lock."""
    lock = folder / f"{hidden_name(file_name)}lock"
    for other in folder.glob(f"{HIDDEN_PREFIX}*.lock"):
        with suppress(PermissionError), _holding(other, attempts=1):
            pass
    with _holding(lock, _ATTEMPTS) as held:
        yield held


@contextmanager
def _holding(lock: Path, attempts: int) -> Iterator[bool]:
    for attempt in range(attempts):
        time.sleep(_PAUSE_SECONDS if attempt else 0)
        if (descriptor := _acquire(lock)) is not None:
            break
    else:
        yield False
        return
    try:
        yield True
    finally:
        for scratch in lock.parent.glob(f"{lock.stem}.*/"):
            shutil.rmtree(scratch, ignore_errors=True)
        # POSIX must delete the file while it is locked, and Windows can only delete it once it is closed.
        if os.name == "nt":
            os.close(descriptor)
        with suppress(OSError):
            lock.unlink()
        if os.name != "nt":
            os.close(descriptor)


def _acquire(lock: Path) -> int | None:
    from filelock import lock_descriptor

    descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        held = lock_descriptor(descriptor, blocking=False)
    except OSError:  # Some network file systems have no locks.
        held = True
    # The previous holder may have deleted the file between our opening it and locking it.
    if held and os.fstat(descriptor).st_nlink:
        return descriptor
    os.close(descriptor)
    return None
