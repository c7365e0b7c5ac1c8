"""Writing results without harming earlier ones."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from motes.utils.errors import MotesError


def refuse_unwritable(path: Path) -> None:
    home = path if path.is_dir() else next(folder for folder in path.absolute().parents if folder.exists())
    if not home.is_dir() or not os.access(home, os.W_OK):
        raise MotesError(f"cannot write {path}: {home} is no folder that can be written to")


def refuse_existing(path: Path, overwrite: bool) -> None:
    """Raise if `path` is a file or a folder with something in it, unless the user asked to overwrite.

    Also raise if it cannot be written, before any work is done.
    """
    refuse_unwritable(path)
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise MotesError(f"{path} already exists: choose another path, or pass --overwrite to replace it")


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then the same with -2, -3 and so on."""
    return (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))


@contextmanager
def atomic(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` once the block has ended without an error.

    A killed process leaves the old file or the new one. With `durable` so does a power cut, for one disk flush.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".motes-", dir=path.parent))
    scratch = folder / path.name
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
