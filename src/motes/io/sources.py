"""From what a user passes as input to a stream of named images."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from PIL import Image

from motes.io.images import count_pages, find_images, is_image, natural_key, without_own_outputs
from motes.utils.errors import ImageError, MotesError
from motes.utils.ledger import Ledger

OnError = Callable[[ImageError], None]


@runtime_checkable
class SupportsArray(Protocol):
    """A NumPy array or a tensor."""

    def __array__(self) -> np.ndarray: ...


type ImageInput = str | os.PathLike[str] | SupportsArray | Image.Image
_IMAGE_INPUTS = str, os.PathLike, SupportsArray, Image.Image


@dataclass(frozen=True, eq=False)
class Source:
    """A file or pixels in memory, under a name that is unique in its run.

    `path` is also set for a video's frames. `area` limits an image as in a `Sample`. `page` is for `open_image`.
    """

    name: str
    content: Any
    path: Path | None = None
    frame: int | None = None
    area: Any = None
    page: int = 1


def list_sources(given: ImageInput | Iterable[ImageInput | Source], ledger: Ledger | None = None) -> list[Source]:
    """Expand one or many files, folders, glob patterns, images or batches. A file given twice is listed once.

    What a folder holds besides its images goes into `ledger`, or without one into the log.
    """
    skipped = ledger or Ledger()
    found: dict[object, Source] = {}
    for position, item in enumerate([given] if isinstance(given, _IMAGE_INPUTS) else given):
        if isinstance(item, Source):
            found[position] = item
        elif isinstance(item, str | os.PathLike):
            for name, path in _files(Path(item), skipped):
                found.setdefault(os.path.abspath(path), Source(name, path, path))  # noqa: PTH100 - links stay apart
        elif _is_lazy(given):
            raise MotesError("an iterator may reuse one buffer for its images: pass it to detector.stream()")
        else:
            for index, image in enumerate(_images(item)):
                found[position, index] = Source(f"image-{len(found) + 1}", image)
    if ledger is None:
        skipped.log()
    return _with_unique_names(list(found.values()))


def source_groups(given: ImageInput | Iterable[ImageInput | Source]) -> Iterable[Iterable[Source]]:
    """The sources in groups. Within a group they may be read ahead, and a group ends before the next is asked for.

    A list is one group. Any other iterable may reuse one buffer or file, so each of its items is a group, unless it is
    a `Source`, whose maker promises not to change it.
    """
    return _lazy_groups(given) if _is_lazy(given) else [list_sources(given)]


def _is_lazy(given: object) -> TypeGuard[Iterable[Any]]:
    return not isinstance(given, (*_IMAGE_INPUTS, list, tuple))


def _lazy_groups(items: Iterable[Any]) -> Iterator[Iterable[Source]]:
    count = 0
    paths: dict[str, Path] = {}
    for are_sources, run in groupby(items, lambda item: isinstance(item, Source)):
        if are_sources:
            yield run
            continue
        for item in run:
            for source in list_sources([item]):
                count += 1
                if source.path is None:
                    source = replace(source, name=f"image-{count}")
                elif paths.setdefault(source.name, source.path) != source.path:
                    source = replace(source, name=source.path.as_posix())
                yield [source]


def _images(item: Any) -> Iterable[object]:
    """An image in memory, or the images of a batch, in a form that `open_image` takes."""
    if hasattr(item, "detach"):  # A torch tensor, which may be on a GPU, or in a precision that NumPy lacks.
        item = (item.float() if item.is_floating_point() else item).numpy(force=True)
    if not isinstance(item, SupportsArray):
        return [item]
    array = np.asanyarray(item)
    return array if array.ndim == 4 else [array]


def _files(path: Path, ledger: Ledger) -> list[tuple[str, Path]]:
    if not path.exists():
        from motes.io.streams import is_address, redacted
        from motes.io.video import is_video

        if is_address(path):
            raise MotesError(f"{redacted(path)}: Motes reads only local files here; `motes track` reads live streams")
        matches = map(Path, sorted(glob.iglob(str(path), recursive=True), key=natural_key))  # noqa: PTH207
        if not (files := [file for file in matches if is_image(file) or is_video(file)]):
            pattern = glob.escape(str(path)) != str(path)
            raise MotesError(f"{path}: {'no image matches this pattern' if pattern else 'no such file or folder'}")
        root = Path(*takewhile(lambda part: glob.escape(part) == part, path.parts))
        return [(file.name, file) for file in without_own_outputs(files, root, ledger)]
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


def with_pages(sources: Iterable[Source], ledger: Ledger | None = None) -> Iterator[Source]:
    """Replace each TIFF that holds several images by those images, which count as its frames."""
    for source in sources:
        if (pages := _count_pages(source, ledger)) == 1:
            yield source
        else:
            yield from (replace(source, frame=page, page=page) for page in range(1, pages + 1))


def has_frames(source: Source) -> bool:
    """Whether a source is a video or a TIFF stack."""
    from motes.io.video import is_video

    return source.path is not None and (is_video(source.path) or _count_pages(source) > 1)


def _count_pages(source: Source, ledger: Ledger | None = None) -> int:
    with suppress(ImageError):  # It is raised again when the file is opened.
        return count_pages(source.path, ledger) if source.path and source.frame is None else 1
    return 1


def with_frames(sources: Iterable[Source], on_error: OnError, ledger: Ledger | None = None) -> Iterator[Source]:
    """Replace each video and each TIFF stack by its frames."""
    from motes.io.video import is_video, read_frames

    for source in with_pages(sources, ledger):
        if source.path is None or source.frame is not None or not is_video(source.path):
            yield source
            continue
        try:
            for frame, pixels in enumerate(read_frames(source.path), 1):
                yield Source(source.name, pixels, source.path, frame)
        except ImageError as error:
            on_error(error)
