"""The `data.yaml` that names a YOLO dataset's classes and splits. Its `download` entry is never looked at."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from motes.datasets.dataset import Dataset
from motes.datasets.formats.yolo import LabelReader
from motes.datasets.names import path_parts, split_of_root
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import class_names, listed_classes, load_yaml
from motes.datasets.parsing.pairing import NO_IMAGE, NOT_LABELS, closest_names
from motes.datasets.parsing.text import read_text
from motes.datasets.parsing.tree import File, Tree, base_name
from motes.datasets.problems import MISSING, ORPHAN, Problems
from motes.utils.errors import MotesError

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
    found = [file for file in found if not file.folder] or found
    found = [file for file in found if file.stem == "data"] or found
    if len(found) > 1:
        raise MotesError(f"{tree.root} holds several datasets: name {tree.path(found[0])} or {tree.path(found[1])}")
    return Path(tree.path(found[0])) if found else None


def read(tree: Tree, file: Path, builder: Builder) -> Dataset:
    builder.ledger.use(tree.spelled(str(file)))
    content = load_yaml(file)
    if not any(key in content for keys in _SPLIT_KEYS.values() for key in keys):
        raise MotesError(f"{file} has no `train` or `val` entry to say where the images are")
    names = class_names(file) or dict(enumerate(listed_classes(tree, tree.reach(file).folder, builder.problems)))
    reader = LabelReader(builder, names, keypoints="kpt_shape" in content)
    bases = _bases(file, content.get("path"))
    for split, keys in _SPLIT_KEYS.items():
        value: Any = next((content[key] for key in keys if content.get(key) not in (None, "", "null", "~", "None")), [])
        images: dict[str, None] = {}
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise MotesError(f"{file}: `{split}` must be a path or a list of paths")
            if source := _resolve(entry, bases):
                images |= dict.fromkeys(_images(tree, Path(source), bases, builder.problems))
            elif split == "train":
                raise MotesError(f"{file}: cannot find the {split} images, {entry}")
            else:
                builder.problems.note("missing split", file, f"cannot find the {split} images, {entry}")
        _add_split(tree, file, split, list(images), reader, builder)
    return builder.build("yolo")


def _add_split(tree: Tree, file: Path, split: str, images: list[str], reader: LabelReader, builder: Builder) -> None:
    by_folder = defaultdict(list)
    for image in images:
        folder, _, name = image.rpartition(os.sep)
        by_folder[folder].append(File((), name))
    pairs = [pair for folder, own in by_folder.items() for pair in _pair(tree, folder, own, builder.problems)]
    if pairs and not any(label for _, label in pairs):
        home = _label_folder(Path(next(iter(by_folder))))
        if split == "train":
            raise MotesError(f"{file}: none of the {len(images)} {split} images has a label file in {home}")
        for image in images:
            builder.ledger.leave_out(image, f"no {split} image has a label file", "image")
        return
    added = [(builder.image(split, image, label), label) for image, label in pairs]
    reader.read([(index, label) for index, label in added if label])


def _pair(tree: Tree, folder: str, images: list[File], problems: Problems) -> Iterator[tuple[str, str | None]]:
    """The paths of the listed images of one folder, each with that of its label file."""
    home = Path(_label_folder(Path(folder)))
    owner, files = tree.listing(home, deep=False) if home.is_dir() else (tree, [])
    spare = {file.name[:-4]: file for file in files if file.name[-4:].lower() == ".txt"}
    found = {image: spare.get(image.name) or spare.get(image.stem) for image in images}
    for taken in filter(None, found.values()):
        spare.pop(taken.name[:-4], None)
    if spare := {stem: file for stem, file in spare.items() if not NOT_LABELS.fullmatch(file.name)}:
        # A list of images may take only some of the folder's.
        by_name = defaultdict(list)
        for other in (file for file in tree.listing(Path(folder), deep=False)[1] if file.is_image):
            by_name[base_name(other.stem)].append(File((), other.name))
        for stem, label in spare.items():
            if not (own := closest_names(label, by_name[base_name(stem)])):
                problems.note(ORPHAN, owner.path(label), NO_IMAGE)
            found |= {image: label for image in own if image in found and not found[image]}
    return ((f"{folder}{os.sep}{image.name}", label and owner.path(label)) for image, label in found.items())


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


def _images(tree: Tree, source: Path, bases: list[Path], problems: Problems) -> Iterator[str]:
    if source.is_dir():
        owner, files = tree.listing(source, deep=True)
        yield from map(owner.path, sorted(file for file in files if file.is_image))
        return
    for line, text in enumerate(read_text(tree.spelled(str(source)), problems).splitlines(), 1):
        if text.strip():
            if path := _resolve(text, [source.parent, *bases]):
                yield tree.spelled(path)
            else:
                problems.note(MISSING, source, f"there is no image {text.strip()}", line)
