"""The files of a dataset, listed once."""

import copy
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from motes.datasets.names import Endings, path_parts, scene, shared_steps, split_of_folder, split_of_root, stem_of
from motes.io.images import IMAGE_SUFFIXES, OUTPUT_FOLDER_MARKS, is_image
from motes.utils.errors import MotesError
from motes.utils.manifest import MANIFEST_NAME, own_outputs

MAX_FILES = 20_000_000
_MOST_SNIFFED = 100
OUTPUT = "output of Motes, which is read only if it is named"
_SYSTEM_FOLDERS = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")
_SUFFIXES = re.compile(rf"(?<=.)({'|'.join(map(re.escape, (*IMAGE_SUFFIXES, '.ome', '.txt', '.xml', '.json')))})+$")

Folder = tuple[str, ...]


def base_name(name: str) -> str:
    """What `IMG_1.JPG`, `img_1.jpg.txt` and `img_1` share. macOS and Windows also store accents in different ways."""
    folded = unicodedata.normalize("NFC", name).casefold()
    return _SUFFIXES.sub("", folded) if "." in folded else folded


class File(NamedTuple):
    """A file by the folders that lead to it from the tree's root, and its name."""

    folder: Folder
    name: str

    @property
    def stem(self) -> str:
        return stem_of(self.name)

    @property
    def is_image(self) -> bool:
        return self.name[self.name.rfind(".") :].lower() in IMAGE_SUFFIXES

    @property
    def parts(self) -> tuple[str, ...]:
        return (*self.folder, self.name)

    @property
    def key(self) -> str:
        """The path without its suffix, by which a result file names its image."""
        return "/".join((*self.folder, self.stem))


class Tree:
    """Every file below `root`. Links are followed, unless they lead in a circle.

    Attributes:
        folders: the files in each folder.
        outputs: the paths of the results that Motes wrote here and nobody has edited.
        skipped: the paths that are not part of the tree, such as hidden files, each with the reason.
        outside: the trees that `listing` made of folders that this one lacks.
        keeps: the test of every `only` that led to this tree, for formats whose label files are images.
    """

    def __init__(self, root: Path, deep: bool = True) -> None:
        self.root = root
        self.folders: dict[Folder, list[File]] = {}
        self.outputs: set[str] = set()
        self.skipped: dict[str, str] = {}
        self.outside: list[Tree] = []
        self.keeps: Callable[[File], bool] = lambda _: True
        self._deep = deep
        self._prefix = str(root / "_")[:-1]  # Empty for the working folder, as in a Path.
        self._by_suffix: dict[str, list[File]] = defaultdict(list)
        self._cache: dict[object, Any] = {}
        self._located: tuple[File | None, dict[str, str]] = None, {}
        self._count = 0
        self._list((), frozenset())

    def _list(self, folder: Folder, above: frozenset[Path]) -> None:
        path = self.root.joinpath(*folder)
        real = path.resolve()
        if any(ancestor.is_relative_to(real) for ancestor in above):
            self.skipped[str(path)] = "a link to a folder above it"
            return
        with os.scandir(path) as listing:
            entries = {entry.name: entry for entry in listing}
        if folder and not OUTPUT_FOLDER_MARKS.isdisjoint(entries):
            self.skipped[str(path)] = OUTPUT
            return
        self._count += len(entries)
        if self._count > MAX_FILES:
            raise MotesError(f"{self.root} holds more than {MAX_FILES:,} files, which is the most for a dataset")
        if MANIFEST_NAME in entries:
            self.outputs.update(self.path(File(folder, name.replace("/", os.sep))) for name in own_outputs(path))
        files = self.folders[folder] = []
        for name in sorted(entries):
            entry, file = entries[name], File(folder, name)
            if name[0] == "." or name in _SYSTEM_FOLDERS:
                if not name.startswith(".motes"):
                    self.skipped[self.path(file)] = "hidden, or made by the operating system"
            # A link to itself makes the entry's own test raise, while that of a Path returns False.
            elif (Path(entry) if entry.is_symlink() else entry).is_dir():
                if self._deep:
                    self._list((*folder, name), above | {real})
            elif not entry.is_symlink() and not entry.is_file():
                self.skipped[self.path(file)] = "not a regular file"
            elif self.outputs and file.is_image and self.path(file) in self.outputs:
                self.skipped[self.path(file)] = OUTPUT
            else:
                files.append(file)
                self._by_suffix[name.rpartition(".")[2].lower()].append(file)

    def _steps(self, path: str | Path) -> Folder:
        return Path(os.path.relpath(path, self.root)).parts

    def listing(self, folder: Path, deep: bool) -> tuple[Tree, list[File]]:
        """The files in any folder, and the tree that they belong to. That is this one if it has listed them."""
        steps = self._steps(folder)
        if steps not in self.folders or (deep and not self._deep):
            self.outside.append(other := Tree(folder, deep))
            return other, [file for files in other.folders.values() for file in files]
        inner = [own for own in self.folders if own[: len(steps)] == steps] if deep else [steps]
        return self, [file for own in inner for file in self.folders[own]]

    def spelled(self, path: str) -> str:
        """The path in the form in which this tree gives it, if it lies inside."""
        steps = self._steps(path)
        return self.path(File(steps[:-1], steps[-1])) if steps and steps[:-1] in self.folders else os.path.abspath(path)  # noqa: PTH100

    def cached[T](self, compute: Callable[[Tree], T]) -> T:
        """`compute(tree)`, which is called only once however many formats need it."""
        if compute not in self._cache:
            self._cache[compute] = compute(self)
        return self._cache[compute]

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
        self._by_base_name  # noqa: B018 - computed first, so that the copy shares it
        other = copy.copy(self)
        other._cache = {}
        other.keeps = lambda file: self.keeps(file) and keep(file)
        other._by_suffix = {
            suffix: files if is_image(f"image.{suffix}") else list(filter(keep, files))
            for suffix, files in self._by_suffix.items()
        }
        return other

    def label_sets(self, files: Iterable[File]) -> list[list[File]]:
        """Files with the labels of one image each, grouped by `label_home`."""
        by_folder, by_home = defaultdict(list), defaultdict[Folder, list[File]](list)
        for file in files:
            by_folder[file.folder].append(file)
        for folder, own in by_folder.items():
            by_home[self.label_home(folder)] += own
        return list(by_home.values())

    def sniff(self, files: Iterable[File], test: Callable[[str], object]) -> list[File]:
        """The files whose paths pass a test. Of hundreds that are named after images, a few speak for their kind."""
        files = tuple(files)
        if (many := self._cache.get(files)) is None:  # Several formats ask about the same files.
            kinds = defaultdict(list)
            for file in files if len(files) > _MOST_SNIFFED else ():
                if self.images_named(file.stem) or not self.images:
                    kinds[file.folder, file.name.rpartition(".")[2]].append(file)
            many = self._cache[files] = [own for own in kinds.values() if len(own) > _MOST_SNIFFED]
        others = {file for own in many if not any(map(test, map(self.path, own[:: len(own) // 20]))) for file in own}
        return [file for file in files if file not in others and test(self.path(file))]

    def label_home(self, folder: Folder) -> Folder:
        """What tells a set of labels from another: `v2` for `v2/train/day`, if images have the other two folders."""
        return tuple(part for part in folder if part not in self._image_folders and not split_of_root(part))

    @cached_property
    def _image_folders(self) -> set[str]:
        return {part for folder in {image.folder for image in self.images} for part in folder}

    @property
    def suffixes(self) -> list[str]:
        """Those of the files that are not images."""
        return [suffix for suffix in self._by_suffix if not is_image(f"image.{suffix}")]

    def files(self, *suffixes: str) -> list[File]:
        """The files with these suffixes, given in lower case with no dot."""
        return [file for suffix in suffixes for file in self._by_suffix.get(suffix, ())]

    @cached_property
    def images(self) -> list[File]:
        return sorted(self.files(*(suffix for suffix in self._by_suffix if is_image(f"image.{suffix}"))))

    def images_named(self, name: str) -> list[File]:
        """The images that a label file's stem may stand for, whatever their folder, letter case and suffixes."""
        return self._by_base_name.get(base_name(name), [])

    @cached_property
    def _by_base_name(self) -> dict[str, list[File]]:
        images: dict[str, list[File]] = {}
        for image in self.images:
            images.setdefault(base_name(image.stem), []).append(image)
        return images

    def path(self, file: File) -> str:
        return self._prefix + os.sep.join(file.parts)  # noqa: PTH118 - ten times as fast as a Path

    def split(self, folder: Folder) -> str | None:
        """The split that a folder's path names, if any."""
        return split_of_folder(folder) or self._own_split

    def split_of(self, path: str) -> str | None:
        """The same for a path from `locate`."""
        inside = path.startswith(self._prefix) and not os.path.isabs(rest := path.removeprefix(self._prefix))  # noqa: PTH117
        return self.split(path_parts(rest)[:-1]) if inside else None

    @cached_property
    def _own_split(self) -> str | None:
        return split_of_root(self.root.resolve().name)

    @cached_property
    def _endings(self) -> Endings:
        return Endings([(*_folded(image.folder), base_name(image.stem)) for image in self.images])

    @cached_property
    def _by_name(self) -> set[File]:
        return set(self.images)

    @cached_property
    def _image_splits(self) -> set[str]:
        return {split for image in self.images if (split := split_of_folder(image.folder))}

    def locate(self, written: str, label_file: File, split: str | None) -> str:
        """The path of the image that a label file calls `written`. It may not exist.

        Such paths often come from another computer, so the image is sought by name. Among namesakes, the one whose
        folders best agree with `written` is taken, then with the split, then with the label file's. Raises ValueError
        for a tie, and if the file names two folders with an image of this name, of which only one is here.
        """
        path = self._locate(written, label_file.folder, split)
        if self._located[0] != label_file:
            self._located = label_file, {}
        if (first := self._located[1].setdefault(path, written)) != written:
            ours, theirs = (scene(path_parts(text)[:-1])[-1:] for text in (first, written))
            if ours and theirs and ours != theirs:
                raise ValueError(f"both {first!r} and {written!r} lead to {path}, so one of them is missing")
        return path

    def _locate(self, written: str, near: Folder, split: str | None) -> str:
        *folders, name = path_parts(written) or ("",)
        if not name or "\0" in written or len(written) > 4096:
            raise ValueError("the image has no valid name")
        literal = File((*near, *folders), name)
        if literal in self._by_name:
            return self.path(literal)
        if ".." in folders and os.path.isfile(self.path(literal)):  # noqa: PTH113 - a Path raises on a long name
            return self.spelled(self.path(literal))
        steps = _folded((*near, *folders))
        positions, agreed = self._endings.find((*steps, base_name(name)))
        if not positions:  # The image may have been saved in another format.
            positions, agreed = self._endings.find((*steps, base_name(stem_of(name))))
        found = [self.images[position] for position in positions]
        # A missing image must not be stood in for by its namesake in another split.
        if agreed == 1 and split in self._image_splits:
            found = [image for image in found if split_of_folder(image.folder) in (split, None)]
        # Nor by one in another folder, if the folder that was written is here too.
        if agreed == 1 and folders and folders[-1] in self._image_folders and scene((folders[-1],)):
            found = []
        if len(found) > 1:
            ranks = [
                (
                    split_of_folder(x.folder) == split,
                    shared_steps(x.folder, near),
                    -len(scene(x.folder)),
                    x.name == name,
                    x.stem == stem_of(name),
                    x.folder == literal.folder,
                )
                for x in found
            ]
            top = max(ranks)
            found = [image for image, rank in zip(found, ranks, strict=True) if rank == top]
        if len(found) > 1:
            raise ValueError(f"{written!r} could be {self.path(found[0])} or {self.path(found[1])}")
        if not found and written[0] == "/" and os.path.isfile(written):  # noqa: PTH113
            return self.spelled(written)
        return self.path(found[0] if found else literal)


@lru_cache(maxsize=4096)
def _folded(folder: Folder) -> Folder:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in folder)
