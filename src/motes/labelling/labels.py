"""The labels of a folder, as the page edits them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import shapely

from motes.datasets.dataset import ANY_CLASS

type Box = tuple[float, float, float, float]
type Kind = Literal["object", "finished", "rejected"]

DEFAULT_PATCH_SIZE = 512
DEFAULT_POINT_SIZE = 24.0


@dataclass(frozen=True)
class Mark:
    """A labelled object, a finished rectangle or a rejected suggestion.

    Attributes:
        box: x1, y1, x2, y2 in pixels of the upright image.
        label: the id of an object's class, or ANY_CLASS.
        point: whether the object was marked by its centre. Its box is then a square around that.
        ignored: whether it is neither an object nor background, as a crowd is.
        corners: x, y of the four corners of an oriented box.
    """

    kind: Kind
    box: Box
    label: int = ANY_CLASS
    point: bool = False
    ignored: bool = False
    corners: tuple[float, float, float, float, float, float, float, float] | None = None


# New marks by key, and None for those to remove. Applying the same changes twice does no harm.
type Changes = dict[str, Mark | None]


@dataclass(frozen=True)
class LabelClass:
    name: str
    point_size: float = DEFAULT_POINT_SIZE


@dataclass(frozen=True, eq=False)
class ImageLabels:
    """The marks of one image, by keys that the page chooses. An edit makes a new value, so threads can share one.

    Attributes:
        size: the width and height of the image that was labelled.
        split: train, val or test, if the labels came from a dataset with splits.
    """

    size: tuple[int, int]
    marks: dict[str, Mark] = field(default_factory=dict)
    split: str | None = None

    def changed(self, changes: Changes) -> Self:
        return type(self)(self.size, {key: mark for key, mark in (self.marks | changes).items() if mark}, self.split)

    def of_kind(self, kind: Kind) -> dict[str, Mark]:
        return {key: mark for key, mark in self.marks.items() if mark.kind == kind}

    @cached_property
    def objects(self) -> list[Mark]:
        """Those that count, which leaves out the ignored ones."""
        return [mark for mark in self.marks.values() if mark.kind == "object" and not mark.ignored]

    @cached_property
    def finished(self) -> Any:
        """The area in which every object is labelled, as a shapely geometry."""
        return shapely.union_all([shapely.box(*mark.box) for mark in self.of_kind("finished").values()])

    @cached_property
    def finished_fraction(self) -> float:
        return float(self.finished.area / (self.size[0] * self.size[1]))

    @cached_property
    def finished_objects(self) -> list[Mark]:
        """The objects that lie in the finished area or touch it."""
        inside = shapely.intersects(self.finished, shapely.box(*boxes_of(self.objects).T))
        return [mark for mark, wanted in zip(self.objects, inside, strict=True) if wanted]

    def is_finished(self, box: Box) -> bool:
        return bool(self.finished.covers(shapely.box(*box)))


@dataclass(frozen=True, eq=False)
class Labels:
    """Classes by id, and images by their path below the folder. `patch_size` is about a patch's side in pixels."""

    classes: dict[int, LabelClass]
    images: dict[str, ImageLabels] = field(default_factory=dict)
    patch_size: int = DEFAULT_PATCH_SIZE


def boxes_of(marks: list[Mark]) -> np.ndarray:
    """(N, 4)."""
    return np.array([mark.box for mark in marks], float).reshape(-1, 4)
