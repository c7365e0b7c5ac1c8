"""The `data.yaml` that names a YOLO dataset's classes and splits. Its `download` entry is never looked at."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from motes.data.dataset import Dataset
from motes.data.formats.builder import Builder
from motes.data.formats.classes import ClassFiles, class_names, load_yaml
from motes.data.formats.text import read_text
from motes.data.formats.tree import Tree
from motes.data.formats.yolo import read_labels
from motes.data.names import path_parts, stem_of
from motes.data.problems import MISSING, ORPHAN, Problems
from motes.errors import MotesError

logger = logging.getLogger(__name__)

_SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}


def find(tree: Tree) -> Path | None:
    """The file that describes the dataset. Training runs leave other YAML files about."""
    files = [file for file in tree.files("yaml", "yml") if len(file.folder) <= 2]
    texts = {file: read_text(tree.path(file), Problems(strict=False)) for file in files}
    found = [file for file in files if re.search(r"""(^|[{,])[ "']*train["']?\s*:""", texts[file], re.M | re.I)]
    found = [
        file for file in found if re.search(r"""\b(names|nc)["']?\s*:""", texts[file], re.I) or file.stem == "data"
    ]
    found = [file for file in found if file.stem == "data"] or found
    if len(found) > 1:
        raise MotesError(f"{tree.root} holds several datasets: name {tree.path(found[0])} or {tree.path(found[1])}")
    return Path(tree.path(found[0])) if found else None


def read(file: Path, builder: Builder) -> Dataset:
    content = load_yaml(file)
    if not any(key in content for keys in _SPLIT_KEYS.values() for key in keys):
        raise MotesError(f"{file} has no `train` or `val` entry to say where the images are")
    names = class_names(file) or dict(enumerate(ClassFiles(Tree(file.parent, deep=False), builder.problems).near(())))
    labels = {class_id: builder.label(name, class_id) for class_id, name in names.items()}
    bases = _bases(file, content.get("path"))
    for split, keys in _SPLIT_KEYS.items():
        value = next((content[key] for key in keys if content.get(key) not in (None, "", "null", "~", "None")), [])
        images: dict[str, None] = {}
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str):
                raise MotesError(f"{file}: `{split}` must be a path or a list of paths")
            if source := _resolve(entry, bases):
                images |= dict.fromkeys(_images(source, bases, builder.problems))
            elif split == "train":
                raise MotesError(f"{file}: cannot find the {split} images, {entry}")
            else:
                builder.problems.note("missing split", file, f"cannot find the {split} images, {entry}")
        _add_split(file, split, list(images), labels, "kpt_shape" in content, builder)
    return builder.build("yolo")


def _add_split(
    file: Path, split: str, images: list[str], labels: dict[int, int], keypoints: bool, builder: Builder
) -> None:
    listings: dict[str, dict[str, str]] = {}
    homes: dict[str, str] = {}
    label_files = []
    for image in images:
        folder, name = os.path.split(image)
        if folder not in homes:
            home = homes[folder] = _label_folder(Path(folder))
            listings[home] = {stem_of(path.name): str(path) for path in Path(home).glob("[!.]*.[tT][xX][tT]")}
        label_files.append(listings[homes[folder]].get(stem_of(name)))
    if images and not any(label_files):
        message = f"none of the {len(images)} {split} images has a label file in {next(iter(homes.values()))}"
        if split == "train":
            raise MotesError(f"{file}: {message}")
        logger.warning("%s, so they are left out", message)
        return
    for image, label_file in zip(images, label_files, strict=True):
        index = builder.image(split, image, label_file)
        if label_file:
            read_labels(builder, index, label_file, labels, keypoints)
    if backgrounds := label_files.count(None):
        logger.info("%d of %d %s images have no label file, and count as background", backgrounds, len(images), split)
    for folder, home in homes.items():
        stems = {image.stem for image in Tree(Path(folder), deep=False).images} if len(listings[home]) else set()
        for stem in sorted(listings[home].keys() - stems - {"classes"}):
            builder.problems.note(ORPHAN, listings[home][stem], "no image has this name, so it is left out")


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
    return [base, file.parent] if base else [file.parent]


def _resolve(written: str, bases: list[Path]) -> Path | None:
    """The path as written, or else its longest tail that exists, as for Roboflow's `../train/images`."""
    parts = path_parts(written)
    inside = tuple(part for part in parts if part != "..")
    literal = [base / written.strip().replace("\\", "/") for base in bases]
    tails = [base.joinpath(*inside[start:]) for start in range(len(inside)) for base in bases]
    # The copy at hand wins over one that the path happens to reach elsewhere, and a tail needs more than `images`.
    tails = [tail for tail in tails if len(inside) == 1 or tail.name.lower() != "images" or tail.parent not in bases]
    found = (path for path in tails[: len(bases)] + literal + tails if os.path.exists(path))  # noqa: PTH110
    return next(found, None)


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
