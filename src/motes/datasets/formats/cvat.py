"""CVAT for images 1.1: one XML file. A box's `rotation` is in degrees, clockwise about its centre."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_file
from motes.datasets.names import split_of_file
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import is_score
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tasks import (
    Shape,
    Task,
    add_results,
    ellipse,
    read_tasks,
    rectangles,
    rotated_box,
    without_video,
)
from motes.datasets.parsing.text import glance, is_number, numbers
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes, lines, optional_cells, xml_text
from motes.datasets.parsing.xml import Element, load_xml, texts
from motes.datasets.problems import Problems

logger = logging.getLogger(__name__)

_TASK_NAME = "Motes pre-labels"
_DECLARATION = (
    "<attribute><name>{}</name><mutable>False</mutable><input_type>text</input_type>"
    "<default_value></default_value><values></values></attribute>"
)
_UNCERTAINTY = '<attribute name="uncertainty">{:g}</attribute>'
_BOX = (
    '    <box label="{}" source="auto" occluded="0" xtl="{:.3f}" ytl="{:.3f}" xbr="{:.3f}" ybr="{:.3f}"{} z_order="0">'
    '<attribute name="score">{:g}</attribute>{}</box>'
)


def _value(element: Element, name: str) -> str:
    if not (value := element.get(name, "").strip()):
        raise ValueError(f"<{element.tag}> has no {name!r}")
    return value


def _numbers(element: Element, *names: str) -> list[float]:
    return numbers([_value(element, name) for name in names])


def find(tree: Tree) -> list[File]:
    return tree.sniff(tree.files("xml"), lambda path: re.search(rb"<annotations[\s>]", glance(path)))


def _tasks(file: str, root: Element, problems: Problems) -> Iterator[Task]:
    def shapes(image: Element, _: object) -> Iterator[tuple[int, Shape]]:
        for element in image:
            try:
                if element.tag == "tag" or element.get("outside") == "1":
                    problems.ledger.not_needed(file, "a tag, or outside the frame", "shape", line=element.sourceline)
                else:
                    yield element.sourceline, _shape(element)
            except ValueError as error:
                problems.malformed(file, error, element.sourceline)

    for track in root.findall("track")[:1]:
        problems.malformed(file, "this is CVAT for video: export the task as CVAT for images", track.sourceline)
    for image in root.iterchildren("image"):
        try:
            width, height = map(int, _numbers(image, "width", "height")) if image.get("width") else (0, 0)
            # A project keeps each subset's images in a folder of its name.
            subset = image.get("subset", "")
            name = f"{subset}/{_value(image, 'name')}" if subset else _value(image, "name")
            if subset not in ("", "default") and not split_of_file(subset):
                problems.ledger.assume(file, f"the subset {subset!r} is for training", "image", line=image.sourceline)
            yield Task(name, (width, height), image.sourceline, partial(shapes, image), split_of_file(subset))
        except (ValueError, OverflowError) as error:
            problems.malformed(file, error, image.sourceline)


def _shape(element: Element) -> Shape:
    kind, points = element.tag, list[float]()
    [degrees] = _numbers(element, "rotation") if element.get("rotation") else [0.0]
    if kind == "box":
        points = _numbers(element, "xtl", "ytl", "xbr", "ybr")
        if degrees % 180:
            kind, points = "outline", rotated_box(points, degrees)
    elif kind == "ellipse":
        x, y, across, down = _numbers(element, "cx", "cy", "rx", "ry")
        kind, points = "outline", ellipse((x, y), across, down, degrees)
    elif kind == "mask":
        left, top, width, height = _numbers(element, "left", "top", "width", "height")
        kind, points = "box", [left, top, left + width, top + height]
    elif kind in ("polygon", "points"):
        pairs = [pair.split(",") for pair in _value(element, "points").strip(";").split(";")]
        if {len(pair) for pair in pairs} != {2} or (kind == "polygon" and len(pairs) < 3):
            raise ValueError("the points must be x,y;x,y;... with three corners or more for a polygon")
        kind, points = kind.replace("polygon", "outline"), numbers([value for pair in pairs for value in pair])
    return Shape(
        _value(element, "label"), kind, points, _attribute(element, "score"), _attribute(element, "uncertainty")
    )


def _attribute(element: Element, name: str) -> float | None:
    values = (own.text or "" for own in element.iterchildren("attribute") if own.get("name") == name)
    return float(text) if is_number(text := next(values, element.get(name, ""))) else None


def _is_untouched(root: Element) -> bool:
    """Whether these are pre-labels as Motes wrote them, or as CVAT exports them if nobody drew or moved a shape."""
    shapes = root.findall("image/*")
    imported = (shape.get("source") in ("auto", "file") and is_score(_attribute(shape, "score")) for shape in shapes)
    return root.findtext("meta/task/name") == _TASK_NAME or (bool(shapes) and all(imported))


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    def parse(file: str) -> Iterable[Task]:
        root = load_xml(file, builder.problems)
        if _is_untouched(root) and builder.holds_results(file):
            return ()
        for label in map(texts, root.iterfind("meta/*/labels/label")):
            if label.get("name") and label.get("type") != "tag":
                builder.label(label["name"], len(builder.classes))
        return _tasks(file, root, builder.problems)

    return read_tasks(tree, files, builder, "cvat", parse, builder.problems.malformed)


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    problems = results.problems
    for file in map(tree.path, files):
        add_results(_tasks(file, load_xml(file, problems), problems), results, problems.malformed)


def write(items: Iterable[ImageBoxes], stream: TextIO, classes: Sequence[str]) -> None:
    names = list(map(xml_text, classes))
    first = list(islice(rest := without_video(items, "CVAT"), 1))
    attributes = ["score", *("uncertainty" for item in first if item.uncertainty is not None)]
    declared = f"<attributes>{''.join(map(_DECLARATION.format, attributes))}</attributes>"
    labels = (f"    <label><name>{name}</name><type>rectangle</type>{declared}</label>" for name in names)
    head = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations>", "  <version>1.1</version>"]
    stream.write(lines([*head, f"  <meta><task><name>{_TASK_NAME}</name><mode>annotation</mode><labels>", *labels]))
    stream.write("  </labels></task></meta>\n")
    for number, item in enumerate(chain(first, rest)):
        assert item.scores is not None
        rows = ['  <image id="{}" name="{}" width="{}" height="{}">'.format(number, xml_text(item.name), *item.size)]
        extras, shapes = optional_cells(_UNCERTAINTY, item.uncertainty, len(item.boxes)), rectangles(item).tolist()
        for label, score, extra, (x, y, w, h, angle) in zip(item.labels, item.scores, extras, shapes, strict=True):
            rotation = f' rotation="{math.degrees(angle) % 360:.4f}"' if angle else ""
            rows.append(_BOX.format(names[label], x - w / 2, y - h / 2, x + w / 2, y + h / 2, rotation, score, extra))
        stream.write(lines([*rows, "  </image>"]))
    stream.write("</annotations>\n")
    raw = json.dumps([{"name": name, "type": "rectangle", "attributes": []} for name in classes], ensure_ascii=False)
    logger.info("a CVAT task for these needs the labels, which its Raw tab takes as: %s", raw)


FORMATS = (
    Format("cvat", ".xml", find=find, read_labels=read, read_results=read_results, write_results=to_file(write)),
)
