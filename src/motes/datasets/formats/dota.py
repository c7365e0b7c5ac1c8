"""DOTA: a text file for each image, with rows `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.pairing import find_text, labelled_images, mostly
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import is_number, numbers, parse_rows, wrong_width
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import (
    ImageBoxes,
    class_tokens,
    format_rows,
    lines,
    save_classes,
    write_by_class,
    write_each,
)

CLASSES = (
    *("plane", "baseball-diamond", "bridge", "ground-track-field", "small-vehicle", "large-vehicle", "ship"),
    *("tennis-court", "basketball-court", "storage-tank", "soccer-ball-field", "roundabout", "harbor"),
    *("swimming-pool", "helicopter"),
)
SUBMISSION = re.compile(r"(task[12]|comp\d(?=_det_))(?:_det_[a-z0-9]+)?_(.+)", re.I)
_HEADERS = ("imagesource", "gsd", "acquisition")


def is_row(fields: list[str]) -> bool:
    return fields[0].lower().startswith(_HEADERS) or (len(fields) > 8 and not is_number(fields[8]))


def find(tree: Tree) -> list[File]:
    return find_text(tree, lambda file, rows: "labeltxt" in file.key.lower() or mostly(is_row, rows))


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    # The benchmark ships versions 1.0 and 1.5 of its labels side by side, and its protocol uses 1.0.
    files = [file for file in files if "labelTxt-v1.5" not in file.folder] or files
    listed = declare_classes(tree, files, builder)
    names = dict(zip(class_tokens(listed), listed, strict=True))

    def add(image: int, fields: list[str], line: int) -> None:
        if fields[0].lower().startswith(_HEADERS):
            return
        if len(fields) < 9:
            raise wrong_width(fields, "x1 y1 x2 y2 x3 y3 x4 y4 class difficult")
        points, words = numbers(fields[:8]), fields[8:]
        difficult = float(words.pop()) if len(words) > 1 and is_number(words[-1]) else 0
        if difficult not in (0, 1, 2):
            raise ValueError(f"`difficult` is 0, 1 or 2, not {difficult:g}")
        name = " ".join(words)
        builder.outline(image, builder.label(names.get(name, name)), points, line, difficult > 0)

    for split, path, file in labelled_images(tree, files, builder.problems):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            parse_rows(tree.path(file), partial(add, image), builder.problems)

    official = set(builder.classes) <= set(CLASSES) and any(re.match(r"P\d{4}", file.stem) for file in files)
    if official and not listed:
        for class_id, name in enumerate(CLASSES):
            builder.label(name, class_id)
    return builder.build("dota", "dota" if official else None)


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    """Submission files, one for each class: DOTA's Task 1 and Task 2, and Pascal VOC's, which count pixels from 1."""

    def add(kind: str, name: str, fields: list[str], line: int) -> None:
        count = 8 if kind == "task1" else 4
        if len(fields) < count + 2:
            raise wrong_width(fields, "image score x1 y1 x2 y2" + " x3 y3 x4 y4" * (count == 8))
        score, *points = numbers(fields[-count - 1 :])
        if kind.startswith("comp"):
            points[:2] = points[0] - 1, points[1] - 1
        results.add(results.image(" ".join(fields[: -count - 1])), name, score, points)

    named = [(found[1].lower(), found[2], file) for file in files if (found := SUBMISSION.fullmatch(file.stem))]
    first = min(kind for kind, _, _ in named)
    for kind, name, file in named:
        if kind == first:
            parse_rows(tree.path(file), partial(add, kind, name), results.problems, str.split)


def write_labels(dataset: Dataset, out: Path) -> None:
    tokens = class_tokens(dataset.classes)

    def text(item: ImageBoxes) -> str:
        rows = zip(format_rows(item.outlines), item.labels.tolist(), item.ignored.tolist(), strict=True)
        return lines(f"{points} {tokens[label]} {difficult:d}" for points, label, difficult in rows)

    save_classes(out, dataset.classes)
    for split, samples in dataset.splits.items():
        write_each(map(ImageBoxes.of_sample, samples), out / split / "labelTxt", ".txt", text)


def write_task1(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    write_by_class(items, folder, classes, "Task1_", lambda item: item.outlines)


def write_task2(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    write_by_class(items, folder, classes, "Task2_", lambda item: item.boxes)


FORMATS = (
    Format(
        "dota",
        aliases=("dota-task1",),
        per_image=True,
        find=find,
        read_labels=read,
        write_labels=write_labels,
        image_folder="{split}/images",
        holds=("oriented boxes", "ignored objects"),
        find_results=lambda tree, _: [file for file in tree.files("txt") if SUBMISSION.fullmatch(file.stem)],
        read_results=read_results,
        write_results=to_folder(write_task1),
    ),
    Format("dota-task2", write_results=to_folder(write_task2)),
)
