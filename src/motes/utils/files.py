"""Atomic writes: a kill, an error or a full disk leaves the old file or the new one, never part of either.

Inside `motes.utils.outputs.claim_outputs`, each write is also checked against the claim and recorded.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from motes.utils.outputs import explaining_full_disk, register, scratch_place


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
