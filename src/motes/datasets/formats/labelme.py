"""LabelMe: a JSON file for each image, as AnyLabeling also writes. MIT's older LabelMe, and CVAT, write XML."""

import math
import re
from collections.abc import Iterator
from typing import Any

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.boxes import bounds
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import is_score
from motes.datasets.parsing.pairing import labelled_images
from motes.datasets.parsing.regions import ImageRegions, Region, flat, polygon, read_regions
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load, numbers
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.xml import load_xml, texts

_JSON_KEYS = (re.compile(rb'"shapes"\s*:\s*\['), re.compile(rb'"(imagePath|imageData|imageHeight|shape_type)"\s*:'))


def _is_labelme(path: str) -> bool:
    ends = glance(path)
    if ends.startswith(b"<"):
        return b"<annotation" in ends and (b"<nrows>" in ends or b"<pt>" in ends) and b"<bndbox>" not in ends
    return all(key.search(ends) for key in _JSON_KEYS)


def find(tree: Tree) -> list[File]:
    found = set(tree.sniff(files := tree.files("json", "xml"), _is_labelme))
    # A damaged file among the others must be reported, not passed over.
    kinds = {(file.folder, file.name.rpartition(".")[2]) for file in found}
    beside = (x for x in files if (x.folder, x.name.rpartition(".")[2]) in kinds and tree.images_named(x.stem))
    return sorted(found.union(beside)) if found else []


def _geometry(shape: dict[str, Any]) -> tuple[str, list[float]]:
    kind, points = shape.get("shape_type") or "polygon", flat(shape["points"])
    if kind in ("point", "points"):
        return "points", points
    if kind in ("polygon", "oriented_rectangle", "rotation", "quadrilateral"):
        return "outline", polygon(points)
    if kind not in ("rectangle", "mask", "circle"):
        return str(kind), points
    if len(points) < 4:
        raise ValueError(f"a {kind} needs two points")
    if kind == "circle":
        (x, y), radius = points[:2], math.dist(points[:2], points[2:4])
        return "box", [x - radius, y - radius, x + radius, y + radius]
    # A mask's points are its first and its last pixel.
    x1, y1, x2, y2 = bounds(points)
    return "box", [x1, y1, x2 + (kind == "mask"), y2 + (kind == "mask")]


def _json_regions(source: str, shapes: list[Any], builder: Builder) -> Iterator[Region]:
    groups: dict[tuple[str, str], list[Region]] = {}
    for number, shape in enumerate(shapes, 1):
        try:
            if shape["label"] is None or not (label := str(shape["label"]).strip()):
                raise ValueError("it has no label")
            kind, points = _geometry(shape)
            region = Region("ignore" if label == "__ignore__" else kind, points, {"label": label}, number)
            if label == "_background_":
                builder.ledger.not_needed(source, "marked as background", "object", line=number)
            elif shape.get("group_id") is not None and region.kind == "outline":
                groups.setdefault((label, str(shape["group_id"])), []).append(region)
            else:
                yield region
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, f"shape {number}: {explain(error)}")
    for first, *others in groups.values():
        for other in others:
            builder.ledger.assume(source, "polygons of one label and group are one object", "object", line=other.line)
        yield first._replace(points=[value for part in (first, *others) for value in part.points])


def _read_json(source: str, image: ImageRegions, builder: Builder) -> None:
    if (content := load(source, builder.problems)) is None:
        return
    if not isinstance(shapes := content["shapes"], list):
        raise ValueError("`shapes` must be a list")
    if content.get("imageWidth") and content.get("imageHeight"):
        image.size = int(content["imageWidth"]), int(content["imageHeight"])
    if not (shapes and all(is_score(shape.get("score")) for shape in shapes) and builder.holds_results(source)):
        image.regions += _json_regions(source, shapes, builder)


def _read_xml(source: str, image: ImageRegions, builder: Builder) -> None:
    root = load_xml(source, builder.problems)
    if all(size := [(root.findtext(f"imagesize/{side}") or "").strip() for side in ("ncols", "nrows")]):
        image.size = int(size[0]), int(size[1])
    for element in root.iterchildren("object"):
        own, line = texts(element), element.sourceline
        if own.get("deleted") == "1":
            builder.ledger.not_needed(source, "marked as deleted", "object", line=line)
            continue
        try:
            if (box := element.find("segm/box")) is not None:
                kind, points = "box", numbers([texts(box)[side] for side in ("xmin", "ymin", "xmax", "ymax")])
            else:
                corners = numbers([texts(point)[axis] for point in element.iterfind("polygon/pt") for axis in "xy"])
                kind, points = ("points", corners) if len(corners) == 2 else ("outline", polygon(corners))
            image.regions.append(Region(kind, points, {"label": own["name"]}, line))
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, explain(error), line)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images = []
    for split, path, file in labelled_images(tree, files, builder.problems):
        if file is None:
            builder.image(split, path, None)
            continue
        images.append(image := ImageRegions(file, path, split=split))
        try:
            (_read_xml if file.name.lower().endswith(".xml") else _read_json)(tree.path(file), image, builder)
        except RECORD_ERRORS as error:
            builder.problems.malformed(tree.path(file), explain(error))
    return read_regions(tree, images, builder, "labelme")


FORMATS = (Format("labelme", per_image=True, has_fields=True, find=find, read_labels=read),)
