"""From what a user points at to a stream of named pictures."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from motes.io.images import find_images
from motes.utils.errors import ImageError, MotesError
from motes.utils.ledger import Ledger

OnError = Callable[[ImageError], None]


@dataclass(frozen=True, eq=False)
class Source:
    """A file or pixels in memory, under a name that is unique in its run.

    `path` is also set for a video's frames. `area` limits a picture as it does a `Sample`.
    """

    name: str
    content: Any
    path: Path | None = None
    frame: int | None = None
    area: Any = None


def list_sources(given: Any, ledger: Ledger | None = None) -> list[Source]:
    """Expand one or many files, folders, arrays or PIL images. A file that is given twice is listed once.

    What a folder holds besides its images goes into `ledger`, or without one into the log.
    """
    skipped = ledger or Ledger()
    items = [given] if isinstance(given, str | os.PathLike) or hasattr(given, "__array_interface__") else given
    if not isinstance(items, Iterable):
        raise MotesError(f"cannot predict on a {type(given).__name__}: give a path, an RGB array or a PIL image")
    found: dict[object, Source] = {}
    for position, item in enumerate(items):
        if isinstance(item, Source):
            found[position] = item
        elif isinstance(item, str | os.PathLike):
            for name, path in _files(Path(item), skipped):
                found.setdefault(os.path.abspath(path), Source(name, path, path))  # noqa: PTH100 - links stay apart
        else:
            found[position] = Source(f"image-{position + 1}", item)
    if ledger is None:
        skipped.log()
    return _with_unique_names(list(found.values()))


def _files(path: Path, ledger: Ledger) -> list[tuple[str, Path]]:
    if not path.exists():
        raise MotesError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [(path.name, path)]
    if not (files := find_images(path, ledger)):
        raise MotesError("; ".join([f"{path} holds no images", *list(ledger.groups())[:1]]))
    return [(file.relative_to(path).as_posix(), file) for file in files]


def _with_unique_names(sources: list[Source]) -> list[Source]:
    """If two files share a name, name all by their paths below the folder that they have in common."""
    if max(Counter(source.name for source in sources).values(), default=1) == 1:
        return sources
    full = {source: os.path.abspath(source.path) for source in sources if source.path}  # noqa: PTH100
    root = os.path.commonpath(list(full.values()))
    return [
        Source(Path(full[source]).relative_to(root).as_posix(), source.content, source.path) if source.path else source
        for source in sources
    ]


def with_frames(sources: Iterable[Source], on_error: OnError) -> Iterator[Source]:
    """Replace each video by its frames."""
    from motes.io.video import is_video, read_frames

    for source in sources:
        if source.path is None or not is_video(source.path):
            yield source
            continue
        try:
            for frame, pixels in enumerate(read_frames(source.path), 1):
                yield Source(source.name, pixels, source.path, frame)
        except ImageError as error:
            on_error(error)
