"""The VGG Image Annotator: the JSON and CSV exports and the project files of versions 1 and 2, and version 3's JSON."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.boxes import bounds
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.regions import ImageRegions, Region, flat, listed_image, polygon, read_regions
from motes.datasets.parsing.table import find_header, table_rows
from motes.datasets.parsing.tasks import ellipse
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import Problems

_SIGNS = re.compile(rb'(?i:shape[ _]attributes)|"(file_attributes|_via_img_metadata|vid_list)"\s*:')
# What version 3's shape ids stand for, with the names that the earlier versions give their numbers.
_SHAPES = {
    1: ("point", "cx", "cy"),
    2: ("rect", "x", "y", "width", "height"),
    3: ("circle", "cx", "cy", "r"),
    4: ("ellipse", "cx", "cy", "rx", "ry"),
    5: ("line",),
    6: ("polyline",),
    7: ("polygon",),
    8: ("extreme rectangle",),
    9: ("extreme circle",),
}

type Record = dict[str, Any]
# An image's name, the line or position of a region, and the region. With None the image is only listed.
type Entry = tuple[str, int, Record | None]


def find(tree: Tree) -> list[File]:
    return tree.sniff(tree.files("json", "csv"), lambda path: _SIGNS.search(glance(path)))


def _geometry(shape: Record) -> tuple[str, list[float]]:
    def values(*names: str) -> list[float]:
        return [float(shape[name]) for name in names]

    match kind := shape["name"]:
        case "rect":
            x, y, width, height = values("x", "y", "width", "height")
            return "box", list(bounds([x, y, x + width, y + height]))
        case "circle":
            x, y, radius = values("cx", "cy", "r")
            return "box", [x - radius, y - radius, x + radius, y + radius]
        case "ellipse":
            x, y, across, down = values("cx", "cy", "rx", "ry")
            return "outline", ellipse((x, y), across, down, math.degrees(float(shape.get("theta") or 0)))
        case "point":
            return "points", values("cx", "cy")
    points = flat(zip(shape["all_points_x"], shape["all_points_y"], strict=True))
    if kind == "extreme rectangle":
        return "box", list(bounds(points))
    if kind == "extreme circle":  # Three points on the rim. A singular matrix raises a ValueError.
        first, *others = np.reshape(points, (3, 2))
        centre = np.linalg.solve(2 * (others - first), np.square(others - first).sum(axis=1))
        x, y = first + centre
        return _geometry({"name": "circle", "cx": x, "cy": y, "r": math.hypot(*centre)})
    if kind == "polygon" or (len(points) > 6 and points[:2] == points[-2:]):
        return "outline", polygon(points)
    return str(kind), points


def _text(value: object) -> str:
    """An attribute's value. Checkboxes give a map from each option to whether it is ticked."""
    if isinstance(value, dict):
        return "+".join(sorted(option for option, ticked in value.items() if ticked))
    return "" if value is None else str(value).strip()


def _json_entries(source: str, problems: Problems) -> Iterator[Entry]:
    content = load(source, problems) or {}
    if isinstance(content, dict) and "view" in content and "metadata" in content:
        yield from _version_3_entries(source, content, problems)
        return
    records = content if isinstance(content, list) else content.get("_via_img_metadata", content).values()
    number = 0
    for record in records:
        yield record["filename"], number + 1, None
        regions = record["regions"]
        for region in regions.values() if isinstance(regions, dict) else regions:
            yield record["filename"], (number := number + 1), region


def _version_3_entries(source: str, content: Record, problems: Problems) -> Iterator[Entry]:
    names = {key: content["file"][str(view["fid_list"][0])]["fname"] for key, view in content["view"].items()}
    yield from ((name, 1, None) for name in names.values())
    for number, record in enumerate(content["metadata"].values(), 1):
        if record.get("z"):
            raise ValueError("this project labels video or sound, not images")
        if not record["xy"]:
            problems.ledger.not_needed(source, "describes the whole image", "record", line=number)
            continue
        (kind, *keys), values = _SHAPES[record["xy"][0]], record["xy"][1:]
        shape = {"name": kind, "all_points_x": values[::2], "all_points_y": values[1::2]}
        fields = {}
        for key, value in record["av"].items():
            attribute = content["attribute"][key]
            options = attribute.get("options") or {}
            fields[attribute["aname"]] = {options.get(x, x): True for x in str(value).split(",")} if options else value
        region = {"shape_attributes": shape | dict(zip(keys, values, strict=False)), "region_attributes": fields}
        yield names[str(record["vid"])], number, region


def _csv_entries(source: str, problems: Problems) -> Iterator[Entry]:
    text, columns = read_text(source, problems), ("filename", "regionshapeattributes", "regionattributes")
    if not (header := find_header(text, set(columns).issubset)):
        raise ValueError("expected the columns filename, region_shape_attributes and region_attributes")
    for line, cells in table_rows(source, text, header, problems):
        name, *texts = (cells[header.columns.index(column)] for column in columns)
        try:
            shape, fields = (json.loads(cell or "{}") for cell in texts)
            yield name, line, {"shape_attributes": shape, "region_attributes": fields} if shape else None
        except ValueError, RecursionError:
            problems.malformed(source, "the region's attributes are not valid JSON", line)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images: dict[tuple[File, str], ImageRegions] = {}
    for file in files:
        source, entries = tree.path(file), _csv_entries if file.name.lower().endswith(".csv") else _json_entries
        try:
            for name, line, region in entries(source, builder.problems):
                try:
                    if (file, name) not in images:
                        images[file, name] = listed_image(tree, file, name)
                    if region is not None:
                        fields = {key: _text(value) for key, value in (region.get("region_attributes") or {}).items()}
                        images[file, name].regions.append(Region(*_geometry(region["shape_attributes"]), fields, line))
                except RECORD_ERRORS as error:
                    builder.problems.malformed(source, explain(error), line)
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, explain(error))
    for image in images.values():
        image.labelled = bool(image.regions)
    return read_regions(tree, list(images.values()), builder, "via")


FORMATS = (Format("via", has_fields=True, find=find, read_labels=read),)
