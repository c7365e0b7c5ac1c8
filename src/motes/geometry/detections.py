"""What a detector found in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """N scored boxes. Index with an integer, a slice, a mask or indices to get a subset.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2 in continuous pixels of the upright source image. Models give float32.
            Boxes read from a file keep float64, so that they score exactly as in a benchmark's own tools.
        scores: (N,) from 0 to 1.
        labels: (N,) integer positions in `classes`.
        classes: every class name that the detector knows.
        corners: (N, 4, 2) x, y around each oriented box, which `boxes` then encloses. None for horizontal boxes.
        tracks: (N,) integer identities across the frames of a video, or None.
        runner_up: (N,) true where an object has a better box of another class. None without `multi_label`.
        uncertainty: (N,) from 0 to 1, how uncertain each box's position is. None unless the model has an `LDM`.
        speeds: (N,) km/h of tracked objects, NaN where not yet known. None without a ground scale.
        objects: (N,) ids that the boxes of one object share across a flight's photos, or 0 for none.
        sightings, views: (N,) for objects on a flight's map: the photos that detected each, and that had it in view.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    classes: tuple[str, ...] = ()
    corners: np.ndarray | None = None
    tracks: np.ndarray | None = None
    runner_up: np.ndarray | None = None
    uncertainty: np.ndarray | None = None
    speeds: np.ndarray | None = None
    objects: np.ndarray | None = None
    sightings: np.ndarray | None = None
    views: np.ndarray | None = None

    def __post_init__(self) -> None:
        shapes = {name: column.shape for name, column in self.columns().items()}
        if self.boxes.shape[1:] != (4,) or len({shape[0] for shape in shapes.values()}) != 1:
            raise ValueError(f"expected (N, 4) boxes and N of everything else, got {shapes}")

    @classmethod
    def empty(cls, classes: tuple[str, ...] = (), oriented: bool = False, uncertain: bool = False) -> Self:
        """A result with no boxes."""
        corners = np.zeros((0, 4, 2), np.float32) if oriented else None
        boxes, scores = np.zeros((0, 4), np.float32), np.zeros(0, np.float32)
        return cls(boxes, scores, np.zeros(0, np.int64), classes, corners, uncertainty=scores if uncertain else None)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more results of the same detector."""
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0].columns()}
        return parts[0]._with(columns)

    @property
    def centres(self) -> np.ndarray:
        """(N, 2) x, y of the middle of each box, as float64."""
        return (self.boxes[:, :2].astype(float) + self.boxes[:, 2:]) / 2

    @property
    def names(self) -> np.ndarray:
        """(N,) the class name of each box, so that `found[found.names == "car"]` selects."""
        return np.array(self.classes, object)[self.labels]

    def distinct(self) -> Self:
        """A copy without the `runner_up` boxes, which help mAP but would count an object twice."""
        return self if self.runner_up is None else replace(self[~self.runner_up], runner_up=None)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Self:
        rows: Any = [index] if isinstance(index, int | np.integer) else index
        return self._with({name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, np.ndarray]:
        """The arrays that are present, by name."""
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}

    def _with(self, columns: dict[str, Any]) -> Self:
        return replace(self, **columns)


_COLUMNS = tuple(field.name for field in fields(Detections) if field.name != "classes")
