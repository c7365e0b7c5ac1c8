"""Labelled images, whatever format they came in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

ANY_CLASS = -1


@dataclass(frozen=True, eq=False)
class Annotations:
    """The N labels of one image.

    Attributes:
        boxes: (N, 4) float64 x1, y1, x2, y2 in continuous pixels of the upright image.
        labels: (N,) positions in the dataset's classes, or ANY_CLASS for a region that is ignored for all.
        ignored: (N,) true for what is neither object nor background: regions, crowds and difficult objects.
        corners: (N, 4, 2) for oriented labels, which `boxes` then encloses.
        areas: (N,) in square pixels, where the format states them.
    """

    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    corners: np.ndarray | None = None
    areas: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """One labelled image.

    Attributes:
        name: unique in its split: the path below the split's image folder, with forward slashes.
        size: width and height in pixels.
        source_id: the image's id in the label file, where it has one.
    """

    path: Path
    name: str
    size: tuple[int, int]
    annotations: Annotations
    source_id: int | str | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """Samples by split: train, val or test.

    Attributes:
        format: the layout that was recognised.
        class_ids: each class's id in the label files.
        benchmark: the name of the public benchmark's protocol, if the dataset is one.
    """

    root: Path
    format: str
    classes: tuple[str, ...]
    class_ids: tuple[int, ...]
    splits: dict[str, list[Sample]]
    oriented: bool = False
    benchmark: str | None = None
