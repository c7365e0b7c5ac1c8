"""What is wrong with a dataset, and where."""

import logging
import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from motes.utils.errors import ImageError, MotesError
from motes.utils.ledger import Ledger

logger = logging.getLogger(__name__)

MALFORMED = "malformed label"
MISSING = "missing image"
ORPHAN = "orphan label"
LEAK = "image in two splits"
UNREADABLE = "unreadable image"
WRONG_SIZE = "wrong image size"
_NAMED_IN_LOG = 20


@dataclass(frozen=True, slots=True)
class Problem:
    """One problem. `line` counts from 1, and is None if the problem is not on one line."""

    kind: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = f", line {self.line}" if self.line else ""
        return f"{self.file}{where}: {self.message}"


class Problems(list[Problem]):
    """The problems of one dataset. A strict list raises at the first malformed label, and a lenient one goes on.

    Attributes:
        ledger: what became of each file, row and shape.
    """

    def __init__(self, strict: bool = True) -> None:
        self.strict = strict
        self.ledger = Ledger()

    def note(self, kind: str, file: str | os.PathLike[str], message: str, line: int | None = None) -> None:
        self.append(Problem(kind, os.fspath(file), line, message))

    def malformed(self, file: str | os.PathLike[str], message: object, line: int | None = None) -> None:
        self.note(MALFORMED, file, str(message), line)
        if self.strict:
            raise MotesError(str(self[-1])) from None

    def image(self, file: str, error: ImageError) -> None:
        if os.path.exists(file):  # noqa: PTH110 - Path.exists raises on a name that is too long
            self.note(UNREADABLE, file, str(error).removeprefix(f"{file}: ").removeprefix(f"{Path(file)}: "))
        else:
            self.note(MISSING, file, "the image is missing")

    def by_kind(self) -> dict[str, list[Problem]]:
        kinds = defaultdict(list)
        for problem in self:
            kinds[problem.kind].append(problem)
        return kinds

    def record_losses(self) -> None:
        """Add to the ledger the problems through which something was left out."""
        for problem in self:
            if problem.kind in (MALFORMED, ORPHAN):
                whole = problem.file not in self.ledger.used
                self.ledger.leave_out(problem.file, problem.kind, "file" if whole else "record", line=problem.line)
            elif problem.kind in (MISSING, UNREADABLE, WRONG_SIZE):
                self.ledger.leave_out(problem.file, problem.kind, "image", line=problem.line)

    def log(self) -> None:
        for kind, found in self.by_kind().items():
            for problem in found[:_NAMED_IN_LOG]:
                logger.warning("%s", problem)
            if len(found) > _NAMED_IN_LOG:
                logger.warning("%s: %d more, which `motes check --json` lists", kind, len(found) - _NAMED_IN_LOG)
