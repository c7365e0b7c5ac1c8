"""YOLO: a text file for each image, with rows `class x y w h` or `class x1 y1 x2 y2 ...` in fractions of the image."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import yaml

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.parsing.builder import UNKNOWN_SIZE, Builder
from motes.datasets.parsing.classes import listed_classes
from motes.datasets.parsing.pairing import find_text, in_label_folder, labelled_images, text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import is_number, numbers, parse_rows, read_text, whole, wrong_width
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import (
    ImageBoxes,
    format_rows,
    lines,
    rounded,
    save,
    save_classes,
    write_each,
)

_FILES_PER_BATCH = 500


def find(tree: Tree) -> list[File]:
    """Text that is no label, such as a caption, may also be named after its image."""

    def accept(file: File, rows: list[list[str]]) -> bool:
        return not rows or in_label_folder(file) or any(sum(map(is_number, row)) > 2 for row in rows)

    return find_text(tree, accept)


def parse_row(fields: list[str], width: int, height: int) -> tuple[int, list[float], float | None]:
    """The class id, the box or outline in pixels, and the score that ends a row of a detector's results."""
    if len(fields) < 5:
        raise wrong_width(fields, "class x y w h")
    class_id, *values = numbers(fields)
    score = values.pop() if len(values) % 2 else None
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"the row has {len(fields)} fields, but its last, {score:g}, is no score from 0 to 1")
    if max(values) > 2:
        raise ValueError(f"coordinates are fractions of the image, from 0 to 1, but {max(values):g} looks like pixels")
    if len(values) == 4:
        x, y, w, h = values
        values = [(x - w / 2) * width, (y - h / 2) * height, (x + w / 2) * width, (y + h / 2) * height]
    else:
        values = [value * (height if index % 2 else width) for index, value in enumerate(values)]
    return whole(class_id, "class"), values, score


class LabelReader:
    """Reads label files whose class ids follow `names`. With no names, ids name themselves."""

    def __init__(self, builder: Builder, names: Mapping[int, str], keypoints: bool = False) -> None:
        self._builder, self._keypoints = builder, keypoints
        self._names, self._saw_results = names, False
        self._labels: dict[int, int] = {}

    def read(self, files: Sequence[tuple[int, str]]) -> None:
        """`files` pairs each image's index in the builder with its label file."""
        problems = self._builder.problems
        for start in range(0, len(files), _FILES_PER_BATCH):
            batch = files[start : start + _FILES_PER_BATCH]
            texts = [read_text(file, problems) for _, file in batch]
            if not self._add_plain([image for image, _ in batch], texts):
                for (image, file), text in zip(batch, texts, strict=True):
                    parse_rows(file, partial(self._add_row, image, file), problems, text=text)
        if self._labels or not self._saw_results:
            for class_id in self._names:
                self._label(class_id)

    def _label(self, class_id: int) -> int:
        if class_id not in self._labels:
            if class_id < 0 or (self._names and class_id not in self._names):
                raise ValueError(f"class {class_id} is not among the classes 0 to {max(self._names, default=0)}")
            self._labels[class_id] = self._builder.label(self._names.get(class_id, str(class_id)), class_id)
        return self._labels[class_id]

    def _add_row(self, image: int, file: str, fields: list[str], line: int) -> None:
        builder, size = self._builder, self._builder.size(image)
        class_id, values, score = parse_row(fields[:5] if self._keypoints else fields, *(size or (1, 1)))
        if score not in (None, 1) and builder.holds_results(file):
            self._saw_results = True
            return
        label = self._label(class_id)
        if size:
            (builder.box if len(values) == 4 else builder.outline)(image, label, values, line)
        else:
            builder.ledger.leave_out(file, UNKNOWN_SIZE, "object", line=line)

    def _add_plain(self, images: list[int], texts: list[str]) -> bool:
        """Add many files at once, several times faster, if they hold nothing but valid rows of five numbers."""
        by_file = [text.rstrip().splitlines() for text in texts]
        rows, counts = list(chain.from_iterable(by_file)), list(map(len, by_file))
        sizes = list(map(self._builder.size, images))
        if not rows or None in sizes:
            return False
        try:
            table = np.loadtxt(rows, comments=None, ndmin=2)
            if table.shape != (len(rows), 5) or not ((table[:, 1:] >= 0) & (table[:, 1:] <= 1)).all():
                return False
            ids, which = np.unique(table[:, 0], return_inverse=True)
            labels = np.array([self._label(whole(class_id, "class")) for class_id in ids.tolist()])[which]
        except ValueError:
            return False
        centres, halves, scale = table[:, 1:3], table[:, 3:] / 2, np.array(sizes).repeat(counts, axis=0)
        boxes = np.hstack([(centres - halves) * scale, (centres + halves) * scale])
        numbering = np.arange(1, len(rows) + 1) - (np.cumsum(counts) - counts).repeat(counts)
        self._builder.checked_boxes(np.repeat(images, counts), labels, boxes, numbering)
        return True


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    by_folder = defaultdict(list)
    for split, path, file in labelled_images(tree, files, builder.problems):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            by_folder[file.folder].append((image, tree.path(file)))
    for folder, own in by_folder.items():
        LabelReader(builder, dict(enumerate(listed_classes(tree, folder, builder.problems)))).read(own)
    return builder.build("yolo")


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    dataset = results.dataset
    own = [origin.name for origin in dataset.origins] or dataset.classes
    names = listed_classes(tree, (), results.problems) or (() if dataset.format == "yolo" else own)
    results.in_fractions = True

    def add(image: int, fields: list[str], line: int) -> None:
        class_id, values, score = parse_row(fields, 1, 1)
        if score is None:
            raise wrong_width(fields, "class x y w h score")
        results.add(image, names[class_id] if 0 <= class_id < len(names) else class_id, score, values)

    for file in files:
        parse_rows(tree.path(file), partial(add, results.image(file.key)), results.problems)


def _write_files(items: Iterable[ImageBoxes], folder: Path) -> None:
    def text(item: ImageBoxes) -> str:
        if item.corners is None:
            # YOLO's trainers reject an image whose labels cross its edge.
            boxes = item.boxes.clip(0, np.tile(item.size, 2)) if item.scores is None else item.boxes
            starts, ends = boxes[:, :2], boxes[:, 2:]
            fractions = np.hstack([(starts + ends) / 2, ends - starts]) / np.tile(item.size, 2)
        else:
            fractions = (item.corners / item.size).reshape(-1, 8)
        return lines(format_rows(item.labels, rounded(fractions, 8), item.scores))

    write_each(items, folder, ".txt", text)


def write_results(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    save_classes(folder, classes)
    _write_files(items, folder)


def write_labels(dataset: Dataset, out: Path) -> None:
    for split, samples in dataset.splits.items():
        _write_files(map(ImageBoxes.of_sample, samples), out / "labels" / split)
    config = {split: f"images/{split}" for split in dataset.splits} | {"names": dict(enumerate(dataset.classes))}
    save(out / "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


FORMATS = (
    Format(
        "yolo",
        per_image=True,
        find=find,
        read_labels=read,
        write_labels=write_labels,
        holds=("oriented boxes",),
        find_results=lambda tree, _: text_labels(tree),
        read_results=read_results,
        write_results=to_folder(write_results),
    ),
)
