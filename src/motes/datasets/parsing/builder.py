"""Gathers what a reader finds into a Dataset."""

import logging
import math
from array import array
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Annotations, Dataset, Sample
from motes.datasets.label_options import LabelOptions, Length
from motes.datasets.names import SPLITS, loose, shared_steps
from motes.datasets.problems import Problems
from motes.geometry.oriented import enclosing
from motes.io.images import image_size, natural_key, open_image
from motes.utils.errors import ImageError, MotesError

logger = logging.getLogger(__name__)

MAX_COORDINATE = 1e8
_NOT_FINITE = f"coordinates must be finite and under {MAX_COORDINATE:,.0f} pixels"
# Image, label, ignored, line, area, x1, y1, x2, y2.
_COLUMNS = 9
_LONGEST_NAME = 500


class _Image(NamedTuple):
    split: str
    path: Path
    size: tuple[int, int] | None
    readable: bool
    label_file: str | None
    source_id: int | str | None


def check_box(x1: float, y1: float, x2: float, y2: float) -> None:
    if not (-MAX_COORDINATE < x1 <= x2 < MAX_COORDINATE and -MAX_COORDINATE < y1 <= y2 < MAX_COORDINATE):
        if all(abs(value) < MAX_COORDINATE for value in (x1, y1, x2, y2)):
            raise ValueError("the box has a negative width or height")
        raise ValueError(_NOT_FINITE)


def bounds(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The box around x, y, x, y, ..."""
    if not math.isfinite(sum(points)):
        raise ValueError(_NOT_FINITE)
    xs, ys = points[::2], points[1::2]
    return min(xs), min(ys), max(xs), max(ys)


class Builder:
    """Images and labels in any order. Labels wait in one flat table, of which each sample then gets a view."""

    def __init__(self, root: Path, problems: Problems, options: LabelOptions) -> None:
        self.root = root
        self.problems = problems
        self.options = options
        self._images: list[_Image] = []
        self._table = array("d")
        self._corners = array("d")
        self._outlined = False
        self._points = False
        self._wanted = cache(lambda label: label != ANY_CLASS and options.may_keep(self.classes[label]))
        self._point_side = cache(self._measure_point)
        self._labels: dict[str, int] = {}
        self._ids: dict[str, int] = {}

    @property
    def classes(self) -> list[str]:
        return list(self._labels)

    def label(self, name: str, source_id: int | None = None) -> int:
        """The label to give a class's boxes. Classes with an id come in order of id, the rest by name."""
        if len(name) > _LONGEST_NAME:
            raise MotesError(f"{self.root}: the class name {name[:30]!r}... is over {_LONGEST_NAME} characters long")
        if source_id is not None and name not in self._ids:
            self._ids[name] = source_id
        return self._labels.setdefault(name, len(self._labels))

    def image(
        self,
        split: str | None,
        file: str,
        label_file: str | None,
        size: tuple[int, int] | None = None,
        source_id: int | str | None = None,
    ) -> int:
        """Add an image, whose labels may state its `size`, and return its index."""
        path, readable = Path(file), True
        size = size if size and 0 < min(size) <= max(size) < MAX_COORDINATE else None
        try:
            stated, size = size, image_size(file)
            if stated and stated != size:
                message = "is {} x {} pixels, but was labelled as {} x {}: its boxes are in doubt, so it is left out"
                self.problems.note("wrong image size", file, message.format(*size, *stated))
                size, readable = stated, False
        except ImageError as error:
            readable = False
            self.problems.image(file, error)
        self._images.append(_Image(split if split in SPLITS else "train", path, size, readable, label_file, source_id))
        return len(self._images) - 1

    def size(self, image: int) -> tuple[int, int] | None:
        return self._images[image].size

    def box(
        self, image: int, label: int, box: Sequence[float], line: int, ignored: bool = False, area: float = math.nan
    ) -> None:
        """Add x1, y1, x2, y2 in pixels. Raises ValueError if that is no box."""
        check_box(*box)
        self._table.extend((image, label, ignored or label == ANY_CLASS, line, area, *box))

    def sound_boxes(self, images: np.ndarray, labels: np.ndarray, boxes: np.ndarray, lines: np.ndarray) -> None:
        """Add (N, 4) boxes of objects, which the caller has checked."""
        ignored, areas = np.zeros(len(boxes)), np.full(len(boxes), np.nan)
        self._table.frombytes(np.column_stack([images, labels, ignored, lines, areas, boxes]).tobytes())

    def outline(self, image: int, label: int, points: Sequence[float], line: int, ignored: bool = False) -> None:
        """Add a polygon x, y, x, y, ... The dataset is oriented if all its objects' polygons have four corners."""
        self.box(image, label, bounds(points), line, ignored)
        if len(points) == 8 or self.options.oriented:
            self._turn_last(points)
        else:
            self._outlined |= not ignored and self._wanted(label)

    def turn_last(self, points: Sequence[float]) -> None:
        """Give the latest box an outline, which stands in for it if the dataset is oriented."""
        check_box(*bounds(points))
        self._turn_last(points)

    def _turn_last(self, points: Sequence[float]) -> None:
        corners = points if len(points) == 8 else _smallest_rectangle(points)
        self._corners.extend((len(self._table) // _COLUMNS - 1, *corners))

    def point(self, image: int, label: int, point: Sequence[float], line: int) -> None:
        """Add a square around x, y. It is not cut at the image's edge, since that would move its centre."""
        if not self._wanted(label):
            return
        (x, y), half, own = point, self._point_side(image) / 2, self._images[image]
        if own.readable and own.size and not (-half <= x <= own.size[0] + half and -half <= y <= own.size[1] + half):
            where = "{} ({} x {})".format(own.path.name, *own.size)
            raise ValueError(f"the point {x:g}, {y:g} is outside {where}: points are in pixels from its top left")
        self.box(image, label, (x - half, y - half, x + half, y + half), line)
        self._points = True

    def _measure_point(self, image: int) -> float:
        own, given = self._images[image], self.options.point_size
        if given is None:
            how = "pass --point-size with an object's width, in pixels (12) or on the ground (1.5m)"
            raise MotesError(f"{own.label_file} holds points, which have no size: {how}")
        side, on_ground = Length.parse(given)
        if on_ground:
            resolution = self.options.gsd
            if own.readable:
                with open_image(own.path) as picture:
                    resolution = picture.georeference.resolution if picture.georeference else resolution
            elif not resolution:  # Nothing will be learnt from this image, and it has been named.
                return 1
            if not resolution:
                raise MotesError(f"{own.path} has no georeference: pass --gsd, or give --point-size in pixels")
            side /= resolution
        if not 1 <= side <= max(own.size or [MAX_COORDINATE]):
            hint = "" if on_ground or side >= 1 else f": for metres, write {side:g}m"
            raise MotesError(f"--point-size {given} is {side:.3g} pixels on {own.path}, which no object can be{hint}")
        return side

    def build(self, format: str, benchmark: str | None = None, only_if_turned: bool = False) -> Dataset:
        """With `only_if_turned`, quadrilaterals that are all upright rectangles make a horizontal dataset."""
        table = np.frombuffer(self._table).reshape(-1, _COLUMNS)
        spellings = self._spellings(table[:, 1].astype(np.int64))
        classes, class_ids = self._ordered_classes(set(spellings))
        corners = self._all_corners(table[:, 5:], only_if_turned)
        order = np.argsort(table[:, 0], kind="stable")
        starts = np.searchsorted(table[order, 0], np.arange(len(self._images) + 1)).tolist()
        position = {name: index for index, name in enumerate(classes)}
        positions = np.array([*map(position.__getitem__, spellings), ANY_CLASS])
        boxes, labels = table[order, 5:], positions[table[order, 1].astype(np.int64)]
        ignored, lines, areas = table[order, 2] > 0, table[order, 3].astype(np.int32), table[order, 4]
        stated = np.isfinite(areas)
        areas = np.where(stated, areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)) if stated.any() else None
        if corners is not None:
            corners = corners[order]
            boxes = enclosing(corners)

        splits: dict[str, list[Sample]] = {}
        for split in SPLITS:
            members = [index for index, image in enumerate(self._images) if image.split == split]
            names = _names([self._images[index].path for index in members])
            for index, name in zip(members, names, strict=True):
                _, path, size, readable, label_file, source_id = self._images[index]
                own = slice(starts[index], starts[index + 1])
                turned, area = None if corners is None else corners[own], None if areas is None else areas[own]
                annotations = Annotations(boxes[own], labels[own], ignored[own], turned, area, lines[own])
                size = size or _reach(annotations.boxes)
                sample = Sample(path, name, size, annotations, source_id, label_file, readable)
                splits.setdefault(split, []).append(sample)
        oriented, gsd = corners is not None, self.options.gsd
        return Dataset(self.root, format, classes, class_ids, splits, oriented, benchmark, self._points, gsd)

    def _spellings(self, labels: np.ndarray) -> list[str]:
        """The class of each label. Names typed box by box, as `Car` and `car`, join their listed or commonest form."""
        uses = dict(zip(self._labels, np.bincount(labels + 1, minlength=len(self._labels) + 1)[1:], strict=True))
        usual = {loose(name): name for name in sorted(uses, key=lambda name: (name in self._ids, uses[name]))}
        # Single letters may be glyphs, whose case matters.
        spellings = [name if name in self._ids or len(name) == 1 else usual[loose(name)] for name in uses]
        for name, spelling in zip(uses, spellings, strict=True):
            if name != spelling:
                logger.warning("reading the class %r as %r: list both in classes.txt if they differ", name, spelling)
        return spellings

    def _ordered_classes(self, names: set[str]) -> tuple[tuple[str, ...], tuple[int, ...]]:
        classes = sorted(names, key=lambda name: (self._ids.get(name, math.inf), natural_key(name)))
        ids: list[int] = []
        for name in classes:
            # Label files may disagree, and give one id to two classes.
            ids.append(max(self._ids.get(name, 0), ids[-1] + 1) if ids else self._ids.get(name, 0))
        return tuple(classes), tuple(ids)

    def _all_corners(self, boxes: np.ndarray, only_if_turned: bool) -> np.ndarray | None:
        given = np.frombuffer(self._corners).reshape(-1, 9)
        rows, quadrilaterals = given[:, 0].astype(np.int64), given[:, 1:].reshape(-1, 4, 2)
        if self._outlined or not len(given) or self.options.oriented is False:
            return None
        if only_if_turned and not self.options.oriented and is_upright(quadrilaterals).all():
            return None
        corners = box_corners(boxes)
        corners[rows] = quadrilaterals
        return corners


def _smallest_rectangle(points: Sequence[float]) -> list[float]:
    import cv2

    # OpenCV works in float32, which is fine enough only near the origin.
    outline = np.reshape(points, (-1, 2))
    corners = cv2.boxPoints(cv2.minAreaRect((outline - outline[0]).astype(np.float32)))
    return list((corners + outline[0]).ravel())


def box_corners(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) boxes as (N, 4, 2) corners, clockwise from the top left."""
    return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def is_upright(corners: np.ndarray) -> np.ndarray:
    """Whether each of (N, 4, 2) quadrilaterals keeps within 3 degrees of the axes, as a reprojected box does."""
    sides = np.abs(corners - np.roll(corners, 1, axis=1))
    return (sides.min(axis=2) <= 0.05 * sides.max(axis=2)).all(axis=1)


def _reach(boxes: np.ndarray) -> tuple[int, int]:
    width, height = np.ceil(boxes[:, 2:].max(axis=0, initial=1))
    return int(width), int(height)


def _names(paths: list[Path]) -> list[str]:
    """Each path below the deepest folder that holds them all."""
    folders = {path.parts[:-1] for path in paths}
    shared = shared_steps(min(folders, default=()), max(folders, default=()))
    return ["/".join(path.parts[shared:]).lstrip("/") for path in paths]
