"""Results go to standard output; progress and warnings to standard error."""

import logging
import sys
from collections.abc import Iterable, Sequence


class StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, so that a progress bar can take it over and print above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def printable(text: str) -> str:
    """One line with no control characters, so that a file or class name cannot steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, the first to the left. Floats get one decimal, and None a dash."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=True)]).rstrip())


def _cell(value: object) -> str:
    return "-" if value is None else f"{value:.1f}" if isinstance(value, float) else printable(str(value))
