"""VisDrone2019-DET: a text file an image, with rows `x,y,w,h,score,class,truncation,occlusion`."""

from functools import partial

from motes.data.dataset import ANY_CLASS, Dataset
from motes.data.formats.builder import Builder
from motes.data.formats.classes import ClassFiles
from motes.data.formats.pairing import add_images
from motes.data.formats.text import numbers, parse_rows, whole, wrong_width
from motes.data.formats.tree import File, Tree

CLASSES = ("pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor")
_OTHERS = 11


def parse_row(fields: list[str]) -> tuple[tuple[float, float, float, float], float, int]:
    """The box, the score and the class id."""
    if not 6 <= len(fields) <= 8:
        raise wrong_width(fields, "x,y,w,h,score,class,truncation,occlusion")
    x, y, width, height, score, class_id, *_ = numbers(fields)
    return (x, y, x + width, y + height), score, whole(class_id, "class")


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    classes = tuple(ClassFiles(tree, builder.problems).near(())) or CLASSES
    if tuple(classes[1:11]) == CLASSES:
        classes = CLASSES
    labels = [ANY_CLASS, *(builder.label(name, class_id) for class_id, name in enumerate(classes, 1))]

    def add(image: int, fields: list[str], line: int) -> None:
        box, score, class_id = parse_row(fields)
        if 0 <= class_id < len(labels):
            builder.box(image, labels[class_id], box, line, score == 0)
        elif (classes, class_id) != (CLASSES, _OTHERS):
            raise ValueError(f"class {class_id} is not among the classes 0 to {len(classes)}")

    for split, path, file in add_images(tree, files, builder):
        image = builder.image(split, path, file and tree.path(file))
        if file:
            parse_rows(tree.path(file), partial(add, image), builder.problems)
    return builder.build("visdrone", "visdrone" if classes == CLASSES else None)
