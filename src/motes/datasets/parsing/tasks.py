"""What the formats of labelling tools share: one file that lists images, each with its shapes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.names import split_of_file
from motes.datasets.parsing.boxes import check_box
from motes.datasets.parsing.builder import NOT_CHOSEN, Builder
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes
from motes.geometry.oriented import corners_to_rectangle
from motes.utils.errors import MotesError

_CIRCLE = [(math.cos(step * math.pi / 32), math.sin(step * math.pi / 32)) for step in range(64)]


class Shape(NamedTuple):
    """`points` are pixels: x1, y1, x2, y2 of a box, and otherwise x, y, x, y, ... Any other `kind` makes no box."""

    label: str
    kind: Literal["box", "outline", "points"] | str
    points: Sequence[float]
    score: float | None = None
    uncertainty: object = None


class Task(NamedTuple):
    """An image. `line` is its position in the file, and `shapes` gives each shape's own with it, for an image size."""

    image: str
    size: tuple[int, int] | None
    line: int
    shapes: Callable[[tuple[int, int] | None], Iterable[tuple[int, Shape]]]
    split: str | None = None


# Reports a fault in a file, at a line or a task's position.
Report = Callable[[str, object, int], None]


def read_tasks(
    tree: Tree, files: list[File], builder: Builder, format: str, parse: Callable[[str], Iterable[Task]], report: Report
) -> Dataset:
    for file in files:
        source, own_split = tree.path(file), split_of_file(file.stem) or tree.split(file.folder)
        for task in parse(source):
            split = task.split or own_split
            try:
                path = tree.locate(task.image, file, split)
            except ValueError as error:
                report(source, error, task.line)
                continue
            image = builder.image(split or tree.split_of(path), path, source, task.size)
            for line, shape in task.shapes(builder.size(image)):
                try:
                    add_shape(shape, image, source, line, builder)
                except ValueError as error:
                    report(source, error, line)
    return builder.build(format, only_if_rotated=True)


def add_shape(shape: Shape, image: int, source: str, line: int, builder: Builder) -> None:
    label = builder.label(shape.label)
    if shape.kind == "points":
        for point in zip(shape.points[::2], shape.points[1::2], strict=True):
            builder.point(image, label, point, line)
    elif shape.kind in ("box", "outline"):
        (builder.box if shape.kind == "box" else builder.outline)(image, label, shape.points, line)
    elif builder.options.may_keep(shape.label):
        raise ValueError(f"a {shape.kind} makes no box: leave the class {shape.label!r} out with `classes`")
    else:
        builder.ledger.not_needed(source, NOT_CHOSEN, "object", line=line)


def add_results(tasks: Iterable[Task], results: ResultBuilder, report: Report) -> None:
    for task in tasks:
        image = results.image(task.image)
        for line, shape in task.shapes(task.size):
            try:
                if shape.score is None or shape.kind not in ("box", "outline"):
                    raise ValueError("a prediction must be a box or a polygon, with a score")
                results.add(image, shape.label, shape.score, shape.points, shape.uncertainty)
            except ValueError as error:
                report(str(results.source), error, line)


def rotated(points: Iterable[tuple[float, float]], origin: tuple[float, float], degrees: float) -> list[float]:
    """Points that are relative to `origin`, rotated clockwise about it, as x, y, x, y, ..."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return [value for u, v in points for value in (origin[0] + u * cos - v * sin, origin[1] + u * sin + v * cos)]


def ellipse(centre: tuple[float, float], across: float, down: float, degrees: float = 0) -> list[float]:
    """The outline x, y, x, y, ... of an ellipse with these radii, rotated clockwise about its centre."""
    return rotated([(u * across, v * down) for u, v in _CIRCLE], centre, degrees)


def rotated_box(box: Sequence[float], degrees: float) -> list[float]:
    """The corners of x1, y1, x2, y2 after a clockwise rotation about its centre, as x, y, x, y, ..."""
    check_box(*box)
    u, v = (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    return rotated([(-u, -v), (u, -v), (u, v), (-u, v)], (box[0] + u, box[1] + v), degrees)


def rectangles(item: ImageBoxes) -> np.ndarray:
    """(N, 5) centre x, y, width, height and radians of each box. None is rotated by more than an eighth of a circle."""
    if item.corners is None:
        starts, ends = item.boxes[:, :2], item.boxes[:, 2:]
        return np.column_stack([(starts + ends) / 2, ends - starts, np.zeros(len(starts))])
    found = corners_to_rectangle(item.corners)
    quarters = np.round(found[:, 4] / (np.pi / 2))
    return rotated_by_quarters(found, -quarters)


def rotated_by_quarters(found: np.ndarray, quarters: np.ndarray | int) -> np.ndarray:
    """The same (N, 5) rectangles, described from another of their corners."""
    sides = np.where(np.reshape(quarters, (-1, 1)) % 2, found[:, [3, 2]], found[:, 2:4])
    return np.column_stack([found[:, :2], sides, found[:, 4] + quarters * np.pi / 2])


def without_video(items: Iterable[ImageBoxes], tool: str) -> Iterator[ImageBoxes]:
    for item in items:
        if item.frame is not None:
            raise MotesError(f"{item.name} is a video, but pre-labels for {tool} are of images: save its frames first")
        yield item
