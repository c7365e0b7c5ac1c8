"""A folder that is open in the page: its images, their patches and their labels."""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from motes.drawing import class_colour
from motes.geometry.detections import Detections
from motes.io.images import count_pages
from motes.labelling.labels import Box, Changes, ImageLabels, Labels
from motes.labelling.store import LabelStore
from motes.labelling.tiles import TiledImage
from motes.utils.errors import ImageError

CACHE_FOLDER = ".motes-label"
_OPEN_IMAGES = 3
_LISTED_IMAGES = 200


class Place(NamedTuple):
    """A patch of an image."""

    image: str
    patch: Box


class Project(ABC):
    """What labelling a folder and checking a sample have in common.

    Attributes:
        paths: the only files that are served, by name.
        id: tells this project from any other that is later served at the same address.
    """

    def __init__(self, folder: Path, paths: dict[str, Path], store: LabelStore) -> None:
        self.folder, self.paths, self.store = folder, paths, store
        self.cache = folder / CACHE_FOLDER
        self.id = hashlib.sha256(os.fsencode(store.file.resolve())).hexdigest()[:16]
        self._open = lru_cache(_OPEN_IMAGES)(lambda path, _: TiledImage(path, self.cache))
        self._opening = threading.Lock()
        self._applied: set[str] = set()

    @abstractmethod
    def next_place(self, skip: Place | None = None) -> Place | None:
        """The patch to work on next, or None if all are finished. `skip` is one that the user passes over."""

    @abstractmethod
    def suggestions(self, place: Place) -> list[dict[str, Any]]:
        """The unreviewed detections around a patch, as `describe_suggestions` gives them."""

    def inside(self, path: Path) -> Path:
        """`path`, unless it has become a link that leads out of the folder."""
        if not is_inside(path, self.folder):
            raise ImageError(f"{path.name} is a link to a file outside the folder")
        return path

    def open(self, name: str) -> TiledImage:
        if name not in self.paths or not (path := self.inside(self.paths[name])).is_file():
            raise ImageError(f"{name} is not among the images of this folder")
        with self._opening:
            return self._open(path, path.stat().st_mtime_ns)

    def labels_of(self, name: str) -> ImageLabels:
        """Raises ImageError if the image cannot be opened, or is not the one that was labelled."""
        reader = self.open(name).reader
        size = reader.width, reader.height
        labels = self.store.labels.images.get(name, ImageLabels(size))
        if labels.size != size:
            raise ImageError("{} is {} x {} pixels, but was labelled at {} x {}".format(name, *size, *labels.size))
        return labels

    def edit(self, edit_id: str, name: str, changes: Changes) -> tuple[str, str]:
        """Save an edit unless it has arrived before. Returns the image's revisions before and after it."""
        with self.store.locked():
            before = self.store.revision(name)
            if edit_id not in self._applied:
                self._save(name, self.labels_of(name), changes)
                self._applied.add(edit_id)
            return before, self.store.revision(name)

    def _save(self, name: str, labels: ImageLabels, changes: Changes) -> None:
        self.store.edit(name, labels.size, changes)

    def state(self, name: str) -> dict[str, Any]:
        """What the page polls for while it shows the image `name`."""
        folder = self.folder.resolve().name
        with self.store.locked() as labels:
            return {"project": self.id, "folder": folder, "revision": self.store.revision(name), **_summary(labels)}

    def describe(self, name: str) -> dict[str, Any]:
        """An image with its marks."""
        image, names = self.open(name), list(self.paths)
        index = names.index(name)
        with self.store.locked():
            labels, revision = self.labels_of(name), self.store.revision(name)
        return {
            "name": name,
            "size": labels.size,
            "bands": image.reader.bands,
            "pages": count_pages(self.paths[name]),
            "version": image.version,
            "revision": revision,
            "marks": {key: vars(mark) for key, mark in labels.marks.items()},
            "number": index + 1,
            "of": len(names),
            "previous": names[index - 1],
            "next": names[(index + 1) % len(names)],
        }

    def search(self, text: str) -> dict[str, Any]:
        """The first images whose name holds `text`, and how many there are in all."""
        names, images = [name for name in self.paths if text.casefold() in name.casefold()], self.store.labels.images
        listed = ((name, images.get(name, ImageLabels((1, 1)))) for name in names[:_LISTED_IMAGES])
        rows = [{"name": name, "objects": len(x.objects), "finished": x.finished_fraction} for name, x in listed]
        return {"images": rows, "total": len(names)}


def is_inside(path: Path, folder: Path) -> bool:
    """False for a link that leads out of the folder."""
    return path.resolve().is_relative_to(folder.resolve())


def describe_suggestions(found: Detections, thresholds: list[float]) -> list[dict[str, Any]]:
    """For the page. The labels of `found` are class ids. A suggestion has the same key in every tab."""
    boxes, scores = found.boxes.astype(float).round(1).tolist(), found.scores.tolist()
    corners = [None] * len(found) if found.corners is None else found.corners.reshape(-1, 8).round(1).tolist()
    rows = zip(boxes, corners, found.labels.tolist(), scores, thresholds, strict=True)
    return [
        {"key": "suggested-{}-{}-{}-{}".format(*row[0])}
        | dict(zip(("box", "corners", "label", "score", "threshold"), row, strict=True))
        for row in rows
    ]


@lru_cache(1)
def _summary(labels: Labels) -> dict[str, Any]:
    objects = [mark for image in labels.images.values() for mark in image.objects]
    counts = Counter(mark.label for mark in objects)
    classes = [
        {"id": key, **vars(each), "objects": counts[key], "colour": f"#{bytes(class_colour(position)).hex()}"}
        for position, (key, each) in enumerate(labels.classes.items())
    ]
    return {
        "classes": classes,
        "points": any(mark.point for mark in objects),
        "patch_size": labels.patch_size,
        "finished_objects": sum(len(image.finished_objects) for image in labels.images.values()),
    }
