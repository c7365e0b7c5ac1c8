"""What the writers share."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self, TextIO

import numpy as np

from motes.datasets.dataset import Sample
from motes.datasets.names import loose, path_parts, stem_of
from motes.datasets.parsing.boxes import box_corners
from motes.datasets.parsing.classes import CLASSES_FILE
from motes.io.prediction import Prediction

NUMBER = "%.12g"
_XML_ESCAPES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;", ord('"'): "&quot;"}
_XML_ESCAPES |= dict.fromkeys((*range(32), 0xFFFE, 0xFFFF), " ")


class ImageBoxes(NamedTuple):
    """The boxes of one image on their way out: detections, which have `scores`, or labels, which do not."""

    name: str
    size: tuple[int, int]
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    corners: np.ndarray | None = None
    scores: np.ndarray | None = None
    areas: np.ndarray | None = None
    tracks: np.ndarray | None = None
    frame: int | None = None
    path: Path | None = None
    uncertainty: np.ndarray | None = None
    speeds: np.ndarray | None = None
    objects: np.ndarray | None = None

    @classmethod
    def of(cls, prediction: Prediction) -> Self:
        found = prediction.detections
        corners = None if found.corners is None else rounded(found.corners, 3)
        boxes, scores, ignored = rounded(found.boxes, 3), rounded(found.scores, 6), np.zeros(len(found), bool)
        item = cls(prediction.name, prediction.size, boxes, found.labels, ignored, corners, scores)
        uncertainty = None if found.uncertainty is None else rounded(found.uncertainty, 4)
        item = item._replace(speeds=None if found.speeds is None else rounded(found.speeds, 1), objects=found.objects)
        return item._replace(tracks=found.tracks, frame=prediction.frame, path=prediction.path, uncertainty=uncertainty)

    @classmethod
    def of_sample(cls, sample: Sample) -> Self:
        own = sample.annotations
        return cls(sample.name, sample.size, own.boxes, own.labels, own.ignored, own.corners, areas=own.areas)

    @property
    def xywh(self) -> np.ndarray:
        return rounded(np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]]), 8)

    @property
    def outlines(self) -> np.ndarray:
        """(N, 8) corners, of horizontal boxes too."""
        return (box_corners(self.boxes) if self.corners is None else self.corners).reshape(-1, 8)


def optional_cells(template: str, column: np.ndarray | None, count: int) -> list[str]:
    """Each of a column's values in `template`, or `count` empty texts if there is no such column."""
    return [""] * count if column is None else [template.format(value) for value in column.tolist()]


def rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    return values.astype(np.float64).round(decimals)


def format_rows(*columns: np.ndarray | None, separator: str = " ", template: str = "") -> list[str]:
    """One text a row from columns of shape (N,) or (N, K). Columns that are None are left out."""
    table = np.column_stack([column for column in columns if column is not None])
    template = template or separator.join([NUMBER] * table.shape[1])
    return ((f"{template}\n" * len(table)) % tuple(table.ravel().tolist())).splitlines()


def lines(rows: Iterable[str]) -> str:
    return "".join(f"{row}\n" for row in rows)


def xml_text(text: str) -> str:
    """A name as the content of an element or of an attribute in double quotes."""
    return text.encode(errors="replace").decode().translate(_XML_ESCAPES)


def open_text(path: Path, mode: str = "w") -> TextIO:
    """File names that are not valid UTF-8 are written back byte for byte."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")  # type: ignore[return-value]


def save(path: Path, text: str, mode: str = "w") -> None:
    with open_text(path, mode) as stream:
        stream.write(text)


def save_classes(folder: Path, classes: Sequence[str]) -> None:
    save(folder / CLASSES_FILE, lines(" ".join(name.split()) or "_" for name in classes))


def safe_relative_path(name: str) -> str:
    """A name as a relative path that cannot leave its folder, on any system."""
    steps = (re.sub(r'[\x00-\x1f<>:"|?*]|^\.', "_", step) for step in path_parts(name) if step != "..")
    return "/".join(steps) or "image"


class UniqueStems:
    """Hands out a path without suffix for each image's files, never twice, even where case is not told apart.

    The second image of a stem keeps its suffix, by which it can be found again, or with `numbered` gets a number.
    """

    def __init__(self, numbered: bool = False) -> None:
        self._numbered = numbered
        self._repeats = {stem_of(CLASSES_FILE): 1}

    def claim(self, name: str, frame: int | None = None) -> str:
        folder, slash, file = safe_relative_path(name).rpartition("/")
        end = "" if frame is None else f"_{frame:06}"
        choice = plain = f"{folder}{slash}{stem_of(file)}{end}"
        if plain.casefold() in self._repeats and not self._numbered:
            choice = f"{folder}{slash}{file}{end}"
        while choice.casefold() in self._repeats:
            self._repeats[plain.casefold()] += 1
            choice = f"{plain}-{self._repeats[plain.casefold()]}"
        self._repeats[choice.casefold()] = 1
        return choice


def class_tokens(classes: Sequence[str]) -> list[str]:
    """A distinct word for each class, which is safe in a file's name and in a row of fields."""
    stems = UniqueStems()
    return [stems.claim(re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "class") for name in classes]


def official_ids(folder: Path, classes: Sequence[str], official: Sequence[str]) -> np.ndarray:
    """Each class's id in a benchmark that counts from 1. Other classes keep their order, which is saved beside."""
    names = [loose(name) for name in classes]
    if set(names) <= set(official):
        return np.array([official.index(name) + 1 for name in names], int)
    save_classes(folder, classes)
    return np.arange(1, len(classes) + 1)


def write_each(items: Iterable[ImageBoxes], folder: Path, suffix: str, text: Callable[[ImageBoxes], str]) -> None:
    """Write a file for each image."""
    stems = UniqueStems()
    for item in items:
        save(folder / f"{stems.claim(item.name, item.frame)}{suffix}", text(item))


def write_by_class(
    items: Iterable[ImageBoxes],
    folder: Path,
    classes: Sequence[str],
    prefix: str,
    points: Callable[[ImageBoxes], np.ndarray],
) -> None:
    """Write a file for each class, with rows `image score points...`, as DOTA and Pascal VOC take them."""
    files = [folder / f"{prefix}{token}.txt" for token in class_tokens(classes)]
    for file in files:
        save(file, "")
    stems = UniqueStems()
    for item in items:
        stem, rows = stems.claim(item.name, item.frame), format_rows(item.scores, points(item))
        for label in np.unique(item.labels).tolist():
            save(files[label], lines(f"{stem} {rows[row]}" for row in np.flatnonzero(item.labels == label)), "a")
