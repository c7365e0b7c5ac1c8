"""The `data.yaml` that names a YOLO dataset's classes and splits. Its `download` entry is never looked at."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from motes.datasets.dataset import Dataset
from motes.datasets.formats.yolo import LabelReader
from motes.datasets.names import path_parts, split_of_root, stem_of
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import ClassFiles, class_names, load_yaml
from motes.datasets.parsing.pairing import NO_IMAGE, NOT_LABELS
from motes.datasets.parsing.text import read_text
from motes.datasets.parsing.tree import Tree
from motes.datasets.problems import MISSING, ORPHAN, Problems
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

_SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def find(tree: Tree) -> Path | None:
    """The file that describes the dataset. Training runs leave other YAML files about."""
    files = [file for file in tree.files("yaml", "yml") if len(file.folder) <= 2]
    texts = {file: read_text(tree.path(file), Problems(strict=False)) for file in files}
    found = [
        file for file in files if re.search(r"""(^|[{,])[ "']*(train|val|test)["']?\s*:""", texts[file], re.M | re.I)
    ]
    found = [
        file for file in found if re.search(r"""\b(names|nc)["']?\s*:""", texts[file], re.I) or file.stem == "data"
    ]
    found = found or [file for file in files if file.stem == "data" and not texts[file].strip()]
    found = [file for file in found if file.stem == "data"] or found
    if len(found) > 1:
        raise MotesError(f"{tree.root} holds several datasets: name {tree.path(found[0])} or {tree.path(found[1])}")
    return Path(tree.path(found[0])) if found else None


def read(file: Path, builder: Builder) -> Dataset:
    content = load_yaml(file)
    if not any(key in content for keys in _SPLIT_KEYS.values() for key in keys):
        raise MotesError(f"{file} has no `train` or `val` entry to say where the images are")
    names = class_names(file) or dict(enumerate(ClassFiles(Tree(file.parent, deep=False), builder.problems).near(())))
    reader = LabelReader(builder, names, keypoints="kpt_shape" in content)
    bases = _bases(file, content.get("path"))
    for split, keys in _SPLIT_KEYS.items():
        value: Any = next((content[key] for key in keys if content.get(key) not in (None, "", "null", "~", "None")), [])
        images: dict[str, None] = {}
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise MotesError(f"{file}: `{split}` must be a path or a list of paths")
            if source := _resolve(entry, bases):
                images |= dict.fromkeys(_images(Path(source), bases, builder.problems))
            elif split == "train":
                raise MotesError(f"{file}: cannot find the {split} images, {entry}")
            else:
                builder.problems.note("missing split", file, f"cannot find the {split} images, {entry}")
        _add_split(file, split, list(images), reader, builder)
    return builder.build("yolo")


def _add_split(file: Path, split: str, images: list[str], reader: LabelReader, builder: Builder) -> None:
    listings: dict[str, dict[str, str]] = {}
    homes: dict[str, str] = {}
    label_files = []
    for image in images:
        folder, _, name = image.rpartition(os.sep)
        if folder not in homes:
            home = homes[folder] = _label_folder(Path(folder))
            tree = Tree(Path(home), deep=False) if Path(home).is_dir() else None
            listings[home] = {label.stem: tree.path(label) for label in tree.files("txt")} if tree else {}
        label_files.append(listings[homes[folder]].get(stem_of(name)))
    if images and not any(label_files):
        message = f"none of the {len(images)} {split} images has a label file in {next(iter(homes.values()))}"
        if split == "train":
            raise MotesError(f"{file}: {message}")
        logger.warning("%s, so they are left out", message)
        return
    added = [(builder.image(split, image, label), label) for image, label in zip(images, label_files, strict=True)]
    reader.read([(index, label) for index, label in added if label])
    if backgrounds := label_files.count(None):
        logger.info("%d of %d %s images have no label file, and count as background", backgrounds, len(images), split)
    used = set(label_files)
    for folder, home in homes.items():
        if spare := {stem: label for stem, label in listings[home].items() if label not in used}:
            stems = Tree(Path(folder), deep=False).image_names
            for stem, label in spare.items():
                if stem not in stems and not NOT_LABELS.fullmatch(f"{stem}.txt"):
                    builder.problems.note(ORPHAN, label, NO_IMAGE)


def _label_folder(folder: Path) -> str:
    """The last `images` of the path becomes `labels`. Failing that, labels lie beside the images."""
    parts = folder.parts
    for index in reversed(range(len(parts))):
        for name in ("labels", "Labels") if parts[index].lower() == "images" else ():
            if Path(*parts[:index], name).is_dir():
                return str(Path(*parts[:index], name, *parts[index + 1 :]))
    return str(folder)


def _bases(file: Path, stated: object) -> list[Path]:
    """Where relative paths may start: at `path`, which may be another computer's, and beside the file."""
    base = _resolve(stated, [file.parent]) if isinstance(stated, str) and stated else None
    return [Path(base), file.parent] if base else [file.parent]


def _resolve(written: str, bases: list[Path]) -> str | None:
    """The path as written, or else its longest tail that exists, as for Roboflow's `../train/images`."""
    return next(filter(os.path.exists, _guesses(written.strip().replace("\\", "/"), bases)), None)


def _guesses(written: str, bases: list[Path]) -> Iterator[str]:
    steps = tuple(step for step in path_parts(written) if step != "..")
    # Another computer's `/` is never this one's whole file system.
    if not steps and written.startswith("/"):
        return
    for start in range(max(1, len(steps))):
        yield from (os.sep.join((str(base), *steps[start:])) for base in bases if steps)  # noqa: PTH118
        # The copy at hand wins over one that the path happens to reach elsewhere.
        if start == 0:
            yield from (str(base / os.path.expanduser(written)) for base in bases)  # noqa: PTH111 - never raises
        # What follows `valid/` must not be mistaken for the `images` of another split.
        if start + 2 == len(steps) and split_of_root(steps[start]):
            return


def _images(source: Path, bases: list[Path], problems: Problems) -> Iterator[str]:
    if source.is_dir():
        tree = Tree(source)
        yield from map(tree.path, tree.images)
        return
    for line, text in enumerate(read_text(source, problems).splitlines(), 1):
        if text.strip():
            if path := _resolve(text, [source.parent, *bases]):
                yield os.path.normpath(path)
            else:
                problems.note(MISSING, source, f"there is no image {text.strip()}", line)
