"""Finds the labels in a folder, and their format."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from motes.datasets.dataset import Dataset
from motes.datasets.formats import (
    coco,
    csv,
    cvat,
    data_yaml,
    dota,
    label_studio,
    soda_a,
    uavdt,
    vector,
    visdrone,
    voc,
    yolo,
)
from motes.datasets.label_options import FileLayer
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.layer_choice import names_places
from motes.datasets.parsing.layers import SUFFIXES, read_polygons
from motes.datasets.parsing.pairing import in_label_folder, text_labels
from motes.datasets.parsing.text import first_rows, is_number, read_text
from motes.datasets.parsing.tree import File, Folder, Tree
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError, NoLabels

logger = logging.getLogger(__name__)

WITH_FIELDS = ("csv", "vector")
_YAML = (".yaml", ".yml")

Reader = Callable[[Tree, list[File], Builder], Dataset]
_FILE_READERS: dict[str, Reader] = {".json": coco.read, ".csv": csv.read, ".tsv": csv.read, ".xml": voc.read}
_FILE_READERS |= {f".{suffix}": vector.read for suffix in SUFFIXES}


class _Labels(NamedTuple):
    description: str
    read: Reader
    files: list[File]
    points: bool = False

    def __str__(self) -> str:
        more = f" and {len(self.files) - 3} more" if len(self.files) > 3 else ""
        return f"{self.description} ({', '.join('/'.join(file.parts) for file in self.files[:3])}{more})"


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
    return _read_best(tree, lambda _: True, builder)


def _reader(file: Path) -> Reader:
    suffix = file.suffix.lower()
    if suffix not in _FILE_READERS:
        kinds = ", ".join((".yaml", *_FILE_READERS))
        raise MotesError(f"{file} is no dataset: name its folder (unpacked), or a file that ends in {kinds}")
    if suffix == ".xml" and cvat.is_cvat(file):
        return cvat.read
    return label_studio.read if suffix == ".json" and label_studio.is_label_studio(file) else _FILE_READERS[suffix]


def _read_file(path: Path, builder: Builder) -> Dataset:
    if path.suffix.lower() in _YAML:
        return data_yaml.read(path, builder)
    read = _reader(path)
    # Images lie below the label file's folder, or beside the `annotations` folder that it is in.
    home = path.absolute().parent
    steps = next((up for up, part in enumerate(home.parts[:-3:-1], 1) if part.lower() in ("annotations", "labels")), 0)
    root = home.parents[steps - 1] if steps else path.parent
    return read(Tree(root), [File(home.parts[len(home.parts) - steps :], path.name)], builder)


def _read_named(tree: Tree, path: Path, builder: Builder) -> Dataset:
    """Where each image has a file, one of those or their folder stands for the whole set, in every split."""
    if not path.exists():
        found = [*filter(None, [data_yaml.find(tree)]), *_label_sets(tree, lambda _: True)]
        raise MotesError(f"{path} does not exist; {tree.root} holds {', '.join(map(str, found)) or 'no labels'}")
    suffix = path.suffix.lower()
    if suffix in _YAML:
        return data_yaml.read(path, builder)
    named = tree.reach(path)
    if path.is_dir():
        steps = tuple(filter(None, named.parts))
        members = [file for file in tree.files("txt", "xml", "json") if file.folder[: len(steps)] == steps]
        members = [file for file in members if file.stem in tree.image_names]
    elif suffix == ".txt" or _reader(path) is voc.read or (suffix == ".json" and named in soda_a.find(tree)):
        steps, members = None, [named]
    else:
        return _reader(path)(tree, [named], builder)

    def kind(file: File) -> tuple[tuple[str, ...], str]:
        return tree.label_home(file.folder), file.name.rpartition(".")[2].lower()

    kinds = set(map(kind, members))
    return _read_best(tree, lambda file: kind(file) in kinds or file.folder[: len(steps or ())] == steps, builder)


def _read_best(tree: Tree, allowed: Callable[[File], bool], builder: Builder) -> Dataset:
    options = builder.options
    found = list(_label_sets(tree, allowed))
    area = FileLayer.find(options.area, builder.root) if options.area else None

    def is_area(file: File) -> bool:
        return area is not None and area.is_file(tree.path(file))

    def unlikeliness(labels: _Labels) -> tuple[bool, ...]:
        return (
            bool(options.label_field) and labels.read not in (csv.read, vector.read),
            bool(options.point_size) and not labels.points,
            labels.read is vector.read and all(is_area(x) or names_places(x.stem) for x in labels.files),
        )

    if not found:
        # A lone table or JSON file is meant as the labels, and its reader can say what is wrong with it.
        if len(lone := [file for file in tree.files("json", "csv") if allowed(file) and not is_area(file)]) == 1:
            return _reader(Path(tree.path(lone[0])))(tree, lone, builder)
        raise NoLabels(
            f"{tree.root} holds {len(tree.images)} images, but {f'{options.labels} has ' * bool(options.labels)}no "
            "labels for them in a known format (COCO, YOLO, VOC, VisDrone, DOTA, UAVDT, SODA, CVAT, Label Studio, CSV, "
            "GeoJSON, GeoPackage or shapefile)"
        )
    chosen, *others = sorted(found, key=unlikeliness)
    if others:
        message = "%s holds labels in several formats: reading %s, and not %s; --labels chooses"
        logger.info(message, tree.root, chosen.description, ", ".join(map(str, others)))
    return chosen.read(tree, chosen.files, builder)


def _label_sets(tree: Tree, allowed: Callable[[File], bool]) -> Iterator[_Labels]:
    """Every kind of label in a folder: those that can hold the most first, and a detector's results last."""

    def among(files: list[File]) -> list[File]:
        return list(filter(allowed, files))

    def those(found: Mapping[File, object], kind: object) -> list[File]:
        return among([file for file, own in found.items() if own == kind])

    sequences, polygons, tables = among(uavdt.find(tree)), among(soda_a.find(tree)), csv.find(tree)
    jsons = {} if polygons else coco.find(tree)
    exports, tasks = cvat.find(tree), label_studio.find(tree)
    texts, scored_texts = _by_scores(tree, [] if sequences else among(text_labels(tree)))
    xmls, scored_xmls = _by_scores(tree, [file for file in among(voc.find(tree)) if file not in exports])
    candidates = (
        _Labels("UAVDT text", uavdt.read, sequences),
        _Labels("SODA-A JSON", soda_a.read, polygons),
        _Labels("CVAT XML", cvat.read, those(exports, False), points=True),
        _Labels("Label Studio JSON", label_studio.read, those(tasks, False), points=True),
        _Labels("COCO JSON", coco.read, those(jsons, False)),
        _Labels("VOC XML", voc.read, xmls),
        _Labels(*_text_format(tree, texts), texts),
        # With the image's width and height beside them, points look like boxes until they are read.
        _Labels("CSV", csv.read, those(tables, "boxes"), points="points" not in tables.values()),
        _Labels("CSV of points", csv.read, those(tables, "points"), points=True),
        _Labels("GIS features", vector.read, among(tree.files(*SUFFIXES)), points=True),
        _Labels("CSV of points with no class", csv.read, those(tables, "positions"), points=True),
        _Labels("COCO JSON with scores", coco.read, those(jsons, True)),
        _Labels("CSV with scores", csv.read, those(tables, "scores")),
        _Labels("VOC XML with scores", voc.read, scored_xmls),
        _Labels("text with scores", _text_format(tree, scored_texts)[1], scored_texts),
        _Labels("pre-labels for CVAT", cvat.read, those(exports, True)),
        _Labels("pre-labels for Label Studio", label_studio.read, those(tasks, True)),
    )
    return (labels for labels in candidates if labels.files)


def _by_scores(tree: Tree, files: list[File]) -> tuple[list[File], list[File]]:
    """Labels of one file an image, and those in folders of a detector's results. A folder's first box tells which."""
    scored: dict[Folder, bool] = {}
    for file in files:
        if file.folder not in scored and (has := _has_score(tree.path(file))) is not None:
            scored[file.folder] = has
    labels, results = ([file for file in files if scored.get(file.folder, False) is kind] for kind in (False, True))
    return _paired(tree, labels), _paired(tree, results)


def _has_score(file: str) -> bool | None:
    """None if the file holds no box."""
    if file.lower().endswith(".xml"):
        text = read_text(file, Problems(strict=False))
        return "<score>" in text if "<object" in text else None
    for row in first_rows([file]):
        if visdrone.is_row(row):
            return row[6:] == ["-1", "-1"] or (is_number(row[4]) and 0 < float(row[4]) < 1)
        return len(row) in (6, 10) and not dota.is_row(row)
    return None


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
