"""The files of a dataset, listed once."""

import copy
import os
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from motes.datasets.names import Endings, path_parts, scene, shared_steps, split_of_folder, split_of_root, stem_of
from motes.io.images import DRAWINGS_MARK, is_image
from motes.utils.errors import MotesError

MAX_FILES = 20_000_000

Folder = tuple[str, ...]


class File(NamedTuple):
    """A file by the folders that lead to it from the tree's root, and its name."""

    folder: Folder
    name: str

    @property
    def stem(self) -> str:
        return stem_of(self.name)

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.folder, self.name)

    @property
    def key(self) -> str:
        """The path without its suffix, by which a result file names its image."""
        return "/".join((*self.folder, self.stem))


class Tree:
    """Every file below `root`, hidden ones aside. Links are followed, unless they lead in a circle."""

    def __init__(self, root: Path, deep: bool = True) -> None:
        self.root = root
        self._deep = deep
        self._prefix = f"{root}{os.sep}"
        self._by_suffix: dict[str, list[File]] = defaultdict(list)
        self._count = 0
        self._list((), frozenset())

    def _list(self, folder: Folder, above: frozenset[Path]) -> None:
        path = self.root.joinpath(*folder)
        real = path.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):
            return
        if folder and (path / DRAWINGS_MARK).exists():
            return
        with os.scandir(path) as entries:
            listed = sorted(
                (entry.name, Path(entry).is_dir() if entry.is_symlink() else entry.is_dir())
                for entry in entries
                if entry.name[0] != "." and (entry.is_symlink() or entry.is_file() or entry.is_dir())
            )
        self._count += len(listed)
        if self._count > MAX_FILES:
            raise MotesError(f"{self.root} holds more than {MAX_FILES:,} files, which is the most for a dataset")
        for name, is_folder in listed:
            if not is_folder:
                self._by_suffix[name.rpartition(".")[2].lower()].append(File(folder, name))
            elif self._deep and name not in ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information"):
                self._list((*folder, name), above | {real})

    def reach(self, path: Path) -> File:
        """A file or folder that may lie anywhere. If it lies outside, the labels in its folder join the tree."""
        for root, own in (
            (self.root.absolute(), path.absolute()),
            (self.root.resolve(), path.parent.resolve() / path.name),
        ):
            steps = Path(os.path.relpath(own, root)).parts
            if steps[:1] != ("..",) and self.root.joinpath(*steps).resolve() == path.resolve():
                break
        else:
            outside = Tree(path) if path.is_dir() else Tree(path.parent, deep=False)
            home = steps if path.is_dir() else steps[:-1]
            for suffix, files in outside._by_suffix.items():
                if not is_image(f"image.{suffix}"):
                    known = set(self._by_suffix[suffix])
                    joined = (File((*home, *file.folder), file.name) for file in files)
                    self._by_suffix[suffix] += [file for file in joined if file not in known]
        return File(steps[:-1], steps[-1] if steps else "")

    def only(self, keep: Callable[[File], bool]) -> Tree:
        """The same images, with fewer of the other files."""
        other = copy.copy(self)
        other._by_suffix = {
            suffix: files if is_image(f"image.{suffix}") else list(filter(keep, files))
            for suffix, files in self._by_suffix.items()
        }
        return other

    def label_home(self, folder: Folder) -> Folder:
        """What tells a set of labels from another: `v2` for `v2/train/day`, if images have the other two folders."""
        return tuple(part for part in folder if part not in self._image_folders and not split_of_root(part))

    @cached_property
    def _image_folders(self) -> set[str]:
        return {part for folder in {image.folder for image in self.images} for part in folder}

    def files(self, *suffixes: str) -> list[File]:
        """The files with these suffixes, given in lower case with no dot."""
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    @cached_property
    def images(self) -> list[File]:
        return sorted(self.files(*(suffix for suffix in self._by_suffix if is_image(f"image.{suffix}"))))

    @cached_property
    def image_names(self) -> set[str]:
        """What a label file's stem may be: an image's stem, or its whole name."""
        return {name for image in self.images for name in (image.stem, image.name)}

    def path(self, file: File) -> str:
        return self._prefix + os.sep.join(file.parts)  # noqa: PTH118 - ten times as fast as a Path

    def split(self, folder: Folder) -> str | None:
        """The split that a folder's path names, if any."""
        return split_of_folder(folder) or self._own_split

    def split_of(self, path: str) -> str | None:
        """The same for a path from `locate`."""
        return self.split(path_parts(path.removeprefix(self._prefix))[:-1]) if path.startswith(self._prefix) else None

    @cached_property
    def _own_split(self) -> str | None:
        return split_of_root(self.root.resolve().name)

    @cached_property
    def _endings(self) -> Endings:
        return Endings([(*image.folder, image.stem.lower()) for image in self.images])

    @cached_property
    def _by_name(self) -> set[File]:
        return set(self.images)

    @cached_property
    def _image_splits(self) -> set[str]:
        return {split for image in self.images if (split := split_of_folder(image.folder))}

    def locate(self, written: str, near: Folder, split: str | None) -> str:
        """The path of the image that a label file in `near` calls `written`. It may not exist.

        Such paths often come from another computer, so the image is sought by name. Among namesakes the one whose
        folders best agree with `written`, then with the split, then with `near`, is taken. A tie is a ValueError.
        """
        *folders, name = path_parts(written) or ("",)
        if not name or "\0" in written or len(written) > 4096:
            raise ValueError("the image has no valid name")
        literal = File((*near, *folders), name)
        if literal in self._by_name:
            return self.path(literal)
        if ".." in folders and os.path.isfile(self.path(literal)):  # noqa: PTH113 - a Path raises on a long name
            return os.path.normpath(self.path(literal))
        stem = (stem_of(name) if is_image(name) else name).lower()
        positions, agreed = self._endings.find((*near, *folders, stem))
        if not positions:  # The image may have been saved in another format.
            positions, agreed = self._endings.find((*near, *folders, stem_of(stem)))
        found = [self.images[position] for position in positions]
        # A missing image must not be stood in for by its namesake in another split.
        if agreed == 1 and split in self._image_splits:
            found = [image for image in found if split_of_folder(image.folder) in (split, None)]
        if len(found) > 1:
            ranks = [
                (split_of_folder(folder) == split, shared_steps(folder, near), -len(scene(folder)), own_name == name)
                for folder, own_name in found
            ]
            top = max(ranks)
            found = [image for image, rank in zip(found, ranks, strict=True) if rank == top]
        if len(found) > 1:
            raise ValueError(f"{written!r} could be {self.path(found[0])} or {self.path(found[1])}")
        if not found and written[0] == "/" and os.path.isfile(written):  # noqa: PTH113
            return written
        return self.path(found[0] if found else literal)
