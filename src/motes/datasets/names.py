"""What the names of files, folders and classes say."""

import operator
import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from motes.utils.errors import MotesError, unknown

SPLITS = ("train", "val", "test")
# Not a split of its own: it supplies the training images where nothing else does.
TRAINVAL = "trainval"
# What `motes label` saves in a folder of images.
LABELLING_FILE = "motes-labels.json"

_SPLIT_WORD = r"(trainval|train(?:ing)?|val(?:id|idation)?|test(?:ing)?)"
_SPLIT_FOLDER = re.compile(rf"(?:.*[-_ .])?{_SPLIT_WORD}(?:[-_ ]?(?:\d+|dev|challenge|set|data|images?|labels?))*")
_SPLIT_ROOT = re.compile(rf"(?:visdrone.*-)?{_SPLIT_WORD}(?:\d{{4}}|-dev|-challenge)?")
_SPLIT_FILE = re.compile(rf"(?:.*?[^a-z])??{_SPLIT_WORD}(?:set)?(?:[^a-z].*)?")
_TRAIN_AND_VAL = re.compile(r"train(?:ing)?[-_ +&]*(?:and[-_ ]*)?val(?:id|idation)?(?![a-z])")
_HELD_OUT = re.compile(
    r"(?<![a-z])(?:(?P<val>dev(?:el|elopment)?|eval(?:uation)?)|(?P<test>h[eo]ld[-_ ]?out))"
    r"(?:[-_ ]?(?:\d+|set|data|images?|labels?))*$"
)
# Folders named for the kind of file in them, which say nothing of which scene a file belongs to.
_KIND = re.compile(r"(jpeg|png)?_?(images?|imgs?)|labels?|annotations?|anns?|xmls?|labeltxt(-v1\.0)?|part\d", re.I)


def _split(pattern: re.Pattern[str], name: str) -> str | None:
    name = _TRAIN_AND_VAL.sub(TRAINVAL, name.lower())
    if found := pattern.fullmatch(name):
        return next(split for split in (TRAINVAL, *SPLITS) if found[1].startswith(split))
    # These words have other meanings too, so they must be the whole name, or the end of a label file's name.
    found = (_HELD_OUT.search if pattern is _SPLIT_FILE else _HELD_OUT.fullmatch)(name)
    return found.lastgroup if found else None


@lru_cache(maxsize=4096)
def split_of_folder(parts: tuple[str, ...]) -> str | None:
    """The split named by folders inside a dataset, as in `images/val` or `VisDrone2019-DET-test-dev`."""
    return next(filter(None, (_split(_SPLIT_FOLDER, part) for part in reversed(parts))), None)


def split_of_root(name: str) -> str | None:
    """The split named by the dataset's own folder. This is stricter, since `my_test` is a whole dataset."""
    return _split(_SPLIT_ROOT, name)


def split_of_file(stem: str) -> str | None:
    """The split in a label file's name, as in `instances_val2017`."""
    return _split(_SPLIT_FILE, stem)


@lru_cache(maxsize=4096)
def scene(folder: tuple[str, ...]) -> tuple[str, ...]:
    """What `images/train`, `labels/train` and `train/labelTxt` have in common."""
    return tuple(part.lower() for part in folder if not _KIND.fullmatch(part))


def path_parts(text: str) -> tuple[str, ...]:
    """The steps of a path that may have been written on another system."""
    return tuple(part for part in text.strip().replace("\\", "/").split("/") if part not in ("", "."))


def shared_steps(first: Iterable[str], second: Iterable[str]) -> int:
    """For how many steps two paths agree."""
    return sum(takewhile(bool, map(operator.eq, first, second, strict=False)))


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def loose(name: str) -> str:
    """A class name as tools agree on it: `Small vehicle`, `small-vehicle` and `small_vehicle` are one."""
    return re.sub(r"[\s_-]+", "-", unicodedata.normalize("NFKC", name).casefold().strip().rstrip("."))


def rejoined(wanted: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Mend names such as `cell, dead` in a list that was split at commas, unless all its parts are classes too."""
    parts = list(map(loose, wanted))
    whole = {tuple(map(loose, name.split(","))): name for name in classes if "," in name}
    if not whole or set(map(loose, classes)).issuperset(parts):
        return list(wanted)
    names: list[str] = []
    at, most = 0, max(map(len, whole))
    while at < len(parts):
        starts = (tuple(parts[at : at + count]) for count in range(most, 1, -1))
        longest = next((start for start in starts if start in whole), ())
        names.append(whole.get(longest, wanted[at]))
        at += len(longest) or 1
    return names


def choose_classes(classes: Sequence[str], wanted: str | int | Collection[str | int] | None) -> list[int]:
    """The indices of the `wanted` classes, given by index or by name in any spelling. None stands for all classes.

    Text such as "2" is an index too, unless the classes' own names are numbers.
    """
    if wanted is None:
        return list(range(len(classes)))
    known = [loose(name) for name in classes]
    items = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if not any(map(str.isdecimal, known)) and not any("," in name for name in classes):
        items = [int(item) if isinstance(item, str) and item.isdecimal() else item for item in items]
    names = rejoined([item for item in items if isinstance(item, str)], classes)
    indices = [item for item in items if not isinstance(item, str)]
    for name in names:
        if loose(name) not in known:
            raise unknown("class", name, classes)
    for index in indices:
        if not 0 <= index < len(classes):
            raise MotesError(f"`classes` takes names, or indices from 0 to {len(classes) - 1}, not {index}")
    chosen = set(map(loose, names))
    return [label for label, name in enumerate(known) if name in chosen or label in indices]


class Endings:
    """Looks paths up by their last steps, since a path from another computer shares no more than those."""

    def __init__(self, paths: Sequence[tuple[str, ...]]) -> None:
        self._paths = paths
        self._by_length: dict[int, dict[tuple[str, ...], list[int]]] = {}

    def find(self, path: tuple[str, ...]) -> tuple[list[int], int]:
        """The positions of the paths that share the longest ending with `path`, and that ending's length."""
        found: list[int] = []
        for length in range(1, len(path) + 1):
            if length not in self._by_length:
                index = self._by_length[length] = {}
                for position, known in enumerate(self._paths):
                    index.setdefault(known[-length:], []).append(position)
            if not (narrower := self._by_length[length].get(path[-length:])):
                return found, length - 1
            found = narrower
            if len(found) == 1:
                return found, shared_steps(reversed(path), reversed(self._paths[found[0]]))
        return found, len(path)


def sample_names(paths: list[Path]) -> list[str]:
    """Each path below the deepest folder that holds them all."""
    texts = list(map(str, paths))
    first, last = min(texts, default=""), max(texts, default="")
    shared = first.rfind(os.sep, 0, shared_steps(first, last)) + 1
    return [text[shared:].replace(os.sep, "/").lstrip("/") for text in texts]
