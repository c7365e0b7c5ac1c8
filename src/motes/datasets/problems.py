"""What is wrong with a dataset, and where."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from motes.utils.errors import ImageError, MotesError

logger = logging.getLogger(__name__)

MALFORMED = "malformed label"
MISSING = "missing image"
ORPHAN = "orphan label"
LEAK = "image in two splits"
_NAMED_IN_LOG = 20


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault. `line` counts from 1, and is None where the fault has no line."""

    kind: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = f", line {self.line}" if self.line else ""
        return f"{self.file}{where}: {self.message}"


class Problems(list[Problem]):
    """Gathers faults. A strict list raises at the first malformed label, where a lenient one goes on."""

    def __init__(self, strict: bool = True) -> None:
        self.strict = strict

    def note(self, kind: str, file: str | os.PathLike[str], message: str, line: int | None = None) -> None:
        self.append(Problem(kind, os.fspath(file), line, message))

    def malformed(self, file: str | os.PathLike[str], message: object, line: int | None = None) -> None:
        self.note(MALFORMED, file, str(message), line)
        if self.strict:
            raise MotesError(str(self[-1])) from None

    def image(self, file: str, error: ImageError) -> None:
        if os.path.exists(file):  # noqa: PTH110 - Path.exists raises on a name that is too long
            self.note("unreadable image", file, str(error).removeprefix(f"{file}: ").removeprefix(f"{Path(file)}: "))
        else:
            self.note(MISSING, file, "the image is missing")

    def by_kind(self) -> dict[str, list[Problem]]:
        kinds = defaultdict(list)
        for problem in self:
            kinds[problem.kind].append(problem)
        return kinds

    def log(self) -> None:
        for kind, found in self.by_kind().items():
            for problem in found[:_NAMED_IN_LOG]:
                logger.warning("%s", problem)
            if len(found) > _NAMED_IN_LOG:
                logger.warning("%s: %d more, which `motes check --json` lists", kind, len(found) - _NAMED_IN_LOG)
