"""Opens a dataset in whatever layout it has."""

import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from motes.data.dataset import Dataset
from motes.data.formats import coco, data_yaml, dota, soda_a, table, uavdt, vector, visdrone, voc, yolo
from motes.data.formats.builder import Builder
from motes.data.formats.pairing import in_label_folder, text_labels
from motes.data.formats.text import first_rows
from motes.data.formats.tree import File, Tree
from motes.data.problems import MISSING, Problems
from motes.errors import MotesError

logger = logging.getLogger(__name__)

Reader = Callable[[Tree, list[File], Builder], Dataset]
_FILE_READERS: dict[str, Reader] = {".json": coco.read, ".csv": table.read, ".tsv": table.read, ".xml": voc.read}
_FILE_READERS |= {f".{suffix}": vector.read for suffix in vector.SUFFIXES}


class _Labels(NamedTuple):
    description: str
    read: Reader
    files: list[File]


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a folder, or a data.yaml, COCO JSON, CSV or GIS file.

    A malformed label raises MotesError. Missing and unreadable images are named in the log, and their samples are
    marked as not `readable`.
    """
    problems = Problems()
    dataset = read_dataset(Path(path), problems)
    if not dataset.has_images:
        logger.warning("%s has labels but no readable image, so it can only score saved predictions", path)
        problems[:] = [problem for problem in problems if problem.kind != MISSING]
    problems.log()
    if "val" in dataset.splits:
        validated = {str(sample.path) for sample in dataset.splits["val"]}
        if both := sum(str(sample.path) in validated for sample in dataset.splits.get("train", ())):
            logger.warning("%d images are in both train and val, so scores on val will flatter the model", both)
    return dataset


def read_dataset(path: Path, problems: Problems) -> Dataset:
    """Open a dataset, and add its faults to `problems`."""
    path = path.expanduser()
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    builder = Builder(path if path.is_dir() else path.parent, problems)
    dataset = _read_folder(path, builder) if path.is_dir() else _read_file(path, builder)
    if not dataset.splits:
        raise MotesError(str(problems[0]) if problems else f"{path}: found no labelled images")
    return dataset


def _read_file(path: Path, builder: Builder) -> Dataset:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml"):
        return data_yaml.read(path, builder)
    if suffix not in _FILE_READERS:
        kinds = ", ".join((".yaml", *_FILE_READERS))
        raise MotesError(f"{path} is no dataset: name its folder (unpacked), or a file that ends in {kinds}")
    # Images lie below the label file's folder, or beside the `annotations` folder that it is in.
    home = path.absolute().parent
    steps = next((up for up, part in enumerate(home.parts[:-3:-1], 1) if part.lower() in ("annotations", "labels")), 0)
    root = home.parents[steps - 1] if steps else path.parent
    return _FILE_READERS[suffix](Tree(root), [File(home.parts[len(home.parts) - steps :], path.name)], builder)


def _read_folder(path: Path, builder: Builder) -> Dataset:
    if config := data_yaml.find(Tree(path, deep=False)):
        return data_yaml.read(config, builder)
    tree = Tree(path)
    if config := data_yaml.find(tree):
        logger.info("reading %s", config)
        return data_yaml.read(config, builder)
    found = list(_label_sets(tree))
    if not found:
        # A lone table or JSON file is meant as the labels, and its reader can say what is wrong with it.
        if len(lone := tree.files("json", "csv")) == 1:
            return _FILE_READERS[Path(lone[0].name).suffix.lower()](tree, lone, builder)
        raise MotesError(
            f"{path} holds {len(tree.images)} images, but no labels for them in a known format "
            "(COCO, YOLO, VOC, VisDrone, DOTA, UAVDT, SODA, CSV, GeoJSON, GeoPackage or shapefile)"
        )
    chosen, *others = found
    if others:
        left = ", ".join(f"{labels.description} ({'/'.join(labels.files[0].parts)})" for labels in others)
        logger.info("%s holds labels in several formats: reading %s, and not %s", path, chosen.description, left)
    return chosen.read(tree, chosen.files, builder)


def _label_sets(tree: Tree) -> Iterator[_Labels]:
    """Every kind of label in a folder: those that can hold the most first, and a detector's results last."""
    sequences, polygons, tables = uavdt.find(tree), soda_a.find(tree), table.find(tree)
    texts = [] if sequences else _paired(tree, text_labels(tree))
    jsons = {} if polygons else coco.find(tree)
    candidates = (
        _Labels("UAVDT text", uavdt.read, sequences),
        _Labels("SODA-A JSON", soda_a.read, polygons),
        _Labels("COCO JSON", coco.read, [file for file, scored in jsons.items() if not scored]),
        _Labels("VOC XML", voc.read, _paired(tree, voc.find(tree))),
        _Labels(*_text_format(tree, texts), texts),
        _Labels("CSV", table.read, [file for file, scored in tables.items() if not scored]),
        _Labels("GIS features", vector.read, tree.files(*vector.SUFFIXES)),
        _Labels("COCO JSON with scores", coco.read, [file for file, scored in jsons.items() if scored]),
        _Labels("CSV with scores", table.read, [file for file, scored in tables.items() if scored]),
    )
    return (labels for labels in candidates if labels.files)


def _paired(tree: Tree, files: list[File]) -> list[File]:
    """The files, unless none is named after an image. Where there is no image at all, labels may stand alone."""
    if not tree.images:
        return [file for file in files if in_label_folder(file)] or files
    return files if any(file.stem in tree.image_names for file in files) else []


def _text_format(tree: Tree, files: list[File]) -> tuple[str, Reader]:
    files = [file for file in files if file.stem in tree.image_names or not tree.images]
    files = [file for file in files if in_label_folder(file)] or files
    rows = first_rows(map(tree.path, files))
    in_dota_folder = any(part.lower().startswith("labeltxt") for file in files[:1] for part in file.folder)
    if in_dota_folder or 2 * sum(map(dota.is_row, rows)) > len(rows):
        return "DOTA text", dota.read
    if 2 * sum(map(visdrone.is_row, rows)) > len(rows):
        return "VisDrone text", visdrone.read
    return "YOLO text", yolo.read
