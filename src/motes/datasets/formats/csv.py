"""CSV: a header, then a row for each box or point."""

import csv
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_file
from motes.datasets.label_options import METRES
from motes.datasets.names import split_of_file, split_of_root
from motes.datasets.parsing.builder import UNKNOWN_SIZE, UNNAMED, Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.fields import CLASS_FIELDS, SCORE_FIELDS, class_field, is_score
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.table import Header, NumberReader, as_text, find_header, from_text, table_rows
from motes.datasets.parsing.text import column_name, glance, is_number, numbers, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import ImageBoxes, format_rows, lines, optional_cells
from motes.datasets.problems import Problems

CORNERS = tuple(f"corner{corner}_{axis}" for corner in range(1, 5) for axis in "xy")
_IMAGE_COLUMNS = (
    *("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path"),
    *("img", "imgpath", "imgname", "imageid"),
)
# Each layout of a box, with the fraction of its width and height that lies before its x and y. The first to fit wins.
_LAYOUTS: dict[tuple[str, ...], float | None] = {
    tuple(name.replace("_", "") for name in CORNERS): None,
    ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"): None,
    ("x1", "y1", "x2", "y2"): None,
    ("xmin", "ymin", "xmax", "ymax"): None,
    ("minx", "miny", "maxx", "maxy"): None,
    ("left", "top", "right", "bottom"): None,
    **{
        (x, y, *size): before
        for x, y, before in (
            *(("xcenter", "ycenter", 0.5), ("centerx", "centery", 0.5), ("cx", "cy", 0.5), ("xc", "yc", 0.5)),
            *(("bboxx", "bboxy", 0.0), ("x", "y", 0.0), ("left", "top", 0.0), ("xmin", "ymin", 0.0)),
        )
        for size in (("bboxwidth", "bboxheight"), ("w", "h"), ("width", "height"))
    },
}
_POINTS = [
    tuple(pattern.format(axis) for axis in "xy")
    for pattern in (
        *("{}", "{}center", "center{}", "c{}", "{}c", "centroid{}", "centroid{}px", "point{}", "p{}", "{}px"),
        *("pixel{}", "{}pixel", "pos{}", "{}pos", "{}coord", "{}coordinate"),
    )
] + [("col", "row"), ("column", "row")]
_EXPECTED = "a header with the columns image, label, x1, y1, x2, y2"
_SAMPLED_ROWS = 1000
_PIXELS = ("", "px", "pix", "pixel", "pixels", "left", "top", "right", "bottom")
# What to multiply by, for a fraction of the image.
_FRACTIONS = {"%": 0.01, "percent": 0.01, "pct": 0.01}
_FRACTIONS |= dict.fromkeys(("fraction", "norm", "normalised", "normalized", "rel", "relative", "0-1"), 1.0)
_LARGEST_FRACTION = 1.05


def _layout(columns: set[str]) -> tuple[str, ...] | None:
    """The columns of the coordinates, if there is also one for the image."""
    layouts = (layout for layout in (*_LAYOUTS, *_POINTS) if columns.issuperset(layout))
    return None if columns.isdisjoint(_IMAGE_COLUMNS) else next(layouts, None)


class _Table:
    """A file whose header has been understood. Raises ValueError if it cannot be."""

    def __init__(self, file: str, text: str, problems: Problems) -> None:
        if not (header := find_header(text, _layout)):
            raise ValueError(f"expected {_EXPECTED}")
        self.file, self.header, self._text, self._problems = file, header, text, problems
        self.layout = _layout(set(header.columns)) or ()
        self._image = self.position(*_IMAGE_COLUMNS) or 0
        self._box = [self.position(name) or 0 for name in self.layout]
        first = islice(self.rows(Problems(strict=False)), _SAMPLED_ROWS)
        self.sample = [cell for _, _, box, _ in first for cell in box]
        self.numbers = NumberReader(self.sample, header.delimiter)

    def position(self, *names: str) -> int | None:
        """That of the first of these columns that the table has."""
        columns = self.header.columns
        name = next((name for name in names if name in columns), None)
        if name and columns.count(name) > 1:
            raise ValueError(f"there are two columns {name!r}")
        return columns.index(name) if name else None

    def rows(self, problems: Problems | None = None) -> Iterator[tuple[int, str, list[str], list[str]]]:
        """The line, image, coordinates and cells of each row. A row that only lists an image has no coordinates."""
        for line, cells in table_rows(
            self.file, self._text, self.header, self._problems if problems is None else problems
        ):
            image, box = cells[self._image], [cells[position] for position in self._box]
            if not any(box):
                if not image.startswith("#"):
                    yield line, from_text(image), [], cells
            elif cells != self.header.spellings:  # Joined files repeat their header.
                yield line, from_text(image), box, cells

    def values(self, column: str) -> Iterator[str]:
        position = self.header.spellings.index(column)
        return (cells[position] for _, _, box, cells in self.rows(Problems(strict=False)) if box)

    @property
    def other_columns(self) -> list[str]:
        return [name for at, name in enumerate(self.header.spellings) if at not in (self._image, *self._box)]

    @property
    def unit(self) -> str:
        units = {self.header.unit(column) for column in self.layout} - set(_PIXELS)
        if len(units) > 1 or not units.issubset((*_FRACTIONS, *METRES)):
            raise ValueError(f"the coordinates are in {' and '.join(sorted(units))}: give them all in pixels")
        return units.pop() if units else ""

    def corners(self, values: list[float]) -> list[float]:
        """A row's coordinates as a point, a box x1, y1, x2, y2 or an outline."""
        if (before := _LAYOUTS.get(self.layout)) is None:
            return values
        x, y, width, height = values
        return [x - before * width, y - before * height, x + (1 - before) * width, y + (1 - before) * height]


def _header_of(file: str) -> Header | None:
    return find_header(glance(file).decode(errors="replace"), _layout)


def find(tree: Tree) -> list[File]:
    files = tree.files("csv", "tsv")
    found = set(tree.sniff(files, _header_of))
    # A damaged val.csv must be reported, not passed over.
    return [file for file in files if file in found or (found and split_of_root(file.stem))]


def _holds_positions(file: str) -> bool:
    """Points with no class may well be where a camera was."""
    columns = set(header.columns if (header := _header_of(file)) else ())
    return len(_layout(columns) or ()) == 2 and columns.isdisjoint(CLASS_FIELDS)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    declare_classes(tree, files, builder)
    options = builder.options
    positions = {file for file in files if _holds_positions(tree.path(file))}
    wanted = builder.asked or options.label_field or (options.point_size and len(positions) == len(files))
    for file in files:
        source, known = tree.path(file), len(builder.problems)
        if file in positions and not wanted:
            builder.ledger.leave_out(source, "points with no class, which are read with `labels` and `point_size`")
            continue
        text = read_text(source, builder.problems)
        try:
            if len(builder.problems) == known:
                _read_table(tree, file, _Table(source, text, builder.problems), builder)
        except ValueError as error:
            builder.problems.malformed(source, error, 1)
    return builder.build("csv", only_if_rotated=True)


def _read_table(tree: Tree, file: File, table: _Table, builder: Builder) -> None:
    source, file_split = table.file, split_of_file(file.stem) or tree.split(file.folder)
    if (score := table.position(*SCORE_FIELDS)) is not None:
        scores = table.values(table.header.spellings[score])
        if any(map(is_score, scores)) and builder.holds_results(source):
            return
    field = class_field(source, table.other_columns, table.values, builder)
    class_at, split_at = table.position(column_name(field)) if field else None, table.position("split", "set")
    to_pixels = _scaler(table, builder)
    images: dict[tuple[str, str], int] = {}
    label_of = cache(lambda name: builder.label(from_text(name)))

    def add_image(name: str, stated: str) -> int:
        if stated and not split_of_file(stated):
            if "split" in table.header.columns:
                raise ValueError(f"the split {stated!r} is none of train, val and test")
            builder.ledger.assume(source, f"the set {stated!r} is not the name of a split", "image")
        split = split_of_file(stated) or file_split
        path = tree.locate(name, file, split)
        return builder.image(split or tree.split_of(path), path, source)

    for line, name, box, cells in table.rows():
        try:
            if (place := (name, "" if split_at is None else cells[split_at])) not in images:
                images[place] = add_image(*place)
            if not box:
                continue
            if not (label := UNNAMED if class_at is None else cells[class_at]):
                raise ValueError("the box has no label")
            image, values = images[place], table.numbers(box)
            if to_pixels and not (values := to_pixels(values, builder.size(image))):
                builder.ledger.leave_out(source, UNKNOWN_SIZE, "object", line=line)
                continue
            points = table.corners(values)
            if points is not values and _is_point(values, points, builder.size(image), builder.options.point_size):
                points = values[:2]
            add = builder.point if len(points) == 2 else builder.box if len(points) == 4 else builder.outline
            add(image, label_of(label), points, line)
        except ValueError as error:
            builder.problems.malformed(source, error, line)


def _scaler(table: _Table, builder: Builder) -> Callable[[list[float], tuple[int, int] | None], list[float]] | None:
    """What turns a row's coordinates into pixels of an image of a given size, if they are not in pixels already."""
    unit, gsd = table.unit, builder.options.gsd
    if unit in METRES:
        if not gsd:
            raise ValueError(f"the coordinates are in {unit}: pass `gsd` with a pixel's side in metres")
        return lambda values, _: [value * METRES[unit] / gsd for value in values]
    sample = [float(text) for cell in table.sample if is_number(text := cell.replace(",", "."))]
    if not unit and 0 < max(sample, default=0) <= _LARGEST_FRACTION and not all(map(float.is_integer, sample)):
        builder.ledger.assume(table.file, "the coordinates are fractions of the image, since none is above 1")
        unit = "fraction"
    if not unit:
        return None

    def to_pixels(values: list[float], size: tuple[int, int] | None) -> list[float]:
        if max(values) * _FRACTIONS[unit] > 2:
            raise ValueError(f"the coordinates are parts of the image, but {max(values):g} looks like pixels")
        return [value * _FRACTIONS[unit] * size[at % 2] for at, value in enumerate(values)] if size else []

    return to_pixels


def _is_point(values: list[float], box: list[float], size: tuple[int, int] | None, expected: object) -> bool:
    """Beside x and y, a width and height may be the image's. A box of that size could only be all of the image."""
    if not size or (values[2], values[3]) != size:
        return not size and bool(expected)
    return bool(expected) or any(abs(given - edge) > 1 for given, edge in zip(box, (0, 0, *size), strict=True))


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    file, problems, line = tree.path(files[0]), results.problems, 1
    try:
        table = _Table(file, read_text(file, problems), problems)
        if len(table.layout) == 2 or table.unit:
            raise ValueError(f"expected boxes in pixels, under {_EXPECTED}")
        columns = [table.position(*names) for names in (CLASS_FIELDS, SCORE_FIELDS, ["frame"], ["uncertainty"])]
        for line, name, box, cells in table.rows():  # noqa: B007 - an error names the line
            label, score, frame, uncertainty = (None if at is None else cells[at] for at in columns)
            image = results.image(f"{name}#{frame}" if frame else name)
            if box and (not score or label == ""):
                raise ValueError(f"the box has no {'label' if score else 'score'}")
            if box and score:
                points, [number] = table.corners(table.numbers(box)), numbers([score.replace(",", ".")])
                results.add(image, from_text(label or UNNAMED), number, points, uncertainty)
    except ValueError as error:
        problems.malformed(file, error, line)


def _cell(value: str) -> str:
    value = as_text(value)
    return '"{}"'.format(value.replace('"', '""')) if re.search(r'[,;"\t\r\n]', value) else value


def write(items: Iterable[ImageBoxes], stream: TextIO, classes: Sequence[str]) -> None:
    """The rows wait in a temporary file, since a video among photos adds columns to the header."""
    names, widths = [_cell(name) for name in classes], set()
    oriented = uncertain = framed = tracked = timed = merged = False
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogateescape", newline="") as waiting:
        for item in items:
            oriented |= item.corners is not None
            uncertain |= item.uncertainty is not None
            tracked |= item.tracks is not None
            framed |= item.frame is not None or tracked
            timed |= item.speeds is not None
            merged |= item.objects is not None
            corners, image = item.outlines if oriented else None, _cell(item.name)
            rows = format_rows(item.scores, item.boxes, corners, item.uncertainty, separator=",")
            frame = f",{'' if item.frame is None else item.frame}" * framed
            tracks = optional_cells(",{}", item.tracks, len(rows))
            if item.speeds is not None:
                tracks = [f"{a},{b if b >= 0 else ''}" for a, b in zip(tracks, item.speeds, strict=True)]
            if item.objects is not None:
                rows = [f"{row},{number or ''}" for row, number in zip(rows, item.objects.tolist(), strict=True)]
            cells = zip(item.labels.tolist(), rows, tracks, strict=True)
            waiting.write(lines(f"{image},{names[label]},{row}{frame}{track}" for label, row, track in cells))
            widths.add(7 + 8 * oriented + uncertain + framed + sum(x is not None for x in (item.tracks, item.objects)))
        header = ["image", "label", "score", "x1", "y1", "x2", "y2", *CORNERS * oriented]
        header += ["uncertainty"] * uncertain + ["object_id"] * merged + ["frame"] * framed
        header += ["track"] * tracked + ["speed_kmh"] * timed
        stream.write(",".join(header) + "\n")
        waiting.seek(0)
        if len(widths) > 1:
            padded = (row + [""] * (len(header) - len(row)) for row in csv.reader(waiting))
            csv.writer(stream, lineterminator="\n").writerows(padded)
        else:
            shutil.copyfileobj(waiting, stream)


FORMATS = (
    Format(
        "csv",
        ".csv",
        has_fields=True,
        find=find,
        read_labels=read,
        read_results=read_results,
        write_results=to_file(write),
    ),
)
