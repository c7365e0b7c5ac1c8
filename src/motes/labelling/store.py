"""Keeps the labels and their file alike, whichever tab or thread changes them."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from motes.datasets.dataset import ANY_CLASS
from motes.datasets.names import loose
from motes.labelling import coco
from motes.labelling.labels import Changes, ImageLabels, LabelClass, Labels, Mark
from motes.utils.errors import MotesError
from motes.utils.files import atomic


class LabelStore:
    """Every change is on disk before it counts. The file appears with the first change, and `initial` stands in."""

    def __init__(self, file: Path, initial: Labels) -> None:
        self.file = file
        self._labels = initial
        self._lock = threading.RLock()
        self._stamp: tuple[int, int] | None = None
        self._epoch = secrets.token_hex(4)
        self._edits: dict[str, int] = {}
        self._last_class = 0

    @property
    def labels(self) -> Labels:
        """The current labels, which are read again if another program has changed the file."""
        with self._lock:
            if self.file.exists() and (stamp := self._file_stamp()) != self._stamp:
                self._labels, self._stamp, self._epoch = coco.read(self.file), stamp, secrets.token_hex(4)
            return self._labels

    def revision(self, name: str) -> str:
        """A text that changes whenever the marks of an image do."""
        return f"{self._epoch}-{self._edits.get(name, 0)}"

    @contextmanager
    def locked(self) -> Iterator[Labels]:
        """The labels, which no other thread changes while the block lasts."""
        with self._lock:
            yield self.labels

    def edit(self, name: str, size: tuple[int, int], changes: Changes) -> None:
        with self.locked() as labels:
            image = labels.images.get(name, ImageLabels(size)).changed(changes)
            images = {key: each for key, each in (labels.images | {name: image}).items() if each.marks}
            # Another tab may have removed a class before this edit arrived. The objects must not be lost with it.
            used = {mark.label for mark in changes.values() if mark and mark.kind == "object"}
            lost = {key: LabelClass(f"class {key}") for key in used - {ANY_CLASS, *labels.classes}}
            self._save(replace(labels, classes=labels.classes | lost, images=images))
            self._edits[name] = self._edits.get(name, 0) + 1

    def set_class(self, key: int | None, new: LabelClass) -> int:
        """Change the class with an id, or add one, and return its id. A new point size resizes the class's points."""
        with self.locked() as labels:
            if any(loose(other.name) == loose(new.name) for at, other in labels.classes.items() if at != key):
                raise MotesError(f"there is already a class named {new.name!r}")
            if key is None:
                key = self._last_class = max(self._last_class, *labels.classes) + 1
            if resized := labels.classes.get(key, new).point_size != new.point_size:
                images = {name: _resize_points(image, key, new.point_size) for name, image in labels.images.items()}
                labels = replace(labels, images=images)
            self._save(replace(labels, classes=labels.classes | {key: new}))
            if resized:
                self._epoch = secrets.token_hex(4)
            return key

    def remove_class(self, key: int) -> None:
        with self.locked() as labels:
            if any(mark.label == key for image in labels.images.values() for mark in image.marks.values()):
                raise MotesError("a class can be removed only once it has no objects")
            if not (classes := {at: each for at, each in labels.classes.items() if at != key}):
                raise MotesError("the last class cannot be removed, but it can be renamed")
            self._last_class = max(self._last_class, key)
            self._save(replace(labels, classes=classes))

    def set_patch_size(self, side: int) -> None:
        with self.locked() as labels:
            self._save(replace(labels, patch_size=side))

    def ensure_saved(self) -> None:
        with self.locked() as labels:
            if not self.file.exists():
                self._save(labels)

    def _save(self, labels: Labels) -> None:
        with atomic(self.file, durable=True) as scratch:
            scratch.write_text(coco.to_text(labels), encoding="utf-8")
        self._labels, self._stamp = labels, self._file_stamp()

    def _file_stamp(self) -> tuple[int, int]:
        status = self.file.stat()
        return status.st_mtime_ns, status.st_size


def _resize_points(image: ImageLabels, label: int, side: float) -> ImageLabels:
    def resized(mark: Mark) -> Mark:
        x1, y1, x2, y2 = mark.box
        x, y = (x1 + x2 - side) / 2, (y1 + y2 - side) / 2
        return replace(mark, box=(x, y, x + side, y + side))

    return image.changed({key: resized(x) for key, x in image.marks.items() if x.point and x.label == label})
