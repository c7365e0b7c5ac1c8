"""patches.csv: a row for each patch, in which the user writes the true counts."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from motes.datasets.parsing.table import NumberReader, as_text, find_header, from_text
from motes.datasets.parsing.text import read_text
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError
from motes.utils.files import write_text

_KEYS = ("image", "x1", "y1", "x2", "y2")

type Key = tuple[str, int, int, int, int]


class Row(NamedTuple):
    """A patch's row. `counts` has each class's, or None for a blank. `number` is its row in a spreadsheet."""

    key: Key
    counts: list[int | None]
    number: int


@dataclass
class PatchTable:
    """The table as the user left it. Their order of rows and columns, notes and delimiter survive `save`.

    Attributes:
        records: every row of the file, as text.
        header: the position of the header among them.
    """

    path: Path
    classes: Sequence[str]
    records: list[list[str]]
    header: int = 0
    delimiter: str = ","

    @classmethod
    def new(cls, path: Path, classes: Sequence[str]) -> Self:
        return cls(path, classes, [[*_KEYS, *map(_heading, classes)]])

    @classmethod
    def read(cls, path: Path, classes: Sequence[str]) -> Self:
        text = read_text(path, Problems())
        if not (header := find_header(text, set(_KEYS).issubset)):
            raise MotesError(f"{path} has no header with the columns {', '.join(_KEYS)}")
        try:
            records = list(csv.reader(io.StringIO(text, newline=""), delimiter=header.delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise MotesError(f"{path} is not valid CSV: {error}") from error
        return cls(path, classes, records, min(header.line, len(records)) - 1, header.delimiter)

    def save(self) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, lineterminator="\n").writerows(self.records)
        write_text(self.path, text.getvalue())

    def append(self, key: Key) -> int:
        """Add a blank row for a patch, and return its number."""
        self.records.append([])
        self._write(len(self.records), _KEYS, [as_text(key[0]), *map(str, key[1:])])
        return len(self.records)

    def fill(self, number: int, counts: Sequence[int] | None) -> None:
        cells = [""] * len(self.classes) if counts is None else list(map(str, counts))
        self._write(number, list(map(_heading, self.classes)), cells)

    def rows(self) -> list[Row]:
        """The rows that name a patch. Remarks, totals and repeated headers name none."""
        keys, counts = [self._column(name) for name in _KEYS], [self._column(_heading(x)) for x in self.classes]
        width, rows = len(self.records[self.header]), []
        numbers = NumberReader([], self.delimiter)
        for number, record in enumerate(self.records[self.header + 1 :], self.header + 2):
            image, *box = (_cell(record, column) for column in keys)
            if not any(box) or image.casefold() in ("total", "sum", "image"):
                continue
            try:
                if any(map(str.strip, record[width:])):
                    raise ValueError("it has more cells than the header")
                x1, y1, x2, y2 = (_whole_number(cell, numbers) for cell in box)
                values = [
                    _whole_number(cell, numbers) if (cell := _cell(record, column)) else None for column in counts
                ]
            except ValueError as error:
                raise MotesError(f"{self.path}, row {number}: {error}") from None
            rows.append(Row((from_text(image), x1, y1, x2, y2), values, number))
        return rows

    def missing_classes(self) -> list[str]:
        return [name for name in self.classes if self._column(_heading(name)) is None]

    def other_columns(self) -> list[str]:
        known = {self._column(name) for name in (*_KEYS, *map(_heading, self.classes))}
        return [cell for at, cell in enumerate(self.records[self.header]) if at not in known and cell.strip()]

    def _column(self, name: str) -> int | None:
        """Spreadsheets drop the apostrophe that keeps a heading from running as a formula, and people change case."""
        others = {_heading(each) for each in self.classes} - {name}
        found = [
            at
            for at, cell in enumerate(self.records[self.header])
            if cell not in others and cell.strip("' ").casefold() == name.strip("' ").casefold()
        ]
        if len(found) > 1:
            raise MotesError(f"{self.path} has two columns {name!r}")
        return found[0] if found else None

    def _write(self, number: int, names: Sequence[str], cells: Sequence[str]) -> None:
        record = self.records[number - 1]
        record += [""] * (len(self.records[self.header]) - len(record))
        for name, cell in zip(names, cells, strict=True):
            if (column := self._column(name)) is not None:
                record[column] = cell


def comparable(key: Key) -> Key:
    """A patch's key as `PatchTable.rows` reads it back."""
    return (key[0].strip(), *key[1:])


def _heading(name: str) -> str:
    return f"class_{name}" if name.strip().casefold() in _KEYS else as_text(name)


def _cell(record: Sequence[str], column: int | None) -> str:
    return record[column].strip() if column is not None and column < len(record) else ""


def _whole_number(cell: str, numbers: NumberReader) -> int:
    (value,) = numbers([cell])
    if not (value.is_integer() and 0 <= value < 1e9):
        raise ValueError(f"{cell[:40]!r} is not a whole number of 0 or more")
    return int(value)
