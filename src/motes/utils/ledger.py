"""The record of what a run used, what it left out and why, and what it had to assume."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

logger = logging.getLogger(__name__)

type Status = Literal["left out", "assumed", "not needed"]
type AnyPath = str | os.PathLike[str]

_NAMED_IN_LOG = 3


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, or some parts of it, that a run did not simply use.

    Attributes:
        status: "left out" is data that the user may miss, and "not needed" is anything else that was not used.
            "assumed" was used, but in one of several possible ways.
        reason: the same words for every entry of a kind, since entries are grouped by it.
        part: what is counted, in the singular. "file" and "image" mean the whole file. Others are "page", "band",
            "frame", "row" and "object".
        line: where the part is in a text file, from 1, or its position in a file of records.
    """

    status: Status
    file: str
    reason: str
    part: str = "file"
    count: int = 1
    line: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Ledger:
    """Accounts for the input of one run. Threads may share it.

    Attributes:
        used: the files that were read, in whole or in part.
    """

    def __init__(self) -> None:
        self.used: set[str] = set()
        self.entries: list[Entry] = []

    def use(self, file: AnyPath) -> None:
        self.used.add(os.fspath(file))

    def leave_out(
        self, file: AnyPath, reason: str, part: str = "file", count: int = 1, line: int | None = None
    ) -> None:
        """Record images or labels that are not used. Every command warns of these."""
        self.entries.append(Entry("left out", os.fspath(file), reason, part, count, line))

    def not_needed(
        self, file: AnyPath, reason: str, part: str = "file", count: int = 1, line: int | None = None
    ) -> None:
        """Record what nobody will miss, such as a README, a copy, or what an option excludes."""
        self.entries.append(Entry("not needed", os.fspath(file), reason, part, count, line))

    def assume(self, file: AnyPath, reason: str, part: str = "file", count: int = 1, line: int | None = None) -> None:
        """Record how something that is used was understood."""
        self.entries.append(Entry("assumed", os.fspath(file), reason, part, count, line))

    def groups(self) -> dict[str, list[Entry]]:
        return group(self.entries)

    def log(self) -> None:
        """Log one line for each kind of entry."""
        for heading, entries in self.groups().items():
            places = ", ".join(entry.place for entry in entries[:_NAMED_IN_LOG])
            level = logging.WARNING if entries[0].status == "left out" else logging.INFO
            logger.log(level, "%s (%s%s)", heading, places, ", ..." * (len(entries) > _NAMED_IN_LOG))


def group(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """The entries of each kind under a heading, such as "left out 3 images: no labels". Losses come first."""
    kinds: dict[tuple[Status, str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.status != "left out"):
        kinds[entry.status, entry.part, entry.reason].append(entry)
    groups = {}
    for (status, part, reason), own in kinds.items():
        count = sum(entry.count for entry in own)
        verb = {"left out": "left out", "assumed": "assumed for", "not needed": "did not need"}[status]
        groups[f"{verb} {count} {part}{'s' * (count != 1)}: {reason}"] = own
    return groups
