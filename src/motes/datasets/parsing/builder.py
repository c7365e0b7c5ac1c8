"""Gathers what a reader finds into a Dataset."""

import math
import os
import unicodedata
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Annotations, Dataset, Sample
from motes.datasets.label_options import LabelOptions
from motes.datasets.names import SPLITS, TRAINVAL, loose, sample_names
from motes.datasets.parsing.boxes import MAX_COORDINATE, bounds, box_corners, check_box, is_upright, smallest_rectangle
from motes.datasets.parsing.exif import drawn_upright, make_upright, read_orientation
from motes.datasets.parsing.label_image import LabelImage, point_side
from motes.datasets.problems import WRONG_SIZE, Problems
from motes.geometry.oriented import enclosing
from motes.io.images import image_size, natural_key
from motes.io.pixels import Orientation
from motes.utils.errors import ImageError, MotesError

UNNAMED = "object"
RESULTS = "predictions, which are read as labels only if `labels` names them"
NOT_CHOSEN = "of a class that `classes` leaves out"
NOT_FOUR_CORNERS = "a polygon without four corners makes all boxes horizontal, unless you pass `oriented=True`"
UNKNOWN_SIZE = "in fractions of an image that cannot be read"
# Image, label, ignored, line, area, x1, y1, x2, y2.
_COLUMNS = 9
_LONGEST_NAME = 500


class Builder:
    """Takes images and labels in any order. An image may be added once for each file that labels it.

    Labels wait in one flat table, of which each sample then gets a view.

    Args:
        asked: whether the user named the label files, so that a detector's results among them count as labels.
        outputs: the paths of results that Motes wrote.
    """

    def __init__(
        self, root: Path, problems: Problems, options: LabelOptions, asked: bool = False, outputs: Collection[str] = ()
    ) -> None:
        self.root = root
        self.problems = problems
        self.ledger = problems.ledger
        self.options = options
        self.asked = asked
        self._outputs = outputs
        self._results: set[str] = set()
        self._images: list[LabelImage] = []
        self._indices: dict[tuple[str | None, str, str | None], int] = {}
        # The images whose labels are in stored pixels, and those among them for which only the stated size says so.
        self._turns: dict[int, Orientation] = {}
        self._in_doubt: set[int] = set()
        self._table = array("d")
        self._corners = array("d")
        self._polygons: list[tuple[int, int]] = []
        self._points = False
        self._wanted = cache(lambda label: label != ANY_CLASS and options.may_keep(self.classes[label]))
        self._point_side = cache(lambda image, label: point_side(self._images[image], self.classes[label], options))
        self._labels: dict[str, int] = {}
        self._ids: dict[str, int] = {}

    @property
    def classes(self) -> list[str]:
        return list(self._labels)

    def label(self, name: str, source_id: int | None = None) -> int:
        """The label to give a class's boxes. Classes with an id come in order of id, the rest by name."""
        if source_id is None and name in self._labels:
            return self._labels[name]
        if len(name) > _LONGEST_NAME:
            raise MotesError(f"{self.root}: the class name {name[:30]!r}... is over {_LONGEST_NAME} characters long")
        name = unicodedata.normalize("NFC", name.replace("\xa0", " "))
        if source_id is not None and name not in self._ids:
            self._ids[name] = source_id
        return self._labels.setdefault(name, len(self._labels))

    def holds_results(self, file: str) -> bool:
        """Report that a label file holds a detector's results. If this returns True, none of its labels will count."""
        if file not in self._results:
            self._results.add(file)
            if self.asked:
                self.ledger.assume(file, "predictions, which are taken as labels because they were named")
            else:
                self.ledger.leave_out(file, RESULTS)
        return not self.asked

    def image(
        self,
        split: str | None,
        file: str,
        label_file: str | None,
        size: tuple[int, int] | None = None,
        source_id: int | str | None = None,
        stored_pixels: bool | None = None,
    ) -> int:
        """Add an image and return its index.

        Args:
            label_file: None if the image has none, though its neighbours do.
            size: the width and height that the labels state, if they do.
            stored_pixels: whether the labels were drawn before EXIF rotation, if the format settles that.
        """
        index = self._indices.setdefault((split, file, label_file), len(self._images))
        if index < len(self._images):
            return index
        if label_file:
            self.ledger.used.add(label_file)
            if label_file in self._outputs:
                self.holds_results(label_file)
        stated, readable = size if size and 0 < min(size) <= max(size) < MAX_COORDINATE else None, True
        stored = stored_pixels if self.options.stored_pixels is None else self.options.stored_pixels
        try:
            size = image_size(file, self.ledger)
            differs = stated is not None and stated != size
            if (
                (stored or differs)
                and any(turn := read_orientation(file))
                and (not differs or stated == turn.size(*size))
            ):
                differs = False
                if stored is not False:
                    self._turns[index] = turn
                if stored is None:
                    self._in_doubt.add(index)
            if stated and differs:
                message = "is {} x {} pixels, but was labelled as {} x {}: its boxes are in doubt, so it is left out"
                self.problems.note(WRONG_SIZE, file, message.format(*size, *stated))
                size, readable = stated, False
        except ImageError as error:
            size, readable = stated, False
            self.problems.image(file, error)
        self._images.append(LabelImage(split, Path(file), size, readable, label_file, source_id))
        return index

    def size(self, image: int) -> tuple[int, int] | None:
        """The width and height of an image as it was labelled, by which to multiply fractions."""
        size = self._images[image].size
        return self._turns[image].size(*size) if size and image in self._turns else size

    def box(
        self, image: int, label: int, box: Sequence[float], line: int, ignored: bool = False, area: float = math.nan
    ) -> None:
        """Add x1, y1, x2, y2 in pixels. Raises ValueError if that is no box."""
        check_box(*box)
        self._table.extend((image, label, ignored or label == ANY_CLASS, line, area, *box))

    def checked_boxes(self, images: np.ndarray, labels: np.ndarray, boxes: np.ndarray, lines: np.ndarray) -> None:
        """Add (N, 4) boxes of objects, which the caller has checked."""
        ignored, areas = np.zeros(len(boxes)), np.full(len(boxes), np.nan)
        self._table.frombytes(np.column_stack([images, labels, ignored, lines, areas, boxes]).tobytes())

    def shift_corners(self, images: Collection[int], pixels: float) -> None:
        """Move the top left corner of the horizontal boxes that these images have so far."""
        table = np.frombuffer(self._table).reshape(-1, _COLUMNS)
        rows = np.isin(table[:, 0], list(images))
        rows[np.frombuffer(self._corners)[::9].astype(np.int64)] = False
        table[rows, 5:7] = np.minimum(table[rows, 5:7] + pixels, table[rows, 7:])

    def outline(self, image: int, label: int, points: Sequence[float], line: int, ignored: bool = False) -> None:
        """Add a polygon x, y, x, y, ... The dataset is oriented if all its objects' polygons have four corners."""
        self.box(image, label, bounds(points), line, ignored)
        if len(points) == 10 and points[:2] == points[8:]:
            points = points[:8]
        if len(points) == 8 or self.options.oriented:
            self._orient_last(points)
        elif not ignored and self._wanted(label):
            self._polygons.append((image, line))

    def orient_last(self, points: Sequence[float]) -> None:
        """Give the latest box an outline, which stands in for it if the dataset is oriented."""
        check_box(*bounds(points))
        self._orient_last(points)

    def _orient_last(self, points: Sequence[float]) -> None:
        corners = points if len(points) == 8 else smallest_rectangle(points)
        self._corners.extend((len(self._table) // _COLUMNS - 1, *corners))

    def point(self, image: int, label: int, point: Sequence[float], line: int) -> None:
        """Add a square around x, y. It is not cut at the image's edge, since that would move its centre."""
        own, size = self._images[image], self.size(image)
        if not self._wanted(label):
            self.ledger.not_needed(own.label_file or own.path, NOT_CHOSEN, "object", line=line)
            return
        (x, y), half = point, self._point_side(image, label) / 2
        if own.readable and size and not (-half <= x <= size[0] + half and -half <= y <= size[1] + half):
            where = "{} ({} x {})".format(own.path.name, *size)
            raise ValueError(f"the point {x:g}, {y:g} is outside {where}: points are in pixels from its top left")
        self.box(image, label, (x - half, y - half, x + half, y + half), line)
        self._points = True

    def build(self, format: str, benchmark: str | None = None, only_if_rotated: bool = False) -> Dataset:
        """With `only_if_rotated`, quadrilaterals that are all upright rectangles make a horizontal dataset."""
        table = np.frombuffer(self._table).reshape(-1, _COLUMNS)
        self._indices.clear()
        kept = self._kept_images(table[:, 0].astype(np.int64))
        spellings = self._spellings(table[:, 1].astype(np.int64))
        classes, class_ids = self._ordered_classes(set(spellings))
        corners = self._all_corners(table, kept, only_if_rotated)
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
        self._make_upright(boxes, corners, starts)

        if any(image.split == "train" for image in self._images):
            for image in (x for x, keep in zip(self._images, kept, strict=True) if keep and x.split is None):
                self.ledger.assume(image.path, "no folder or file names its split, so it is for training", "image")

        splits: dict[str, list[Sample]] = {}
        for split in SPLITS:
            own_splits = (split,) if split != "train" else {image.split for image in self._images} - {"val", "test"}
            members = [index for index, image in enumerate(self._images) if image.split in own_splits and kept[index]]
            names = sample_names([self._images[index].path for index in members])
            for index, name in zip(members, names, strict=True):
                _, path, size, readable, label_file, source_id = self._images[index]
                own = slice(starts[index], starts[index + 1])
                rotated, area = None if corners is None else corners[own], None if areas is None else areas[own]
                annotations = Annotations(boxes[own], labels[own], ignored[own], rotated, area, lines[own])
                size = size or _reach(annotations.boxes)
                sample = Sample(path, name, size, annotations, source_id, label_file, readable)
                splits.setdefault(split, []).append(sample)
        oriented, gsd = corners is not None, self.options.gsd
        return Dataset(self.root, format, classes, class_ids, splits, oriented, benchmark, self._points, gsd)

    def _kept_images(self, owners: np.ndarray) -> list[bool]:
        """False for images that a detector labelled, and for the copies that a trainval split has of the others."""
        kept = [True] * len(self._images)
        if self._results and not self.asked:
            # A detector writes empty files too. They are labels only if someone has corrected a file beside them.
            sources = [image.label_file or "" for image in self._images]
            corrected = {sources[index] for index in np.unique(owners).tolist()} - self._results
            folders = set(map(os.path.dirname, self._results)) - set(map(os.path.dirname, corrected))
            for index, file in enumerate(sources):
                if file in self._results or (file and os.path.dirname(file) in folders):  # noqa: PTH120
                    kept[index] = not self.holds_results(file)
            if not any(keep and file for keep, file in zip(kept, sources, strict=True)):
                kept = [False] * len(kept)
        if copies := [index for index, image in enumerate(self._images) if image.split == TRAINVAL]:
            divided = {image.path.name for image in self._images if image.split in ("train", "val")}
            for index in (index for index in copies if self._images[index].path.name in divided):
                kept[index] = False
                self.ledger.not_needed(self._images[index].path, "in trainval, and also in train or val", "image")
        return kept

    def _make_upright(self, boxes: np.ndarray, corners: np.ndarray | None, starts: list[int]) -> None:
        """Rotate, in place, the labels that were drawn before EXIF rotation."""
        own = {image: (slice(*starts[image : image + 2]), self._images[image].size or (1, 1)) for image in self._turns}
        upright = drawn_upright({x: (boxes[own[x][0], 2:].max(axis=0, initial=0), own[x][1]) for x in self._in_doubt})
        for image, (rows, size) in own.items():
            if image in self._in_doubt:
                when = "after" if image in upright else "before"
                reason = f"labelled {when} EXIF rotation (if not, pass `stored_pixels={image in upright}`)"
                self.ledger.assume(self._images[image].path, reason, "image")
            if image not in upright:
                boxes[rows] = enclosing(make_upright(box_corners(boxes[rows]), self._turns[image], size))
                if corners is not None:
                    corners[rows] = make_upright(corners[rows], self._turns[image], size)

    def _spellings(self, labels: np.ndarray) -> list[str]:
        """The class of each label. Boxes called `Car` join a listed `car` only if no box has another such spelling."""
        uses = np.bincount(labels + 1, minlength=len(self._labels) + 1)[1:]
        used = Counter(loose(name) for name, count in zip(self._labels, uses, strict=True) if count)
        listed = {loose(name): name for name in self._ids if used[loose(name)] == 1}
        return [name if name in self._ids else listed.get(loose(name), name) for name in self._labels]

    def _ordered_classes(self, names: set[str]) -> tuple[tuple[str, ...], tuple[int, ...]]:
        classes = sorted(names, key=lambda name: (self._ids.get(name, math.inf), natural_key(name)))
        ids: list[int] = []
        for name in classes:
            # Label files may disagree, and give one id to two classes.
            ids.append(max(self._ids.get(name, 0), ids[-1] + 1) if ids else self._ids.get(name, 0))
        return tuple(classes), tuple(ids)

    def _all_corners(self, table: np.ndarray, kept: list[bool], only_if_rotated: bool) -> np.ndarray | None:
        given = np.frombuffer(self._corners).reshape(-1, 9)
        given = given[np.array(kept, bool)[table[given[:, 0].astype(np.int64), 0].astype(np.int64)]]
        rows, quadrilaterals = given[:, 0].astype(np.int64), given[:, 1:].reshape(-1, 4, 2)
        if not len(given) or self.options.oriented is False:
            return None
        if polygons := [(image, line) for image, line in self._polygons if kept[image]]:
            for image, line in polygons if len(polygons) <= (~is_upright(quadrilaterals)).sum() else ():
                self.ledger.leave_out(self._images[image].label_file or "", NOT_FOUR_CORNERS, "angle", line=line)
            return None
        if only_if_rotated and not self.options.oriented and is_upright(quadrilaterals).all():
            return None
        corners = box_corners(table[:, 5:])
        corners[rows] = quadrilaterals
        return corners


def _reach(boxes: np.ndarray) -> tuple[int, int]:
    width, height = np.ceil(boxes[:, 2:].max(axis=0, initial=1))
    return int(width), int(height)
