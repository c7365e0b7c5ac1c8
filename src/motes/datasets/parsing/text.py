"""Reading label files: text with one object a line, and JSON."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from motes.datasets.problems import Problems

Splitter = Callable[[str], list[str]]
_GLANCE = 1 << 16


def read_bytes(file: str | os.PathLike[str], problems: Problems) -> bytes | None:
    """The content of a file, which the ledger then counts as used, or None once the error has been reported."""
    problems.ledger.use(file)
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 - a Path would cost more than the read
            return stream.readall()
    except OSError as error:
        problems.malformed(file, error.strerror)
        return None


def read_text(file: str | os.PathLike[str], problems: Problems) -> str:
    """The text of a file, or no text once the error has been reported."""
    try:
        return (read_bytes(file, problems) or b"").decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        _not_utf8(file, error, problems)
        return ""


def _not_utf8(file: str | os.PathLike[str], error: UnicodeDecodeError, problems: Problems) -> None:
    problems.malformed(file, "this is not UTF-8 text: save it as UTF-8", error.object.count(b"\n", 0, error.start) + 1)


def glance(file: str | os.PathLike[str]) -> bytes:
    """The start and the end of a file, by which to tell its format. Empty if it cannot be read.

    Zero bytes are removed, so that ASCII keywords are found in UTF-16 too.
    """
    try:
        with open(file, "rb") as stream:  # noqa: PTH123
            head = stream.read(_GLANCE)
            stream.seek(max(stream.tell(), stream.seek(0, 2) - _GLANCE))
            return (head + stream.read()).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    except OSError:
        return b""


def _punctuated_fields(line: str) -> list[str]:
    """Commas separate fields where nothing else does, and otherwise mark decimals."""
    fields = [field for word in line.replace(";", " ").split() if (field := word.strip(","))]
    return fields[0].split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]


def rows(text: str, split: Splitter | None = None) -> Iterator[tuple[int, list[str]]]:
    """The number and fields of each line that is neither blank nor a comment."""
    split = split or (_punctuated_fields if "," in text or ";" in text else str.split)
    for number, fields in enumerate(map(split, text.splitlines()), 1):
        if fields and fields[0][:1] != "#":
            yield number, fields


def first_rows(files: Iterable[str]) -> list[list[str]]:
    """The first row of each of the first few files that have one, by which to tell their format."""
    firsts = (next(rows(read_text(file, Problems(strict=False))), None) for file in files)
    return [fields for _, fields in islice(filter(None, firsts), 25)]


def parse_rows(
    file: str,
    parse: Callable[[list[str], int], None],
    problems: Problems,
    split: Splitter | None = None,
    text: str | None = None,
) -> None:
    """Call `parse(fields, line)` on each row, and report a ValueError from it with its file and line."""
    for line, fields in rows(read_text(file, problems) if text is None else text, split):
        try:
            parse(fields, line)
        except ValueError as error:
            problems.malformed(file, error, line)


def numbers(fields: Sequence[str]) -> list[float]:
    try:
        return list(map(float, fields))
    except ValueError:
        wrong = next(field for field in fields if not is_number(field))
        raise ValueError(f"{wrong[:40]!r} is not a number") from None


def is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def whole(value: float, what: str) -> int:
    if not value.is_integer() or abs(value) > 1e15:
        raise ValueError(f"the {what} must be a whole number, not {value:g}")
    return int(value)


def wrong_width(fields: Sequence[str], expected: str) -> ValueError:
    return ValueError(f"expected `{expected}`, but found {len(fields)} field{'s' * (len(fields) != 1)}")


# What a wrong value in a JSON record can raise.
RECORD_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


def explain(error: Exception) -> str:
    """One of the RECORD_ERRORS in a user's words."""
    if isinstance(error, KeyError):
        return f"it has no {error}"
    return str(error) if isinstance(error, ValueError) else "a value is of the wrong type"


def load(file: str | Path, problems: Problems) -> Any:
    """A JSON file's content, or None once the error has been reported."""
    try:
        return None if (data := read_bytes(file, problems)) is None else json.loads(data)
    except UnicodeDecodeError as error:
        _not_utf8(file, error, problems)
    except json.JSONDecodeError as error:
        problems.malformed(
            file, f"not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}", error.lineno
        )
    except RecursionError, ValueError:
        problems.malformed(file, "not valid JSON: it nests too deeply or has an endless number")
    return None


def column_name(text: str) -> str:
    """`X min (px)` and `xmin` are one column."""
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[\W_]", "", text.lower()).replace("centre", "center")
