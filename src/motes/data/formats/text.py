"""Label files with one object a line."""

import os
from collections.abc import Callable, Iterator, Sequence

from motes.data.problems import Problems


def read_text(file: str | os.PathLike[str], problems: Problems) -> str:
    """The text of a file, or none once its fault has been reported."""
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 - a Path would cost more than the read
            return stream.readall().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        problems.malformed(
            file, "this is not UTF-8 text: save it as UTF-8", error.object.count(b"\n", 0, error.start) + 1
        )
    except OSError as error:
        problems.malformed(file, error.strerror)
    return ""


def rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and fields. Commas separate fields where nothing else does, and otherwise mark decimals."""
    punctuated = "," in text or ";" in text
    for number, line in enumerate(text.splitlines(), 1):
        if punctuated:
            fields = [field for word in line.replace(";", " ").split() if (field := word.strip(","))]
            fields = fields[0].split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]
        else:
            fields = line.split()
        if fields and fields[0][:1] != "#":
            yield number, fields


def parse_rows(file: str | os.PathLike[str], parse: Callable[[list[str], int], None], problems: Problems) -> None:
    """Call `parse(fields, line)` on each row, and report a ValueError from it with its file and line."""
    for line, fields in rows(read_text(file, problems)):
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
    if not value.is_integer():
        raise ValueError(f"the {what} must be a whole number, not {value:g}")
    return int(value)


def wrong_width(fields: Sequence[str], expected: str) -> ValueError:
    return ValueError(f"expected `{expected}`, but found {len(fields)} field{'s' * (len(fields) != 1)}")
