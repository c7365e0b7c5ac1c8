"""Results go to standard output; progress and warnings to standard error."""

import logging
import re
import sys
from collections.abc import Iterable, Mapping, Sequence

from motes.utils.errors import PARAMETER


class StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, so that a progress bar can take it over and print above itself.

    Attributes:
        flags: the running command's flags for each parameter name. A second flag turns a switch off.
    """

    flags: Mapping[str, Sequence[str]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(self.with_flags(record.getMessage())), file=sys.stderr)

    def with_flags(self, message: str) -> str:
        """A message with the Python parameters that it names spelled as the running command's flags."""
        return PARAMETER.sub(self._as_flag, message)

    def _as_flag(self, mention: re.Match[str]) -> str:
        name, value = mention.groups()
        if name not in self.flags:
            return mention[0]
        if value in (None, "True", "False"):
            return self.flags[name][-1 if value == "False" else 0]
        return f"{self.flags[name][0]} {value.strip('"\'')}"


handler = StderrHandler()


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
