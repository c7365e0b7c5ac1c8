"""YOLO: a text file an image, with rows `class x y w h` or `class x1 y1 x2 y2 ...` in fractions of the image."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from motes.data.dataset import Dataset
from motes.data.formats.builder import Builder
from motes.data.formats.classes import ClassFiles
from motes.data.formats.findings import Findings
from motes.data.formats.pairing import labelled_images
from motes.data.formats.text import numbers, parse_rows, whole, wrong_width
from motes.data.formats.tree import File, Folder, Tree
from motes.data.formats.writing import (
    Page,
    format_rows,
    lines,
    rounded,
    save_classes,
    write_each,
)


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


def read_labels(builder: Builder, image: int, file: str, labels: Mapping[int, int], keypoints: bool = False) -> None:
    """`labels` maps the file's class ids to the builder's. If it is empty, ids name themselves."""
    parse_rows(file, partial(_add, builder, image, builder.size(image), labels, keypoints), builder.problems)


def _add(
    builder: Builder,
    image: int,
    size: tuple[int, int] | None,
    labels: Mapping[int, int],
    keypoints: bool,
    fields: list[str],
    line: int,
) -> None:
    class_id, values, _ = parse_row(fields[:5] if keypoints else fields, *(size or (1, 1)))
    label = labels.get(class_id)
    if label is None:
        if labels or class_id < 0:
            raise ValueError(f"class {class_id} is not among the classes 0 to {max(labels, default=0)}")
        label = builder.label(str(class_id), class_id)
    # Without the image's size, fractions cannot be turned into pixels.
    if size:
        (builder.box if len(values) == 4 else builder.outline)(image, label, values, line)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    class_files = ClassFiles(tree, builder.problems)

    @cache
    def labels(folder: Folder) -> dict[int, int]:
        return {class_id: builder.label(name, class_id) for class_id, name in enumerate(class_files.near(folder))}

    for split, path, file in labelled_images(tree, files, builder.problems):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            read_labels(builder, image, tree.path(file), labels(file.folder))
    return builder.build("yolo")


def read_results(tree: Tree, files: list[File], findings: Findings, dataset: Dataset) -> None:
    names = ClassFiles(tree, findings.problems).near(()) or (() if dataset.format == "yolo" else dataset.classes)
    findings.in_fractions = True

    def add(image: int, fields: list[str], line: int) -> None:
        class_id, values, score = parse_row(fields, 1, 1)
        if score is None:
            raise wrong_width(fields, "class x y w h score")
        findings.add(image, names[class_id] if 0 <= class_id < len(names) else class_id, score, values)

    for file in files:
        parse_rows(tree.path(file), partial(add, findings.image(file.key)), findings.problems)


def write_labels(pages: Iterable[Page], folder: Path) -> None:
    def text(page: Page) -> str:
        if page.corners is None:
            starts, ends = page.boxes[:, :2], page.boxes[:, 2:]
            fractions = np.hstack([(starts + ends) / 2, ends - starts]) / np.tile(page.size, 2)
        else:
            fractions = (page.corners / page.size).reshape(-1, 8)
        return lines(format_rows(page.labels, rounded(fractions, 8), page.scores))

    write_each(pages, folder, ".txt", text)


def write_results(pages: Iterable[Page], folder: Path, classes: Sequence[str]) -> None:
    save_classes(folder, classes)
    write_labels(pages, folder)
