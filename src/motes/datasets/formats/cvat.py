"""CVAT for images 1.1: one XML file. A box's `rotation` is in degrees, clockwise about its centre."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import TextIO
from xml.parsers import expat

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_file
from motes.datasets.names import split_of_file
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tasks import Shape, Task, add_results, read_tasks, rectangles, stills, turned
from motes.datasets.parsing.text import glance, numbers, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import Page, lines, optional_cells, xml_text
from motes.datasets.problems import Problems

logger = logging.getLogger(__name__)

_TASK_NAME = "<name>Motes pre-labels</name>"
_DECLARATION = (
    "<attribute><name>{}</name><mutable>False</mutable><input_type>text</input_type>"
    "<default_value></default_value><values></values></attribute>"
)
_UNCERTAINTY = '<attribute name="uncertainty">{:g}</attribute>'
_BOX = (
    '    <box label="{}" source="auto" occluded="0" xtl="{:.3f}" ytl="{:.3f}" xbr="{:.3f}" ybr="{:.3f}"{} z_order="0">'
    '<attribute name="score">{:g}</attribute>{}</box>'
)
_CIRCLE = [(math.cos(step * math.pi / 32), math.sin(step * math.pi / 32)) for step in range(64)]


@dataclass(slots=True)
class _Element:
    """Unlike ElementTree's, it knows its line."""

    tag: str
    line: int
    values: dict[str, str]
    text: list[str] = field(default_factory=list)
    children: list[_Element] = field(default_factory=list)

    def below(self, *tags: str) -> list[_Element]:
        found = [self]
        for tag in tags:
            found = [child for element in found for child in element.children if tag in ("*", child.tag)]
        return found

    def value(self, name: str) -> str:
        if not (value := self.values.get(name, "").strip()):
            raise ValueError(f"<{self.tag}> has no `{name}`")
        return value

    def numbers(self, *names: str) -> list[float]:
        return numbers([self.value(name) for name in names])


def find(tree: Tree) -> list[File]:
    files = [file for file in tree.files("xml") if file.stem not in tree.image_names]
    # Thousands of XML files are one an image.
    files = [file for file in files if len(files) < 1000 or "annotations" in file.stem.lower()]
    return [file for file in files if re.search(rb"<annotations[\s>]", glance(tree.path(file)))]


def _parse(file: str, problems: Problems) -> _Element:
    known, text = len(problems), read_text(file, problems)
    blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
    parser, document = expat.ParserCreate(), _Element("", 0, {})
    unclosed = [document]

    def start(tag: str, values: dict[str, str]) -> None:
        if len(unclosed) > 100:
            raise ValueError("its elements nest too deeply")
        unclosed[-1].children.append(element := _Element(tag, parser.CurrentLineNumber + blank_lines, values))
        unclosed.append(element)

    def refuse(*_: object) -> None:
        raise ValueError("XML entities are not allowed in a label file")

    parser.StartElementHandler, parser.EndElementHandler = start, lambda _: unclosed.pop()
    parser.CharacterDataHandler = lambda data: (
        None if data.isspace() and not unclosed[-1].text else unclosed[-1].text.append(data)
    )
    parser.EntityDeclHandler = refuse
    try:
        if len(problems) == known:
            parser.Parse(text.lstrip(), True)
            return document.children[0]
    except (expat.ExpatError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else f"not valid XML: {expat.ErrorString(error.code)}"
        problems.malformed(file, cause, parser.CurrentLineNumber + blank_lines)
    return _Element("annotations", 1, {})


def _tasks(file: str, root: _Element, problems: Problems) -> Iterator[Task]:
    def shapes(image: _Element, _: object) -> Iterator[tuple[int, Shape]]:
        for element in image.children:
            try:
                if element.tag != "tag" and element.values.get("outside") != "1":
                    yield element.line, _shape(element)
            except ValueError as error:
                problems.malformed(file, error, element.line)

    for track in root.below("track")[:1]:
        problems.malformed(file, "this is CVAT for video: export the task as CVAT for images", track.line)
    for image in root.below("image"):
        try:
            width, height = map(int, image.numbers("width", "height")) if "width" in image.values else (0, 0)
            # A project keeps each subset's images in a folder of its name.
            subset = image.values.get("subset", "")
            name = f"{subset}/{image.value('name')}" if subset else image.value("name")
            yield Task(name, (width, height), image.line, partial(shapes, image), split_of_file(subset))
        except (ValueError, OverflowError) as error:
            problems.malformed(file, error, image.line)


def _shape(element: _Element) -> Shape:
    kind, points = element.tag, list[float]()
    [degrees] = element.numbers("rotation") if element.values.get("rotation") else [0.0]
    if kind == "box":
        x1, y1, x2, y2 = points = element.numbers("xtl", "ytl", "xbr", "ybr")
        if degrees % 180 and x1 <= x2 and y1 <= y2:
            u, v = (x2 - x1) / 2, (y2 - y1) / 2
            kind, points = "outline", turned([(-u, -v), (u, -v), (u, v), (-u, v)], (x1 + u, y1 + v), degrees)
    elif kind == "ellipse":
        x, y, across, down = element.numbers("cx", "cy", "rx", "ry")
        kind, points = "outline", turned([(u * across, v * down) for u, v in _CIRCLE], (x, y), degrees)
    elif kind == "mask":
        left, top, width, height = element.numbers("left", "top", "width", "height")
        kind, points = "box", [left, top, left + width, top + height]
    elif kind in ("polygon", "points"):
        pairs = [pair.split(",") for pair in element.value("points").strip(";").split(";")]
        if {len(pair) for pair in pairs} != {2} or (kind == "polygon" and len(pairs) < 3):
            raise ValueError("`points` must be x,y;x,y;... with three corners or more for a polygon")
        kind, points = kind.replace("polygon", "outline"), numbers([value for pair in pairs for value in pair])
    return Shape(element.value("label"), kind, points, _attribute(element, "score"), _attribute(element, "uncertainty"))


def _attribute(element: _Element, name: str) -> float | None:
    texts = ("".join(own.text) for own in element.below("attribute") if own.values.get("name") == name)
    try:
        return float(next(texts, element.values.get(name, "")))
    except ValueError:
        return None


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    def parse(file: str) -> Iterator[Task]:
        root = _parse(file, builder.problems)
        for label in root.below("meta", "*", "labels", "label"):
            names, kinds = (["".join(own.text).strip() for own in label.below(tag)] for tag in ("name", "type"))
            if names and names[0] and kinds != ["tag"]:
                builder.label(names[0], len(builder.classes))
        return _tasks(file, root, builder.problems)

    return read_tasks(tree, files, builder, "cvat", parse, builder.problems.malformed)


def read_results(tree: Tree, files: list[File], findings: ResultBuilder) -> None:
    problems = findings.problems
    for file in map(tree.path, files):
        add_results(_tasks(file, _parse(file, problems), problems), findings, problems.malformed)


def write(pages: Iterable[Page], stream: TextIO, classes: Sequence[str]) -> None:
    names = list(map(xml_text, classes))
    first = list(islice(rest := stills(pages, "CVAT"), 1))
    attributes = ["score", *("uncertainty" for page in first if page.uncertainty is not None)]
    declared = f"<attributes>{''.join(map(_DECLARATION.format, attributes))}</attributes>"
    labels = (f"    <label><name>{name}</name><type>rectangle</type>{declared}</label>" for name in names)
    head = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations>", "  <version>1.1</version>"]
    stream.write(lines([*head, f"  <meta><task>{_TASK_NAME}<mode>annotation</mode><labels>", *labels]))
    stream.write("  </labels></task></meta>\n")
    for number, page in enumerate(chain(first, rest)):
        assert page.scores is not None
        rows = ['  <image id="{}" name="{}" width="{}" height="{}">'.format(number, xml_text(page.name), *page.size)]
        doubts, shapes = optional_cells(_UNCERTAINTY, page.uncertainty, len(page.boxes)), rectangles(page).tolist()
        for label, score, doubt, (x, y, w, h, angle) in zip(page.labels, page.scores, doubts, shapes, strict=True):
            rotation = f' rotation="{math.degrees(angle) % 360:.4f}"' if angle else ""
            rows.append(_BOX.format(names[label], x - w / 2, y - h / 2, x + w / 2, y + h / 2, rotation, score, doubt))
        stream.write(lines([*rows, "  </image>"]))
    stream.write("</annotations>\n")
    raw = json.dumps([{"name": name, "type": "rectangle", "attributes": []} for name in classes], ensure_ascii=False)
    logger.info("a CVAT task for these needs the labels, which its Raw tab takes as: %s", raw)


FORMATS = (
    Format("cvat", ".xml", find=find, read_labels=read, read_results=read_results, write_results=to_file(write)),
)
