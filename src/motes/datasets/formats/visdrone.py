"""VisDrone2019-DET: a text file for each image, with rows `x,y,w,h,score,class,truncation,occlusion`."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import listed_classes
from motes.datasets.parsing.pairing import find_text, labelled_images, mostly, text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import is_number, numbers, parse_rows, whole, wrong_width
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import (
    ImageBoxes,
    format_rows,
    lines,
    official_ids,
    write_each,
)

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_OTHERS = 11


def is_row(fields: list[str]) -> bool:
    """Whether a row is in pixels, where YOLO's is in fractions."""
    return len(fields) == 8 or (
        len(fields) in (6, 7)
        and all(is_number(field) and float(field) > 2 for field in fields[2:4])
        and fields[5].isdigit()
    )


def find(tree: Tree) -> list[File]:
    return find_text(tree, lambda _, rows: mostly(is_row, rows))


def parse_row(fields: list[str]) -> tuple[tuple[float, float, float, float], float, int]:
    """The box, the score and the class id."""
    if not 6 <= len(fields) <= 8:
        raise wrong_width(fields, "x,y,w,h,score,class,truncation,occlusion")
    x, y, width, height, score, class_id, *_ = numbers(fields)
    return (x, y, x + width, y + height), score, whole(class_id, "class")


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    classes = tuple(listed_classes(tree, files[0].folder, builder.problems)) or CLASSES
    if tuple(classes[1:11]) == CLASSES:
        classes = CLASSES
    labels = [ANY_CLASS, *(builder.label(name, class_id) for class_id, name in enumerate(classes, 1))]

    def add(image: int, source: str, fields: list[str], line: int) -> None:
        box, score, class_id = parse_row(fields)
        if (0 < score < 1 or fields[6:] == ["-1", "-1"]) and builder.holds_results(source):
            return
        if 0 <= class_id < len(labels):
            builder.box(image, labels[class_id], box, line, score == 0)
        elif (classes, class_id) == (CLASSES, _OTHERS):
            builder.ledger.not_needed(source, "of VisDrone's class 11, which is not scored", "object", line=line)
        else:
            raise ValueError(f"class {class_id} is not among the classes 0 to {len(classes)}")

    for split, path, file in labelled_images(tree, files, builder.problems):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            parse_rows(tree.path(file), partial(add, image, tree.path(file)), builder.problems)
    return builder.build("visdrone", "visdrone" if classes == CLASSES else None)


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    """Rows of the classes 0 and 11 are kept unscored, because they count towards the official limit for an image."""
    listed = listed_classes(tree, (), results.problems)
    names: dict[int, str | None] = {0: None, _OTHERS: None} | dict(enumerate(listed or CLASSES, 1))

    def add(image: int, fields: list[str], line: int) -> None:
        box, score, class_id = parse_row(fields)
        if class_id not in names:
            raise ValueError(f"class {class_id} is not among the classes 1 to {len(listed or CLASSES)}")
        results.add(image, names[class_id], score, box)

    for file in files:
        parse_rows(tree.path(file), partial(add, results.image(file.key)), results.problems)


def write(
    items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str], classes_folder: Path | None = None
) -> None:
    # The last entry is for ANY_CLASS.
    ids = np.append(official_ids(classes_folder or folder, classes, CLASSES), 0)

    def text(item: ImageBoxes) -> str:
        scores = 1.0 - item.ignored if item.scores is None else item.scores
        rows = format_rows(item.xywh, scores, ids[item.labels], separator=",")
        if item.scores is None:
            return lines(f"{row},0,0" for row in rows)
        # The official toolkit takes each image's best detections from the top of its file.
        return lines(f"{rows[index]},-1,-1" for index in np.argsort(-scores, kind="stable"))

    write_each(items, folder, ".txt", text)


def write_labels(dataset: Dataset, out: Path) -> None:
    for split, samples in dataset.splits.items():
        write(map(ImageBoxes.of_sample, samples), out / split / "annotations", dataset.classes, classes_folder=out)


FORMATS = (
    Format(
        "visdrone",
        per_image=True,
        find=find,
        read_labels=read,
        write_labels=write_labels,
        image_folder="{split}/images",
        holds=("ignored objects", "ignored regions"),
        find_results=lambda tree, _: text_labels(tree) if find(tree) else [],
        read_results=read_results,
        write_results=to_folder(write),
    ),
)
