"""DotDotGoose: its .pnt project and its CSV of points. It shows a photo as stored, whatever its EXIF tag says."""

from collections.abc import Iterator

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.fields import CLASS_FIELDS
from motes.datasets.parsing.regions import ImageRegions, Region, listed_image, read_regions
from motes.datasets.parsing.table import Header, NumberReader, find_header, table_rows
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load, read_text
from motes.datasets.parsing.tree import File, Tree

# An image's name, and a point on it if it is not only listed.
type Entry = tuple[str, Region | None]


def _header(text: str) -> Header | None:
    return find_header(text, {"surveyid", "image", "x", "y"}.issubset)


def _is_export(path: str) -> bool:
    """The table of points, or that of counts. A field team's own table may have a survey id too."""
    if not (header := _header(glance(path).decode(errors="replace"))) or "survey id" not in map(
        str.lower, header.spellings
    ):
        return False
    counts = header.columns[2 : header.columns.index("x")]
    return "class" in header.columns or (bool(counts) and set(header.columns).isdisjoint(CLASS_FIELDS))


def find(tree: Tree) -> list[File]:
    return tree.files("pnt") + tree.sniff(tree.files("csv"), _is_export)


def _project_entries(source: str, builder: Builder) -> Iterator[Entry]:
    number = 0
    for name, classes in (load(source, builder.problems) or {"points": {}})["points"].items():
        yield name, None
        for label, points in classes.items():
            for point in points:
                position, number = [float(point["x"]), float(point["y"])], number + 1
                yield name, Region("points", position, {"class": label.strip()}, number)


def _csv_entries(source: str, builder: Builder) -> Iterator[Entry]:
    if not (header := _header(text := read_text(source, builder.problems))):
        return
    if "class" not in header.columns:  # Its x and y are where each photo was taken.
        builder.ledger.leave_out(source, "DotDotGoose's counts, which place no object: export the points too")
        return
    rows = (row for row in table_rows(source, text, header, builder.problems) if row[1] != header.spellings)
    records = [(line, dict(zip(header.columns, cells, strict=False))) for line, cells in rows]
    to_numbers = NumberReader((row[axis] for _, row in records for axis in "xy"), header.delimiter)
    for line, row in records:
        try:
            fields = {name: cell for name, cell in row.items() if name == "class" or builder.options.label_field}
            yield row["image"], Region("points", to_numbers([row["x"], row["y"]]), fields, line)
        except ValueError as error:
            builder.problems.malformed(source, error, line)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images: dict[tuple[File, str], ImageRegions] = {}
    for file in files:
        entries = _project_entries if file.name.lower().endswith(".pnt") else _csv_entries
        try:
            for name, region in entries(tree.path(file), builder):
                if (file, name) not in images:
                    images[file, name] = listed_image(tree, file, name)
                images[file, name].regions += [region] if region else []
        except RECORD_ERRORS as error:
            builder.problems.malformed(tree.path(file), explain(error))
    for image in images.values():
        image.stored_pixels, image.labelled = True, bool(image.regions)
    return read_regions(tree, list(images.values()), builder, "dotdotgoose")


FORMATS = (Format("dotdotgoose", has_fields=True, find=find, read_labels=read),)
