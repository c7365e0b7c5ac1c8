"""Labelled images, whatever format they came in."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motes.utils.errors import MotesError
from motes.utils.ledger import Ledger

ANY_CLASS = -1


@dataclass(frozen=True, eq=False, slots=True)
class Annotations:
    """The N labels of one image.

    Attributes:
        boxes: (N, 4) float64 x1, y1, x2, y2 in continuous pixels of the upright image.
        labels: (N,) positions in the dataset's classes, or ANY_CLASS for a region that is ignored for all.
        ignored: (N,) true for what is neither object nor background: regions, crowds and difficult objects.
        corners: (N, 4, 2) for oriented labels, which `boxes` then encloses.
        areas: (N,) in square pixels, where the format states them.
        lines: (N,) where each label stands in its file, from 1: the line, or the record in JSON and GIS files.
    """

    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    corners: np.ndarray | None = None
    areas: np.ndarray | None = None
    lines: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Annotations:
        columns = (getattr(self, column.name) for column in fields(self))
        return Annotations(*(column if column is None else column[rows] for column in columns))  # type: ignore[arg-type]


class Source(NamedTuple):
    """One of the datasets that were merged into one.

    Attributes:
        number: Its position among them.
        weight: How often training draws from it, relative to the others.
        unlabelled: The classes that it does not label, though its images may show them.
    """

    number: int = 0
    weight: float = 1.0
    unlabelled: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """One labelled image.

    Attributes:
        name: unique in its split: the path below the split's image folder, with forward slashes.
        size: width and height in pixels.
        source_id: the image's id in the label file, where it has one.
        label_file: where the labels were read. None for an image that has none and counts as background.
        readable: false if the image is missing, has a broken header or is not the size that was labelled.
            The labels can still score saved predictions, and `size` is what the label file states,
            or else as far as the labels reach.
        area: the part of the image to use, as a shapely geometry in pixels, or None for all of it.
    """

    path: Path
    name: str
    size: tuple[int, int]
    annotations: Annotations
    source_id: int | str | None = None
    label_file: str | None = None
    readable: bool = True
    area: Any = None
    source: Source = Source()  # noqa: RUF009 (it is immutable)


class Origin(NamedTuple):
    """A class of the label files, and its name `now`, or None if it was left out."""

    name: str
    id: int
    now: str | None


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images by split: train, val or test. Get one from `motes.open_dataset`.

    Attributes:
        format: the name of the labels' format.
        class_ids: each class's id in the label files.
        benchmark: the name of the public benchmark's protocol, if the dataset is one.
        points: whether the labels are points, each stored as a square of a stated size.
        gsd: metres a pixel in the images that have no georeference, if the user stated it.
        origins: the classes of the label files, if any was renamed or left out.
        ledger: the files that were read, and everything that was left out or assumed, with the reason.
    """

    root: Path
    format: str
    classes: tuple[str, ...]
    class_ids: tuple[int, ...]
    splits: dict[str, list[Sample]]
    oriented: bool = False
    benchmark: str | None = None
    points: bool = False
    gsd: float | None = None
    origins: tuple[Origin, ...] = ()
    ledger: Ledger = field(default_factory=Ledger, repr=False)

    @property
    def samples(self) -> list[Sample]:
        """The samples of all splits."""
        return [sample for samples in self.splits.values() for sample in samples]

    @property
    def inputs(self) -> list[Path | str]:
        """The dataset's folder, images and label files, which no output may replace."""
        files = {str(file) for sample in self.samples for file in (sample.path, sample.label_file) if file}
        return [self.root, *(files | self.ledger.used)]

    @property
    def partially_labelled(self) -> bool:
        """Whether it was merged from datasets of which some do not label every class."""
        return any(sample.source.unlabelled for sample in self.samples)

    @property
    def has_images(self) -> bool:
        return any(sample.readable for samples in self.splits.values() for sample in samples)

    def split(self, name: str) -> list[Sample]:
        """The images of one split. Each sample has a `path`, a `size` and `annotations`."""
        if name not in self.splits:
            raise MotesError(f"{self.root} has no {name!r} split, only: {', '.join(self.splits)}")
        return self.splits[name]
