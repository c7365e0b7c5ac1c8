"""Finds the labels in a folder, and their format."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from motes.datasets.dataset import Dataset
from motes.datasets.formats import data_yaml
from motes.datasets.formats.format import Format
from motes.datasets.formats.registry import format_of_suffix, formats
from motes.datasets.label_options import FileLayer
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.layer_choice import names_places
from motes.datasets.parsing.layers import read_polygons
from motes.datasets.parsing.pairing import in_label_folder
from motes.datasets.parsing.text import glance
from motes.datasets.parsing.tree import File, Tree
from motes.utils.errors import MotesError, NoLabels

logger = logging.getLogger(__name__)

WITH_FIELDS = ("csv", "vector")
_YAML = (".yaml", ".yml")


class _Labels(NamedTuple):
    format: Format
    files: list[File]

    def read(self, tree: Tree, builder: Builder) -> Dataset:
        assert self.format.read_labels
        return self.format.read_labels(tree, self.files, builder)

    def __str__(self) -> str:
        more = f" and {len(self.files) - 3} more" if len(self.files) > 3 else ""
        return f"{self.format.name} ({', '.join('/'.join(file.parts) for file in self.files[:3])}{more})"


def read_labels(path: Path, builder: Builder) -> Dataset:
    """Read a folder or a label file, or what the options name in it."""
    options = builder.options
    if options.area:  # A fault in the area is named before its layers can be mistaken for labels.
        area = FileLayer.find(options.area, builder.root)
        read_polygons(*area, "areas", f"--area {area.file}:LAYER")
    named = FileLayer.find(options.labels, builder.root).file if options.labels else None
    if not path.is_dir():
        if named and named.resolve() != path.resolve():
            raise MotesError(f"--labels chooses among the labels of a folder, but {path} is one file")
        return _read_file(path, builder)
    if named:
        return _read_named(Tree(path), named, builder)
    # A data.yaml describes YOLO's labels, which have neither fields nor points.
    plain = not options.label_field and not options.point_size
    if plain and (config := data_yaml.find(Tree(path, deep=False))):
        return data_yaml.read(config, builder)
    tree = Tree(path)
    if plain and (config := data_yaml.find(tree)):
        logger.info("reading %s", config)
        return data_yaml.read(config, builder)
    return _read_best(tree, tree, builder)


def _labels_in(tree: Tree, file: File) -> _Labels:
    """If no format finds the file, that of its suffix can say what is wrong with it."""
    if found := next(_label_sets(tree.only(file.__eq__), paired=False), None):
        return found
    if format := format_of_suffix(Path(file.name).suffix, "read_labels"):
        return _Labels(format, [file])
    raise MotesError(f"{tree.path(file)} is no dataset: name its folder (unpacked), or a label file")


def _read_file(path: Path, builder: Builder) -> Dataset:
    if path.suffix.lower() in _YAML:
        return data_yaml.read(path, builder)
    # Images lie below the label file's folder, or beside the `annotations` folder that it is in.
    home = path.absolute().parent
    steps = next((up for up, part in enumerate(home.parts[:-3:-1], 1) if part.lower() in ("annotations", "labels")), 0)
    root = home.parents[steps - 1] if steps else path.parent
    tree = Tree(root)
    return _labels_in(tree, File(home.parts[len(home.parts) - steps :], path.name)).read(tree, builder)


def _read_named(tree: Tree, path: Path, builder: Builder) -> Dataset:
    """Where each image has a file, one of those or their folder stands for the whole set, in every split."""
    if not path.exists():
        found = [*filter(None, [data_yaml.find(tree)]), *_label_sets(tree)]
        raise MotesError(f"{path} does not exist; {tree.root} holds {', '.join(map(str, found)) or 'no labels'}")
    suffix = path.suffix.lower()
    if suffix in _YAML:
        return data_yaml.read(path, builder)
    named = tree.reach(path)
    if path.is_dir():
        steps = tuple(filter(None, named.parts))
        members = [file for file in tree.files("txt", "xml", "json") if file.folder[: len(steps)] == steps]
        members = [file for file in members if file.stem in tree.image_names]
    elif (labels := _labels_in(tree, named)).format.per_image:
        steps, members = None, [named]
    else:
        return labels.read(tree, builder)

    def kind(file: File) -> tuple[tuple[str, ...], str]:
        return tree.label_home(file.folder), file.name.rpartition(".")[2].lower()

    kinds = set(map(kind, members))
    offered = tree.only(lambda file: kind(file) in kinds or file.folder[: len(steps or ())] == steps)
    return _read_best(tree, offered, builder)


def _read_best(tree: Tree, offered: Tree, builder: Builder) -> Dataset:
    options = builder.options
    found = list(_label_sets(offered))
    area = FileLayer.find(options.area, builder.root) if options.area else None

    def is_area(file: File) -> bool:
        return area is not None and area.is_file(tree.path(file))

    def unlikeliness(labels: _Labels) -> tuple[bool, ...]:
        return (
            bool(options.label_field) and labels.format.name not in WITH_FIELDS,
            bool(options.point_size) and labels.format.per_image,
            labels.format.name == "vector" and all(is_area(x) or names_places(x.stem) for x in labels.files),
            bool(re.search(rb'"score"|<score>|Motes pre-labels|,score,', glance(tree.path(labels.files[0])))),
        )

    if not found:
        # A lone table or JSON file is meant as the labels, and its reader can say what is wrong with it.
        if len(lone := [file for file in offered.files("json", "csv") if not is_area(file)]) == 1:
            return _labels_in(tree, lone[0]).read(tree, builder)
        raise NoLabels(
            f"{tree.root} holds {len(tree.images)} images, but {f'{options.labels} has ' * bool(options.labels)}no "
            f"labels for them in a known format ({', '.join(format.name for format in formats('read_labels'))})"
        )
    chosen, *others = sorted(found, key=unlikeliness)
    if others:
        message = "%s holds labels in several formats: reading %s, and not %s; --labels chooses"
        logger.info(message, tree.root, chosen.format.name, ", ".join(map(str, others)))
    return chosen.read(tree, builder)


def _label_sets(tree: Tree, paired: bool = True) -> Iterator[_Labels]:
    taken: set[File] = set()
    for format in formats("read_labels"):
        files = [file for file in format.files_in(tree) if file not in taken]
        if files := _paired(tree, files) if format.per_image and paired else files:
            taken.update(files)
            yield _Labels(format, files)


def _paired(tree: Tree, files: list[File]) -> list[File]:
    """The files, unless none is named after an image. Where there is no image at all, labels may stand alone."""
    if not tree.images:
        return [file for file in files if in_label_folder(file)] or files
    return files if any(file.stem in tree.image_names for file in files) else []
