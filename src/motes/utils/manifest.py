"""The record of what Motes wrote into a folder, kept there in a hidden file.

A file counts as Motes' own only while its content is what was recorded. Once a user edits it, it is theirs.
"""

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

MANIFEST_NAME = ".motes_outputs"

type Role = Literal["data", "result", "among_inputs"]
"""How a search for inputs treats a file. `data`, such as a converted dataset, is read like any other file. A `result`
is read only if the user names its folder. A result that was written `among_inputs` is read only if it is named itself.
"""


class Entry(NamedTuple):
    """One written file. `name` is its path below the folder, and `kind` names the set of outputs that it is part of."""

    name: str
    kind: str
    role: Role
    size: int
    modified_ns: int
    crc: int

    @classmethod
    def of(cls, file: Path, name: str, kind: str, role: Role) -> Entry:
        status = file.stat()
        return cls(name, kind, role, status.st_size, status.st_mtime_ns, _crc(file))

    def describes(self, file: Path) -> bool:
        """Whether `file` still has the recorded content. Copying changes the time, so the checksum decides."""
        try:
            status = file.lstat()
            return status.st_size == self.size and (status.st_mtime_ns == self.modified_ns or _crc(file) == self.crc)
        except OSError:
            return False


def own_outputs(folder: str | os.PathLike[str], named: bool = False) -> set[str]:
    """The results in `folder` that a search for inputs should leave out, as relative paths with forward slashes.

    Call this for each folder that holds a file called MANIFEST_NAME.

    Args:
        named: whether the user named this very folder, and so asks for the results that it was made for.
    """
    roles = ("among_inputs",) if named else ("among_inputs", "result")
    return {name for name, entry in read_manifest(Path(folder)).items() if entry.role in roles}


def read_manifest(folder: Path) -> dict[str, Entry]:
    """The recorded files that are still in `folder`, unchanged, by name."""
    try:
        lines = (folder / MANIFEST_NAME).read_bytes().splitlines()
    except FileNotFoundError, NotADirectoryError:
        return {}
    entries = {}
    for line in lines:
        with suppress(ValueError, TypeError):  # A kill or a full disk can cut a line short.
            entry = Entry(*json.loads(line))
            name = Path(entry.name)
            if not name.anchor and ".." not in name.parts and entry.describes(folder / name):
                entries[entry.name] = entry
    return entries


def append_to_manifest(folder: Path, entries: Iterable[Entry]) -> None:
    """Call this before the files move into place, so that a kill in between leaves none of them unrecorded."""
    with (folder / MANIFEST_NAME).open("a", encoding="ascii") as file:
        file.write(manifest_text(entries))


def manifest_text(entries: Iterable[Entry]) -> str:
    return "".join(f"\n{json.dumps(entry)}" for entry in entries)


def _crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            crc = zlib.crc32(chunk, crc)
    return crc
