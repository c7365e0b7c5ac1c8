"""The rows and numbers of a table, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from motes.datasets.parsing.text import column_name, numbers
from motes.datasets.problems import Problems

_HEADER_WITHIN_LINES = 20
_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})|\s*px$")


class Header(NamedTuple):
    """`columns` are the `spellings` as `column_name` gives them. `line` counts from 1."""

    line: int
    delimiter: str
    columns: list[str]
    spellings: list[str]

    def unit(self, column: str) -> str:
        """What stands in brackets in a column's name, such as "px" or "%"."""
        found = re.search(r"[(\[]([^()\[\]]*)[)\]]|(%)", self.spellings[self.columns.index(column)])
        return (found[1] or found[2] or "").strip().casefold().removeprefix("in ") if found else ""


def find_header(text: str, accept: Callable[[set[str]], object]) -> Header | None:
    """The first line whose columns pass a test, with any usual delimiter. A title may stand above it."""
    for line, content in enumerate(text[:100_000].splitlines()[:_HEADER_WITHIN_LINES], 1):
        for delimiter in ",;\t| ":
            cells = next(csv.reader([content.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            if accept(set(columns := [column_name(cell) for cell in cells])):
                return Header(line, delimiter, columns, [cell.strip() for cell in cells])
    return None


def table_rows(file: str, text: str, header: Header, problems: Problems) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row below the header. Short rows are padded."""
    stream, width = io.StringIO(text, newline=""), len(header.columns)
    for _ in range(header.line):
        stream.readline()
    reader, end = csv.reader(stream, delimiter=header.delimiter, skipinitialspace=True), header.line
    try:
        for cells in reader:
            line, end, cells = end + 1, header.line + reader.line_num, [cell.strip() for cell in cells]
            # A note may span lines, but those do not look like rows.
            inner = (row for cell in cells for row in cell.splitlines()[1:]) if end > line else ()
            if any(row.count(header.delimiter) >= max(2, width - 2) for row in inner):
                problems.malformed(file, "a quote is left open, and swallows the rows after it", line)
            elif any(cells[width:]):
                problems.malformed(file, f"the row has {len(cells)} cells, but the header has {width}", line)
            elif any(cells) and cells != ["```"]:
                yield line, cells + [""] * (width - len(cells))
    except csv.Error as error:
        problems.malformed(file, f"not valid CSV: {error}", end + 1)


def _grouped(cell: str, mark: str) -> bool:
    """Whether `mark` could be a thousands separator in this number."""
    return bool(re.fullmatch(rf"-?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d\{mark}]\d*)?", cell))


class NumberReader:
    """Reads 1,234.5 and 1.234,5 alike, and refuses 1,234 unless the table's other numbers show what it means.

    Args:
        sample: numbers of the table.
    """

    def __init__(self, sample: Iterable[str], delimiter: str) -> None:
        cells = [cell for cell in sample if cell]
        marks = {mark for cell in cells for mark in ".," if mark in cell and not _grouped(cell, mark)}
        # With a fixed three decimals, no number lacks them.
        marks |= {mark for mark in ".," if cells and all(cell[-4:-3] == mark for cell in cells)}
        self._thousands = {"." if mark == "," else "," for mark in marks} - marks
        # A point is a decimal mark except where spreadsheets part cells by semicolons, as they do in Europe.
        self._in_doubt = "" if marks else ".," if delimiter == ";" else ","
        self._is_plain = "." not in (*self._thousands, *self._in_doubt)

    def __call__(self, cells: list[str]) -> list[float]:
        if self._is_plain:
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        return numbers([self._plain(_SPACING.sub("", cell)) for cell in cells])

    def _plain(self, cell: str) -> str:
        for mark in (mark for mark in ".," if mark in cell and _grouped(cell, mark)):
            if mark in self._thousands or ("." in cell and "," in cell):
                return cell.replace(mark, "").replace(",", ".")
            if mark in self._in_doubt:
                raise ValueError(f"{cell!r} could be two different numbers: write it without a thousands separator")
        return cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")


def as_text(value: str) -> str:
    """A cell that a spreadsheet shows as it is, and never runs as a formula."""
    return f"'{value}" if value.lstrip("' ").startswith(_FORMULA) else value


def from_text(cell: str) -> str:
    """The reverse of `as_text`."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("' ").startswith(_FORMULA) else cell
