"""Pascal VOC: an XML file an image. Pixels count from 1, and a box includes its last pixel."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.names import stem_of
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.pairing import labelled_images, text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import is_number, numbers, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import Page, lines, optional_cells, save, save_classes, write_by_class, write_each
from motes.datasets.problems import Problems

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_OBJECT = re.compile(r"<object[\s>/]")
_BOX = "".join(f"<{side}>{{:.12g}}</{side}>" for side in _SIDES)
_ELEMENT = (
    "  <object><name>{}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>{:d}</difficult>{}{}"
    "<bndbox>{}</bndbox></object>"
)
_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"} | dict.fromkeys(range(32), " ")


def find(tree: Tree) -> list[File]:
    """The XML files, if some are annotations. GIS software leaves others beside its rasters."""
    files = [file for file in tree.files("xml") if not file.name.lower().endswith((".aux.xml", ".shp.xml"))]
    probes = files[:: max(1, len(files) // 20)]
    return (
        files
        if any(re.search(r"<annotation[\s>]", read_text(tree.path(file), Problems(strict=False))) for file in probes)
        else []
    )


def _parse(file: str, problems: Problems) -> tuple[Element, str]:
    known, text = len(problems), read_text(file, problems)
    try:
        if (entity := text.find("<!ENTITY")) >= 0:
            problems.malformed(file, "XML entities are not allowed in a label file", text.count("\n", 0, entity) + 1)
        elif len(problems) == known:
            # Blank lines move behind the declaration, which must come first, so that line numbers hold.
            return ElementTree.fromstring(re.sub(r"\A(\s+)(<\?xml[^>]*>)", r"\2\1", text)), text
    except ElementTree.ParseError as error:
        problems.malformed(file, f"not valid XML: {str(error).partition(': line')[0]}", error.position[0])
    return Element("annotation"), ""


def _each_object(
    file: str, root: Element, text: str, add: Callable[[str, list[float], Element, int], None], problems: Problems
) -> None:
    line, position, starts = 1, 0, (found.start() for found in _OBJECT.finditer(text))
    for element in root.iter("object"):
        start = next(starts, position)
        line, position = line + text.count("\n", position, start), start
        try:
            add(_text(element, "name"), _points(element), element, line)
        except ValueError as error:
            problems.malformed(file, error, line)


def _text(element: Element, tag: str) -> str:
    if not (text := (element.findtext(tag) or "").strip()):
        raise ValueError(f"<{element.tag}> has no <{tag}>")
    return text


def _numbers(element: Element, tags: Iterable[str]) -> list[float]:
    return numbers([_text(element, tag).replace(",", ".") for tag in tags])


def _points(element: Element) -> list[float]:
    """A box, or the corners of one that roLabelImg turned."""
    if (turned := element.find("robndbox")) is not None:
        x, y, width, height, angle = _numbers(turned, ("cx", "cy", "w", "h", "angle"))
        cos, sin = math.cos(angle), math.sin(angle)
        halves = [(a * width / 2, b * height / 2) for a, b in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
        return [value for u, v in halves for value in (x + u * cos - v * sin, y + u * sin + v * cos)]
    if (box := element.find("bndbox")) is None:
        raise ValueError("<object> has no <bndbox>")
    xmin, ymin, xmax, ymax = _numbers(box, _SIDES)
    return [xmin - 1, ymin - 1, xmax, ymax]


def _size(root: Element) -> tuple[int, int] | None:
    sides = [root.findtext(f"size/{side}") or "" for side in ("width", "height")]
    if all(is_number(side) and math.isfinite(float(side)) for side in sides):
        return int(float(sides[0])), int(float(sides[1]))
    return None


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    declare_classes(tree, builder)

    def add(image: int, name: str, points: list[float], element: Element, line: int) -> None:
        difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        (builder.box if len(points) == 4 else builder.outline)(image, builder.label(name), points, line, difficult)

    for split, path, file in labelled_images(tree, files, builder.problems):
        source = file and tree.path(file)
        root, text = _parse(source, builder.problems) if source else (Element("annotation"), "")
        image = builder.image(split, path, source, _size(root))
        _each_object(source or "", root, text, partial(add, image), builder.problems)
    return builder.build("voc", "voc" if set(builder.classes) == set(CLASSES) else None)


def read_results(tree: Tree, files: list[File], findings: ResultBuilder) -> None:
    def add(image: int, name: str, points: list[float], element: Element, line: int) -> None:
        findings.add(image, name, _numbers(element, ["score"])[0], points, element.findtext("uncertainty"))

    for file in files:
        root, text = _parse(tree.path(file), findings.problems)
        _each_object(tree.path(file), root, text, partial(add, findings.image(file.key)), findings.problems)


def _from_one(page: Page) -> np.ndarray:
    return page.boxes + np.array([1, 1, 0, 0])


def write(pages: Iterable[Page], folder: Path, classes: Sequence[str]) -> None:
    names = [name.translate(_ESCAPES) for name in classes]

    def text(page: Page) -> str:
        scores = optional_cells("<score>{:g}</score>", page.scores, len(page.boxes))
        doubts = optional_cells("<uncertainty>{:g}</uncertainty>", page.uncertainty, len(page.boxes))
        boxes = (_BOX.format(*box) for box in _from_one(page).tolist())
        labels = (names[label] for label in page.labels)
        objects = map(_ELEMENT.format, labels, page.ignored.tolist(), scores, doubts, boxes, strict=True)
        file_name = Path(page.name).name.encode(errors="replace").decode().translate(_ESCAPES)
        size = "  <size><width>{}</width><height>{}</height><depth>3</depth></size>".format(*page.size)
        return lines(["<annotation>", f"  <filename>{file_name}</filename>", size, *objects, "</annotation>"])

    write_each(pages, folder, ".xml", text)


def write_submission(pages: Iterable[Page], folder: Path, classes: Sequence[str]) -> None:
    write_by_class(pages, folder, classes, "comp4_det_test_", _from_one)


def write_labels(dataset: Dataset, out: Path) -> None:
    save_classes(out, dataset.classes)
    for split, samples in dataset.splits.items():
        write(map(Page.of_sample, samples), out / "Annotations", dataset.classes)
        save(out / "ImageSets" / "Main" / f"{split}.txt", lines(stem_of(sample.name) for sample in samples))


FORMATS = (
    Format(
        "voc",
        per_image=True,
        find=find,
        read_labels=read,
        write_labels=write_labels,
        image_folder="JPEGImages",
        holds=("ignored objects",),
        find_results=lambda tree, _: [] if text_labels(tree) else tree.files("xml"),
        read_results=read_results,
        write_results=to_folder(write),
    ),
    Format("voc-results", write_results=to_folder(write_submission)),
)
