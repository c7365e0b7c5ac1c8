"""Atomic writes: a kill, an error or a full disk leaves the old file or the new one, never part of either.

Inside `motes.utils.outputs.claim_outputs`, each write is also checked against the claim and recorded.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from motes.utils.errors import MotesError
from motes.utils.outputs import explaining_full_disk, numbered, register, scratch_place  # noqa: F401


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


@contextmanager
def atomic(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a scratch path of the same name, which replaces `path` once the block has ended without an error.

    With `durable`, the file also survives a power cut, at the cost of one disk flush.
    """
    with explaining_full_disk(path), _scratch_folder(path) as folder:
        yield (scratch := folder / path.name)
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        _move({path: scratch})


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into the folder `path` once the block has ended without an error.

    Other files in `path` stay. If the claim refuses any file, none is moved.
    """
    with explaining_full_disk(path), _scratch_folder(path / "files") as folder:
        yield folder
        _move({path / file.relative_to(folder): file for file in folder.rglob("*") if not file.is_dir()})


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    home, prefix = scratch_place(path)
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=home, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _move(files: dict[Path, Path]) -> None:
    register(files)
    for folder in {path.parent for path in files}:
        folder.mkdir(parents=True, exist_ok=True)
    for path, scratch in files.items():
        scratch.replace(path)
