"""napari's CSV of a Points or Shapes layer. The last two axes are y and x, and whole numbers are pixel centres."""

import math
import re
from itertools import groupby

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import SCORE_FIELDS, find_field, is_score
from motes.datasets.parsing.regions import ImageRegions, Region, flat, for_image, polygon, read_regions
from motes.datasets.parsing.table import Header, NumberReader, find_header, table_rows
from motes.datasets.parsing.tasks import ellipse
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, read_text
from motes.datasets.parsing.tree import File, Tree

_AXIS = re.compile(r"axis\d+")
_OWN_COLUMNS = re.compile(r"axis\d+|index|shapetype|vertexindex")


def _header(text: str) -> Header | None:
    return find_header(text, {"axis0", "axis1"}.issubset)


def find(tree: Tree) -> list[File]:
    return tree.sniff(tree.files("csv"), lambda path: _header(glance(path).decode(errors="replace")))


def _geometry(kind: str, points: list[float]) -> tuple[str, list[float]]:
    if kind == "ellipse":  # Given by the corners of the rectangle around it.
        first, second, third, _ = corners = np.reshape(points, (4, 2))
        degrees = math.degrees(math.atan2(second[1] - first[1], second[0] - first[0]))
        x, y = corners.mean(axis=0).tolist()
        return "outline", ellipse((x, y), math.dist(first, second) / 2, math.dist(second, third) / 2, degrees)
    return ("outline", polygon(points)) if kind in ("rectangle", "polygon") else (kind, points)


def _add_rows(image: ImageRegions, source: str, text: str, header: Header, builder: Builder) -> None:
    columns = header.columns
    rows = [row for row in table_rows(source, text, header, builder.problems) if row[1] != header.spellings]
    axes = [columns.index(name) for name in sorted(filter(_AXIS.fullmatch, columns))]
    others = {header.spellings[at]: at for at, name in enumerate(columns) if not _OWN_COLUMNS.fullmatch(name)}
    score = find_field(list(others), *SCORE_FIELDS)
    if score and any(is_score(cells[others[score]]) for _, cells in rows) and builder.holds_results(source):
        return
    to_numbers = NumberReader((cells[at] for _, cells in rows for at in axes), header.delimiter)
    has_shapes = {"index", "shapetype"}.issubset(columns)
    for _, group in groupby(rows, lambda row: row[1][columns.index("index")] if has_shapes else row[0]):
        (line, first), *_ = vertices = list(group)
        try:
            values = [to_numbers([cells[at] for at in axes]) for _, cells in vertices]
            kind = first[columns.index("shapetype")] if has_shapes else "points"
            geometry = _geometry(kind, flat(((own[-1], own[-2]) for own in values), 0.5))
            page = 1 + round(max(values[0][:-2], default=0))
            image.regions.append(Region(*geometry, {name: first[at] for name, at in others.items()}, line, page))
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, explain(error), line)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images = []
    for file in files:
        text = read_text(tree.path(file), builder.problems)
        if (header := _header(text)) and (image := for_image(tree, file, builder)):
            _add_rows(image, tree.path(file), text, header, builder)
            images.append(image)
    return read_regions(tree, images, builder, "napari")


FORMATS = (Format("napari", has_fields=True, find=find, read_labels=read),)
