"""Claiming a command's outputs before it starts work, so that it cannot destroy a user's files or another run's.

    with claim_outputs(counts_file, OutputFolder(draw, "drawings"), inputs=[model, *images], overwrite=overwrite):
        ...  # write with `atomic`, `atomic_folder` or `write_text` from motes.utils.files

Those writers find the claim by the path that they are given, so it is not passed around.
"""

import errno
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from itertools import count, takewhile
from pathlib import Path

from motes.utils.errors import MotesError
from motes.utils.locks import HIDDEN_PREFIX, hidden_name, locked
from motes.utils.manifest import MANIFEST_NAME, Entry, Role, append_to_manifest, manifest_text, read_manifest

type AnyPath = str | os.PathLike[str]

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_claims: dict[Path, _Claim] = {}


@dataclass(frozen=True)
class OutputFolder:
    """A folder that a command fills. Files in it that Motes did not write, or that were edited since, always stay.

    Attributes:
        kind: what it holds, such as "drawings". Overwriting removes the earlier files of this kind, and of no other.
        resume: the folder may hold an earlier attempt's files. They stay, unless they are written again.
        is_data: the files are meant as input, like a converted dataset, so searches for inputs do not skip them.
    """

    path: AnyPath
    kind: str
    _: KW_ONLY
    resume: bool = False
    is_data: bool = False


@contextmanager
def claim_outputs(
    *outputs: AnyPath | OutputFolder | None, inputs: Iterable[AnyPath | None] = (), overwrite: bool = False
) -> Iterator[None]:
    """Reserve files and folders for the length of the block, or raise MotesError before any work is done.

    An output is refused if it is an input, if another run is writing it, or if it exists and `overwrite` is false.

    Args:
        outputs: a plain path is one file. None is ignored, so optional outputs need no test.
        inputs: the files and folders that the command reads. None and paths that do not exist are ignored. An image,
            or any file in an input folder, is replaced only if Motes wrote it.
    """
    chosen = [output for output in outputs if output is not None and not _is_covered(output)]
    protected = _Inputs(inputs if chosen else ())
    claims = [_Claim(output, protected) for output in chosen]
    places = [claim.path.resolve() for claim in claims]
    for claim, place in zip(claims, places, strict=True):
        if places.count(place) > 1:
            raise MotesError(f"{claim.path} is named for two outputs: each needs a path of its own")
        claim.check(overwrite)
    with ExitStack() as stack, explaining_full_disk(", ".join(str(claim.path) for claim in claims) or "the output"):
        for claim in claims:
            stack.enter_context(claim.held())
            claim.check(overwrite)  # Another run may have finished since the first check.
        yield
        for claim in claims:
            claim.remove_stale()


@contextmanager
def new_folder(first: Path) -> Iterator[Path]:
    """Create the first free one of `first`, `first`-2 and so on, which no other run can get. It goes if left empty."""
    with _existing(first.parent):
        for path in numbered(first):
            with suppress(FileExistsError):
                path.mkdir()
                break
        try:
            yield path
        finally:
            with suppress(OSError):
                path.rmdir()


def numbered(path: Path) -> Iterator[Path]:
    """`path`, then the same with -2, -3 and so on."""
    return (path.with_name(f"{path.name}-{number}") if number > 1 else path for number in count(1))


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise now, not after the work, if writing any of these files in a claimed folder would be refused."""
    for path in paths:
        if claim := _claim_of(path):
            claim.check_replaceable(path)


def adopt(paths: Iterable[Path]) -> None:
    """Record existing files in a claimed folder as Motes' own, when the caller has other proof that they are."""
    register({path: path for path in paths if path.is_file()}, check=False)


def register(files: Mapping[Path, Path], check: bool = True) -> None:
    """For writers: check and record `files`, a finished scratch file by destination, before they move into place."""
    by_claim: dict[_Claim, dict[Path, Path]] = {}
    for path, scratch in files.items():
        if claim := _claim_of(path):
            if check:
                claim.check_replaceable(path)
            by_claim.setdefault(claim, {})[path] = scratch
    for claim, own in by_claim.items():
        claim.record(own)


def scratch_place(path: Path) -> tuple[Path, str]:
    """For writers: the folder and name prefix for `path`'s scratch data, where the next run clears it after a kill."""
    claim = _claim_of(path)
    return (claim.home, hidden_name(None)) if claim and claim.folder else (path.parent, hidden_name(path.name))


@contextmanager
def explaining_full_disk(output: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise MotesError(f"cannot write {output}: {os.strerror(error.errno).lower()}") from error


def _is_covered(output: AnyPath | OutputFolder) -> bool:
    """Whether `output` is a file in a folder that an enclosing block has claimed, whose rules then hold for it."""
    claim = None if isinstance(output, OutputFolder) else _claim_of(Path(output))
    return claim is not None and claim.folder is not None and claim.thread == threading.get_ident()


def _claim_of(path: Path) -> _Claim | None:
    """The innermost claim. Links are not followed, so that a link inside a claimed folder is no way out of it."""
    path = _absolute(path)
    return next((_claims[place] for place in (path, *path.parents) if place in _claims), None) if _claims else None


def _absolute(path: AnyPath) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - unlike resolve(), this keeps links


class _Inputs:
    """Files and folders by their identity on disk, which links and letter case do not change."""

    def __init__(self, paths: Iterable[AnyPath | None]) -> None:
        self._identities = {_identity(path) for path in paths if path is not None} - {None}

    def include(self, path: Path) -> bool:
        return _identity(path) in self._identities

    def surround(self, path: Path) -> bool:
        return any(map(self.include, {*_absolute(path).parents, *path.resolve().parents}))


def _identity(path: AnyPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - several times faster than Path
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


class _Claim:
    """One output. `home` is the folder that holds its lock and its manifest."""

    def __init__(self, output: AnyPath | OutputFolder, inputs: _Inputs) -> None:
        self.folder = output if isinstance(output, OutputFolder) else None
        self.path = Path(output.path if isinstance(output, OutputFolder) else output)
        self.home = self.path if self.folder else self.path.parent
        self.thread = threading.get_ident()
        self._inputs = inputs
        self._own: dict[str, Entry] = {}
        self._written: set[str] = set()
        self._role: Role | None = None
        if self.folder:
            self._role = "data" if self.folder.is_data else "among_inputs" if inputs.include(self.path) else "result"
        elif inputs.surround(self.path) or self.path.suffix.lower() in _IMAGE_SUFFIXES:
            # Elsewhere a single file gets no record, which would only litter the user's folder.
            self._role = "among_inputs"

    def check(self, overwrite: bool) -> None:
        path = self.path
        nearest = next(folder for folder in (self.home, *self.home.absolute().parents) if folder.exists())
        if self.folder and path.exists() and not path.is_dir():
            raise MotesError(f"{path} is a file, but the {self.folder.kind} must go into a folder")
        if not self.folder and path.exists() and not path.is_file():
            raise MotesError(f"{path} is not a file, so a file cannot be written there")
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise MotesError(f"cannot write {path}: {nearest} is not a folder that can be written to")
        self._own = read_manifest(self.home) if self._role else {}
        if self.folder:
            taken = not self.folder.resume and _holds_files(path)
        else:
            self.check_replaceable(path)
            taken = path.exists()
        if taken and not overwrite:
            raise MotesError(f"{path} already exists: choose another path, or pass `overwrite=True` to replace it")

    def check_replaceable(self, path: Path) -> None:
        if not os.path.lexists(path):
            return
        if self._inputs.include(path):
            raise MotesError(f"{path} is an input of this command, so it cannot be an output: choose another path")
        if self._role and not self._owns(path):
            raise MotesError(
                f"{path} was not written by Motes, or was edited since, so it is not replaced: "
                "choose another output, or delete the file yourself"
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        place = _absolute(self.path)
        with _existing(self.home), locked(self.home, None if self.folder else self.path.name) as free:
            if not free or place in _claims:
                raise MotesError(f"another run is writing {self.path}: wait for it to end, or choose another path")
            _claims[place] = self
            try:
                yield
            finally:
                del _claims[place]

    def record(self, files: Mapping[Path, Path]) -> None:
        if self._role:
            kind = self.folder.kind if self.folder else "file"
            entries = [Entry.of(scratch, self._name(path), kind, self._role) for path, scratch in files.items()]
            append_to_manifest(self.home, entries)
            self._own |= {entry.name: entry for entry in entries}
            self._written |= {entry.name for entry in entries}

    def remove_stale(self) -> None:
        """Delete what the replaced run wrote and this one did not, which would pass for part of the new results."""
        if not self.folder:
            return
        current, home = read_manifest(self.home), self.home.resolve()
        for name, entry in list(current.items()):
            path = self.home / name
            stale = entry.kind == self.folder.kind and name not in self._written and not self.folder.resume
            if stale and not self._inputs.include(path) and path.resolve().is_relative_to(home):
                path.unlink()
                del current[name]
                with suppress(OSError):
                    os.removedirs(path.parent)  # This stops at the first folder that is not empty.
        if current:
            scratch = self.home / f"{MANIFEST_NAME}.new"
            scratch.write_text(manifest_text(current.values()), encoding="ascii")
            scratch.replace(self.home / MANIFEST_NAME)
        else:
            (self.home / MANIFEST_NAME).unlink(missing_ok=True)

    def _owns(self, path: Path) -> bool:
        entry = self._own.get(self._name(path))
        return entry is not None and entry.describes(path)

    def _name(self, path: Path) -> str:
        return _absolute(path).relative_to(_absolute(self.home)).as_posix()


def _holds_files(folder: Path) -> bool:
    """Whether there is anything below `folder` but empty folders and Motes' hidden files."""
    entries = folder.iterdir() if folder.is_dir() else ()
    visible = (path for path in entries if not path.name.startswith((HIDDEN_PREFIX, MANIFEST_NAME, ".DS_Store")))
    return any(path.is_symlink() or not path.is_dir() or _holds_files(path) for path in visible)


@contextmanager
def _existing(folder: Path) -> Iterator[None]:
    """Create `folder`. Whatever was created for it is removed afterwards if it is still empty."""
    missing = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for path in missing:
                path.rmdir()
