"""Opens a dataset in whatever layout it has."""

import logging
import os
from collections import Counter
from itertools import islice
from pathlib import Path

from motes.data.dataset import Dataset
from motes.data.formats import coco, data_yaml, dota, visdrone, yolo
from motes.data.formats.builder import Builder
from motes.data.formats.pairing import text_labels
from motes.data.formats.text import is_number, read_text, rows
from motes.data.formats.tree import File, Tree
from motes.data.problems import Problems
from motes.errors import MotesError

logger = logging.getLogger(__name__)


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a folder or a label file."""
    problems = Problems()
    dataset = read_dataset(Path(path), problems)
    problems.log()
    return dataset


def read_dataset(path: Path, problems: Problems) -> Dataset:
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    builder = Builder(path if path.is_dir() else path.parent, problems)
    dataset = _read(path, builder)
    if not dataset.splits:
        raise MotesError(f"{path}: found no labelled images")
    return dataset


def _read(path: Path, builder: Builder) -> Dataset:
    config = path / "data.yaml" if path.is_dir() else path
    if config.suffix in (".yaml", ".yml") and config.exists():
        return data_yaml.read(config, data_yaml.load(config), builder)
    if path.is_file():
        if path.parent.name.lower() == "annotations":
            return coco.read(Tree(path.parent.parent), [File((path.parent.name,), path.name)], builder)
        return coco.read(Tree(path.parent), [File((), path.name)], builder)
    tree = Tree(path)
    if files := coco.find(tree):
        return coco.read(tree, files, builder)
    files = text_labels(tree)
    firsts = (next(rows(read_text(tree.path(file), Problems(False))), (0, []))[1] for file in files)
    votes = Counter(
        dota
        if not is_number(row[0]) or (len(row) > 8 and not is_number(row[8]))
        else visdrone
        if len(row) == 8
        else yolo
        for row in islice(filter(None, firsts), 25)
    )
    return (votes.most_common(1)[0][0] if votes else yolo).read(tree, files, builder)
