"""CSV: a header, then a row a box or point."""

import csv
import io
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_file
from motes.datasets.names import TRAINVAL, split_of_file, split_of_root
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.pairing import ImageClaims
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import column_name, numbers, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import Page, format_rows, lines, optional_cells
from motes.datasets.problems import Problems
from motes.utils.errors import unknown

logger = logging.getLogger(__name__)

CORNERS = tuple(f"corner{corner}_{axis}" for corner in range(1, 5) for axis in "xy")
LABEL_COLUMNS = ("label", "class", "classname", "labelname", "category", "categoryname", "species", "name", "classid")
_IMAGE_COLUMNS = (
    *("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path"),
    *("img", "imgpath", "imgname", "imageid"),
)
# Each layout of a box, with the share of its width and height that lies before its x and y. The first to fit is taken.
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
_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_HEADER_WITHIN_LINES = 20
_EXPECTED = "a header with the columns image, label, x1, y1, x2, y2"

# Points with no class may well be the positions of a camera.
Kind = Literal["boxes", "scores", "points", "positions"]


class _Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]
    box: tuple[str, ...]
    spellings: list[str]

    @property
    def kind(self) -> Kind:
        if len(self.box) > 2:
            return "scores" if "score" in self.columns else "boxes"
        return "points" if set(self.columns) & set(LABEL_COLUMNS) else "positions"


class Row(NamedTuple):
    """`points` is empty in a row that only lists an image. `stated` is x, y, width, height, if a box is given so."""

    image: str
    label: str
    points: list[float]
    cells: dict[str, str]
    line: int
    stated: list[float]


def as_text(value: str) -> str:
    """A cell that a spreadsheet shows as it is, and never runs as a formula."""
    return f"'{value}" if value.lstrip("' ").startswith(_FORMULA) else value


def _from_text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell.lstrip("' ").startswith(_FORMULA) else cell


def _header(text: str) -> _Header | None:
    for line, content in enumerate(text[:100_000].splitlines()[:_HEADER_WITHIN_LINES], 1):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([content.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            columns = [column_name(cell) for cell in cells]
            box = next((layout for layout in (*_LAYOUTS, *_POINTS) if set(layout) <= set(columns)), None)
            if box and set(columns) & set(_IMAGE_COLUMNS):
                return _Header(line, delimiter, columns, box, [cell.strip() for cell in cells])
    return None


def find(tree: Tree) -> list[File]:
    headers = {file: _header(read_text(tree.path(file), Problems(strict=False))) for file in tree.files("csv", "tsv")}
    kinds = {file: header.kind for file, header in headers.items() if header}
    best = min(kinds.values(), key=["boxes", "points", "positions", "scores"].index, default=None)
    # A damaged val.csv must be reported, not passed over.
    return [file for file in headers if best and (kinds.get(file) == best or split_of_root(file.stem))]


def _parse(file: str, add: Callable[[Row], None], problems: Problems, field: str | None = None) -> None:
    text = read_text(file, problems)
    if not (header := _header(text)):
        problems.malformed(file, f"expected {_EXPECTED}", 1)
        return
    image_column = next(name for name in _IMAGE_COLUMNS if name in header.columns)
    label_column = column_name(field) if field else next((x for x in LABEL_COLUMNS if x in header.columns), "")
    if field and not (label_column and label_column in header.columns):
        raise unknown(f"column of {Path(file).name}", field, filter(None, header.spellings))
    if repeated := [
        name for name in (image_column, label_column, *header.box) if name and header.columns.count(name) > 1
    ]:
        problems.malformed(file, f"there are two columns {repeated[0]!r}", header.line)
        return
    stream = io.StringIO(text, newline="")
    for _ in range(header.line):
        stream.readline()
    reader = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for values in reader:
            line, values = header.line + reader.line_num, [value.strip() for value in values]
            try:
                if any(values[len(header.columns) :]):
                    raise ValueError(f"the row has {len(values)} cells, but the header has {len(header.columns)}")
                cells = dict(zip(header.columns, values, strict=False))
                image, box = cells.get(image_column, ""), [cells.get(name, "") for name in header.box]
                remark = image.startswith("#") or values == ["```"]
                if not any(values) or (remark and not any(box)) or tuple(map(str.lower, box)) == header.box:
                    continue
                label = cells.get(label_column, "") if label_column else "object"
                if any(box) and not label:
                    raise ValueError("the box has no label")
                points, stated = _points(box, header) if any(box) else ([], [])
                add(Row(_from_text(image), _from_text(label), points, cells, line, stated))
            except ValueError as error:
                problems.malformed(file, error, line)
    except csv.Error as error:
        problems.malformed(file, f"not valid CSV: {error}", header.line + reader.line_num)


def _number_cells(cells: list[str], header: _Header) -> list[str]:
    """Where commas part cells, 1,234 may be a thousand. Elsewhere a comma marks decimals."""
    if header.delimiter == "," and (doubtful := [cell for cell in cells if re.fullmatch(r"-?\d{1,3},\d{3}", cell)]):
        raise ValueError(f"{doubtful[0]!r} could be two different numbers: write it with a point or no comma")
    return [cell.replace(",", ".") for cell in cells]


def _points(cells: list[str], header: _Header) -> tuple[list[float], list[float]]:
    points = numbers(_number_cells(cells, header) if "," in "".join(cells) else cells)
    if (before := _LAYOUTS.get(header.box)) is None:
        return points, []
    x, y, width, height = points
    return [x - before * width, y - before * height, x + (1 - before) * width, y + (1 - before) * height], points


def _is_point_with_image_size(row: Row, size: tuple[int, int] | None, expected: bool) -> bool:
    """Beside x and y, a width and height may be the image's. A box of that size could only be all of the image."""
    if not row.stated or not size:
        return bool(row.stated) and expected
    whole = all(abs(given - edge) <= 1 for given, edge in zip(row.points, (0, 0, *size), strict=True))
    return tuple(row.stated[2:]) == size and (expected or not whole)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    splits = {file: split_of_file(file.stem) or tree.split(file.folder) for file in files}
    claims = ImageClaims()
    declare_classes(tree, builder)
    for file in sorted(files, key=lambda file: splits[file] in (None, TRAINVAL)):
        _read_file(tree, file, splits[file], claims, builder)
    if unlisted := sum(tree.path(image) not in claims for image in tree.images):
        logger.info("left out %d images that have no row: a row with no box marks one as background", unlisted)
    return builder.build("csv", only_if_turned=True)


def _read_file(tree: Tree, file: File, own_split: str | None, claims: ImageClaims, builder: Builder) -> None:
    source = tree.path(file)
    images: dict[tuple[str, str], int | None] = {}
    own: dict[tuple[str, str | None], int] = {}
    reach = 0.0

    def add(row: Row) -> None:
        nonlocal reach
        stated = row.cells.get("split") or row.cells.get("set") or ""
        if (row.image, stated) not in images:
            split = split_of_file(stated) or own_split
            path = tree.locate(row.image, file.folder, split)
            if (path, split) not in own and claims.take(path, split):
                own[path, split] = builder.image(split or tree.split_of(path), path, source)
            images[row.image, stated] = own.get((path, split))
        if row.points and (image := images[row.image, stated]) is not None:
            is_point = _is_point_with_image_size(row, builder.size(image), bool(builder.options.point_size))
            points = row.stated[:2] if is_point else row.points
            add_shape = builder.point if len(points) == 2 else builder.box if len(points) == 4 else builder.outline
            add_shape(image, builder.label(row.label), points, row.line)
            reach = max(reach, *points)

    _parse(source, add, builder.problems, builder.options.label_field)
    if 0 < reach <= 1:
        builder.problems.malformed(source, "the coordinates look like fractions of the image: give them in pixels")
    claims.log_skipped(source, sum(image is None for image in images.values()), len(images))


def read_results(tree: Tree, files: list[File], findings: ResultBuilder) -> None:
    def add(row: Row) -> None:
        image = findings.image(f"{row.image}#{row.cells['frame']}" if row.cells.get("frame") else row.image)
        if len(row.points) == 2:
            raise ValueError(f"expected boxes, under {_EXPECTED}")
        if row.points:
            score = row.cells.get("score") or row.cells.get("confidence") or row.cells.get("conf")
            if not score:
                raise ValueError("the box has no score")
            findings.add(
                image, row.label, numbers([score.replace(",", ".")])[0], row.points, row.cells.get("uncertainty")
            )

    _parse(tree.path(files[0]), add, findings.problems)


def _cell(value: str) -> str:
    value = as_text(value)
    return '"{}"'.format(value.replace('"', '""')) if re.search(r'[,;"\t\r\n]', value) else value


def write(pages: Iterable[Page], stream: TextIO, classes: Sequence[str]) -> None:
    """The rows wait in a temporary file, since a video among photos adds columns to the header."""
    names, widths = [_cell(name) for name in classes], set()
    oriented = uncertain = framed = tracked = timed = merged = False
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="surrogateescape", newline="") as spool:
        for page in pages:
            oriented |= page.corners is not None
            uncertain |= page.uncertainty is not None
            tracked |= page.tracks is not None
            framed |= page.frame is not None or tracked
            timed |= page.speeds is not None
            merged |= page.objects is not None
            corners, image = page.outlines if oriented else None, _cell(page.name)
            rows = format_rows(page.scores, page.boxes, corners, page.uncertainty, separator=",")
            frame = f",{'' if page.frame is None else page.frame}" * framed
            tracks = optional_cells(",{}", page.tracks, len(rows))
            if page.speeds is not None:
                tracks = [f"{a},{b if b >= 0 else ''}" for a, b in zip(tracks, page.speeds, strict=True)]
            if page.objects is not None:
                tracks = [f",{number or ''}" for number in page.objects.tolist()]
            cells = zip(page.labels.tolist(), rows, tracks, strict=True)
            spool.write(lines(f"{image},{names[label]},{row}{frame}{track}" for label, row, track in cells))
            widths.add(7 + 8 * oriented + uncertain + framed + sum(x is not None for x in (page.tracks, page.objects)))
        header = ["image", "label", "score", "x1", "y1", "x2", "y2", *CORNERS * oriented]
        header += ["uncertainty"] * uncertain + ["frame"] * framed + ["track"] * tracked
        header += ["speed_kmh"] * timed + ["object_id"] * merged
        stream.write(",".join(header) + "\n")
        spool.seek(0)
        if len(widths) > 1:
            padded = (row + [""] * (len(header) - len(row)) for row in csv.reader(spool))
            csv.writer(stream, lineterminator="\n").writerows(padded)
        else:
            shutil.copyfileobj(spool, stream)


FORMATS = (Format("csv", ".csv", find=find, read_labels=read, read_results=read_results, write_results=to_file(write)),)
