"""The files of a dataset, listed once."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from motes.data.images import is_image
from motes.data.names import path_parts, shared_steps, split_of_folder, split_of_root, stem_of
from motes.errors import MotesError

MAX_FILES = 20_000_000

Folder = tuple[str, ...]


class File(NamedTuple):
    """A file by the folders that lead to it from the tree's root, and its name."""

    folder: Folder
    name: str

    @property
    def stem(self) -> str:
        return stem_of(self.name)


class Tree:
    """Every file below `root`, hidden ones aside. Links are followed, unless they lead in a circle."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = f"{root}{os.sep}"
        self._by_suffix: dict[str, list[File]] = defaultdict(list)
        self._choices: dict[tuple[object, ...], list[Folder]] = {}
        self._count = 0
        self._list((), frozenset())

    def _list(self, folder: Folder, above: frozenset[Path]) -> None:
        path = self.root.joinpath(*folder)
        real = path.resolve()
        if real in above:
            return
        with os.scandir(path) as entries:
            listed = sorted((entry.name, entry.is_dir()) for entry in entries if entry.name[0] != ".")
        self._count += len(listed)
        if self._count > MAX_FILES:
            raise MotesError(f"{self.root} holds more than {MAX_FILES:,} files, which is the most for a dataset")
        for name, is_folder in listed:
            if not is_folder:
                self._by_suffix[name.rpartition(".")[2].lower()].append(File(folder, name))
            elif name not in ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information"):
                self._list((*folder, name), above | {real})

    def files(self, *suffixes: str) -> list[File]:
        """The files with these suffixes, given in lower case with no dot."""
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    @cached_property
    def images(self) -> list[File]:
        return sorted(self.files(*(suffix for suffix in self._by_suffix if is_image(Path(f"image.{suffix}")))))

    def path(self, file: File) -> str:
        return self._prefix + os.sep.join((*file.folder, file.name))  # noqa: PTH118 - ten times as fast as a Path

    def split(self, folder: Folder) -> str | None:
        """The split that a folder's path names, if any."""
        return split_of_folder(folder) or self._own_split

    @cached_property
    def _own_split(self) -> str | None:
        return split_of_root(self.root.resolve().name)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[File]]:
        index = defaultdict(list)
        for image in self.images:
            index[image.stem.lower()].append(image)
        return index

    @cached_property
    def _image_splits(self) -> set[str | None]:
        return {split_of_folder(image.folder) for image in self.images}

    def locate(self, written: str, near: Folder, split: str | None) -> str:
        """The path of the image that a label file in `near` calls `written`. It may not exist.

        Such paths often come from another computer, so the image is sought by name. Among namesakes the one whose
        folders best agree with `written`, then with the split, then with `near`, is taken. A tie is a ValueError.
        """
        *folders, name = path_parts(written) or ("",)
        if not name or "\0" in written:
            raise ValueError("the image has no name")
        if ".." in folders or written[0] == "/":
            literal = self.root.joinpath(*near, written.replace("\\", "/"))
            if os.path.isfile(literal):  # noqa: PTH113 - Path.is_file raises on a name that is too long
                return os.path.normpath(literal)
        index = self._images_by_stem
        found = index.get(stem_of(name).lower()) or index.get(name.lower(), [])
        found = [image for image in found if image.name == name] or found
        if split in self._image_splits and not folders:
            found = [image for image in found if split_of_folder(image.folder) in (split, None)] or (
                found if len(found) == 1 and split is None else []
            )
        if len(found) > 1 or folders:
            found = _best(found, tuple(folders), near, split)
        if len(found) > 1:
            raise ValueError(f"{written!r} could be {self.path(found[0])} or {self.path(found[1])}")
        return self.path(found[0] if found else File((*near, *folders), name))


def _best(images: list[File], written: Folder, near: Folder, split: str | None) -> list[File]:
    def rank(image: File) -> tuple[int, bool, int, int]:
        agreed = shared_steps(reversed(image.folder), reversed(written))
        return agreed, split_of_folder(image.folder) == split, shared_steps(image.folder, near), -(image.folder != near)

    top = max(map(rank, images), default=None)
    return [image for image in images if rank(image) == top]
