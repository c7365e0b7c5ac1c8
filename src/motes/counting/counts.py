"""Tables of counts, and the plainest of them: by image and class."""

import csv
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TextIO

import numpy as np

from motes.datasets.names import choose_classes
from motes.datasets.parsing.table import as_text
from motes.datasets.parsing.writing import open_text
from motes.io.prediction import Prediction
from motes.io.reader import Georeference
from motes.utils.errors import MotesError
from motes.utils.files import atomic, write_text
from motes.utils.outputs import adopt

if TYPE_CHECKING:
    from motes.flights.planning import TaggedPhoto


class Extent(NamedTuple):
    """Where a raster of `size` pixels lies."""

    name: str
    size: tuple[int, int]
    place: Georeference

    @classmethod
    def of_photo(cls, name: str, photo: TaggedPhoto) -> Self:
        """Roughly where a drone photo lies, by its tags alone."""
        return cls(name, (1, 1), photo.rough_place())


def check_zone_options(zones: object, field: str | None, layer: str | None) -> None:
    if zones is None and (field or layer):
        raise MotesError("`zone_field` and `zone_layer` need `zones`")


@dataclass(frozen=True)
class CountTable:
    """Where counts go, and which classes have a column.

    Attributes:
        out: None for standard output.
        classes: all that the model knows.
        chosen: the names that the user asked for, or None for all.
        live: whether each row should reach the file at once.
    """

    out: Path | None
    classes: Sequence[str]
    chosen: str | int | Collection[str | int] | None = None
    live: bool = False

    def __post_init__(self) -> None:
        if self.out and (self.out.suffix.lower() != ".csv" or self.out.is_dir()):
            raise MotesError(f"counts are written to a .csv file, which {self.out} is not")

    @property
    def labels(self) -> list[int]:
        return choose_classes(self.classes, self.chosen)

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    @contextmanager
    def writing(self, *header: str) -> Iterator[Callable[..., None]]:
        """Yields a function that writes its arguments as a row, None as an empty cell."""
        with text_output(self.out, self.live) as stream:
            writer = csv.writer(stream, lineterminator="\n")

            def write(*cells: object) -> None:
                writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
                if self.live:
                    stream.flush()

            write(*_distinct(header))
            yield write


@contextmanager
def text_output(path: Path | None, live: bool) -> Iterator[TextIO]:
    """Standard output, or a file that appears when it is complete. A `live` one appears at once, and grows."""
    if path is None:
        yield sys.stdout
    elif live:
        write_text(path, "")
        with open_text(path, "a") as stream:
            yield stream
        adopt([path])
    else:
        with atomic(path) as scratch, open_text(scratch) as stream:
            yield stream


def _distinct(header: Sequence[str]) -> list[str]:
    """A class that has the name of an earlier column, such as `image` or `total`, gets `class_` in front."""
    names: dict[str, None] = {}
    for given in header:
        name = given
        while name in names or (name != given and name in header):
            name = f"class_{name}"
        names[name] = None
    return list(names)


def counted(predictions: Iterable[Prediction], table: CountTable, framed: bool) -> Iterator[Prediction]:
    """Pass predictions through, and write a row of counts for each, zeros included. `framed` adds a frame column."""
    labels = table.labels
    with table.writing("image", *["frame"] * framed, *table.names) as write:
        for prediction in predictions:
            counts = np.bincount(prediction.detections.distinct().labels, minlength=len(table.classes))
            write(prediction.name, *[prediction.frame] * framed, *counts[labels].tolist())
            yield prediction
