"""ImageJ's Results table, with a bounding rectangle or a position in each row.

ImageJ measures in the image's calibrated unit, and the table does not say whether there was one.
"""

import re
from collections import defaultdict

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.regions import ImageRegions, Region, for_image, image_in_name, read_regions
from motes.datasets.parsing.table import Header, NumberReader, find_header, table_rows
from motes.datasets.parsing.text import glance, is_number, read_text
from motes.datasets.parsing.tree import File, Tree
from motes.io.images import image_size, is_image
from motes.utils.errors import ImageError

_LAYOUTS = (("bx", "by", "width", "height"), ("x", "y"), ("xm", "ym"))
_MEASUREMENTS = {"area", "mean", "bx", "xm", "counter", "slice"}
_NUMBERED_CLASSES = ("counter", "type", "group")
_SUMMARY = ("Mean", "SD", "Min", "Max")
# Three decimals of the calibrated unit.
_ROUNDING = 0.0006

type Row = tuple[int, dict[str, str]]


def _layout(columns: set[str]) -> tuple[str, ...]:
    return next((layout for layout in _LAYOUTS if columns.issuperset(layout)), ())


def _is_results(path: str) -> bool:
    header = find_header(glance(path).decode(errors="replace"), _layout)
    # Any table may have an x and a y, but ImageJ writes them as capitals.
    if not header or (_layout(set(header.columns)) == ("x", "y") and "X" not in header.spellings):
        return False
    names_images = any(re.match("image|img|file|path", column) for column in header.columns)
    return not names_images and (not header.columns[0] or not _MEASUREMENTS.isdisjoint(header.columns))


def find(tree: Tree) -> list[File]:
    return tree.sniff(tree.files("csv", "tsv", "xls"), _is_results)


def _pixels_per_unit(path: str) -> np.ndarray:
    """The calibration along x and y that ImageJ takes from a TIFF. It is 1 for any other image."""
    import tifffile

    try:
        with tifffile.TiffFile(path) as tiff:
            page, stated = tiff.pages.first, (tiff.imagej_metadata or {}).get("unit")
            by_tag = page.resolutionunit == 3 or (page.resolutionunit == 2 and page.resolution[0] != 72)
            return np.array(page.resolution if stated or by_tag else (1, 1), float)
    except OSError, ValueError:
        return np.ones(2)


def _in_pixels(values: np.ndarray, path: str, source: str, builder: Builder) -> np.ndarray:
    """(N, 2) positions or (N, 4) rectangles, whose whole pixels show whether a calibration is the right one."""
    try:
        size = image_size(path)
    except ImageError:  # The builder reports it.
        return values
    for scale in (_pixels_per_unit(path), np.ones(2)):
        scaled, is_calibrated = values * np.resize(scale, values.shape[1]), (scale != 1).any()
        is_whole = values.shape[1] == 2 or (np.abs(scaled - scaled.round()) <= _ROUNDING * scale.max() + 0.01).all()
        if is_whole and (not is_calibrated or (scaled[:, :2] <= size).all()):
            unit = "the calibrated unit of its image" if is_calibrated else "pixels"
            builder.ledger.assume(source, f"the table names no unit, so it is in {unit}")
            return scaled.round() if values.shape[1] == 4 else scaled
    raise ValueError(
        "the rectangles are not in pixels: remove the scale (Analyze > Set Scale) and measure again, or save the ROIs"
    )


def _rows_by_image(tree: Tree, source: str, text: str, header: Header, builder: Builder) -> dict[str, list[Row]]:
    """`Label` starts with the title of the image, which is "" here if the table does not name it."""
    rows = defaultdict(list)
    for line, cells in table_rows(source, text, header, builder.problems):
        # Cell Counter repeats X and Y in the calibrated unit, after those in pixels.
        row = dict(reversed(list(zip(header.columns, cells, strict=False))))
        title = row.get("label", "").partition(":")[0]
        if title in _SUMMARY or cells[0] in _SUMMARY or cells == header.spellings:
            builder.ledger.not_needed(source, "a summary or a header", "row", line=line)
        elif is_image(title) or ":" in row.get("label", "") or image_in_name(tree, title):
            rows[title].append((line, row | {"label": ""}))
        else:
            rows[""].append((line, row))
    return rows


def _add_rows(image: ImageRegions, rows: list[Row], header: Header, source: str, builder: Builder) -> None:
    layout = _layout(set(header.columns))
    to_numbers = NumberReader((row[name] for _, row in rows for name in layout), header.delimiter)
    kept, values = [], []
    for line, row in rows:
        try:
            if not np.isfinite(own := to_numbers([row[name] for name in layout])).all():
                raise ValueError("the row has no position")
            values.append(own)
            kept.append((line, row))
        except ValueError as error:
            builder.problems.malformed(source, error, line)
    table = np.reshape(values, (-1, len(layout)))
    from_counter = {"type", "value"}.issubset(header.columns)
    table = table if from_counter else _in_pixels(table, image.path, source, builder)
    for (line, row), (x, y, *size) in zip(kept, table.tolist(), strict=True):
        fields = {name: cell for name, cell in row.items() if builder.options.label_field or not _is_measured(cell)}
        fields |= {x: f"{x.title()} {row[x]}" for x in _NUMBERED_CLASSES if row.get(x, "").isdecimal()}
        page = int(row["slice"]) if row.get("slice", "").isdecimal() else 1
        if any(size):
            image.regions.append(Region("box", [x, y, x + size[0], y + size[1]], fields, line, page))
        else:  # A clicked point is the index of a pixel, but a centroid is measured from the pixels' edges.
            shift = 0.5 * bool(from_counter or size or not row.get("area", "1").strip("0.,"))
            image.regions.append(Region("points", [x + shift, y + shift], fields, line, page))


def _is_measured(cell: str) -> bool:
    return is_number(cell.replace(",", "."))


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images = []
    for file in files:
        source = tree.path(file)
        if not (header := find_header(text := read_text(source, builder.problems), _layout)):
            continue
        for title, rows in (_rows_by_image(tree, source, text, header, builder) or {"": []}).items():
            if image := for_image(tree, file, builder, title):
                try:
                    _add_rows(image, rows, header, source, builder)
                    images.append(image)
                except ValueError as error:
                    builder.problems.malformed(source, error)
    return read_regions(tree, images, builder, "imagej-results", (*_NUMBERED_CLASSES, "class", "label"))


FORMATS = (Format("imagej-results", has_fields=True, last_resort=True, find=find, read_labels=read),)
