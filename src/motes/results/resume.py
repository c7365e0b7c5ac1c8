"""Finished results of a long prediction run, kept beside its output so that a killed run can resume."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path

from safetensors.numpy import load, save

from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.io.reader import Georeference
from motes.io.sources import Source
from motes.utils.errors import MotesError

_COMMIT_EVERY_SECONDS = 1.0


def stamp(path: Path) -> str:
    """A key that changes when the file does."""
    status = path.stat()
    return json.dumps([str(path.absolute()), status.st_size, status.st_mtime_ns])


class Journal:
    """A SQLite file of results. One is reused only if the `settings` are the same and its image has not changed.

    Attributes:
        resumed: whether an earlier run had the same settings.
    """

    def __init__(self, output: Path, settings: str) -> None:
        self._output, output = output, output.resolve()
        self._path = output.with_name(f".{output.name}.motes-resume")
        self._settings = settings
        self._database: sqlite3.Connection | None = None
        self.resumed = False
        if self._path.exists():
            self.resumed = (
                self._open().execute("SELECT 1 FROM runs WHERE settings = ?", [settings]).fetchone() is not None
            )

    def begin(self) -> None:
        if not self.resumed:
            with self._explaining(), self._open() as database:
                database.execute("DELETE FROM results")
                database.execute("DELETE FROM runs")
                database.execute("INSERT INTO runs VALUES (?)", [self._settings])

    def holds(self, source: Source) -> bool:
        return self.resumed and self._row(source, "1") is not None

    def recall(self, source: Source, classes: tuple[str, ...]) -> Prediction:
        row = self._row(source, "facts, boxes")
        if row is None:
            raise MotesError(f"{source.path} changed during the run")
        (size, place), columns = json.loads(row[0]), load(row[1])
        georeference = Georeference(tuple(place[0]), *place[1:]) if place else None
        return Prediction(source.name, tuple(size), Detections(classes=classes, **columns), source.path, georeference)

    def note(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        """Pass results through, and keep those of still images once they have been taken."""
        database, committed = self._open(), time.monotonic()
        with self._explaining():
            for prediction in predictions:
                yield prediction
                if prediction.path and prediction.frame is None:
                    facts = json.dumps([prediction.size, prediction.georeference and astuple(prediction.georeference)])
                    row = stamp(prediction.path), facts, save(prediction.detections.columns())
                    database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", row)
                if time.monotonic() - committed >= _COMMIT_EVERY_SECONDS:
                    database.commit()
                    committed = time.monotonic()

    def close(self) -> None:
        """Leave the file only if it holds something to resume from."""
        if self._database:
            empty = False
            with suppress(sqlite3.OperationalError):  # A full disk costs only the results since the last commit.
                self._database.commit()
                empty = self._database.execute("SELECT 1 FROM results LIMIT 1").fetchone() is None
            self._database.close()
            self._database = None
            if empty:
                self._path.unlink()

    def discard(self) -> None:
        self.close()
        self._path.unlink(missing_ok=True)

    def _row(self, source: Source, columns: str) -> tuple | None:
        if source.path is None or not source.path.exists():
            return None
        return self._open().execute(f"SELECT {columns} FROM results WHERE file = ?", [stamp(source.path)]).fetchone()

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._explaining():
                self._database = sqlite3.connect(self._path, timeout=0.5)
                self._database.executescript(
                    "PRAGMA locking_mode = EXCLUSIVE;"
                    "CREATE TABLE IF NOT EXISTS runs (settings TEXT);"
                    "CREATE TABLE IF NOT EXISTS results (file TEXT PRIMARY KEY, facts TEXT, boxes BLOB);"
                )
        return self._database

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            match error.sqlite_errorcode & 0xFF:  # The high bits only refine the code.
                case sqlite3.SQLITE_BUSY:
                    raise MotesError(f"another run is writing {self._output}: wait for it to end") from error
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise MotesError(f"cannot write {self._output}: {error}; free some disk space") from error
            raise MotesError(f"cannot resume from {self._path} ({error}): delete it to start again") from error
