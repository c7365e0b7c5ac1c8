"""Gathers the detections in result files, and gives each to its image and class in a dataset."""

import logging
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset, Sample
from motes.datasets.names import Endings, loose, path_parts, split_of_folder, stem_of
from motes.datasets.parsing.boxes import bounds, box_corners
from motes.datasets.parsing.remap import follow
from motes.datasets.parsing.writing import class_tokens, safe_relative_path
from motes.datasets.problems import Problems
from motes.geometry.detections import Detections
from motes.io.images import natural_key
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


class ImageId(NamedTuple):
    """An image as COCO results name it."""

    value: str


class ResultBuilder:
    """Images are known by path or id. Classes are known by name, by the dataset's id, or as None if unscored."""

    def __init__(self, source: Path, dataset: Dataset, samples: Sequence[Sample]) -> None:
        self.source, self.dataset, self.samples = source, dataset, samples
        self.problems = Problems()
        self.in_fractions = False
        self._images: dict[str | ImageId, int] = {}
        self._classes: dict[str | int | None, int] = {}
        self._table = array("d")
        self._corners = array("d")
        self._uncertainty = array("d")

    def image(self, key: str | ImageId) -> int:
        return self._images.setdefault(key, len(self._images))

    def add(
        self, image: int, class_key: str | int | None, score: float, points: Sequence[float], uncertainty: object = None
    ) -> None:
        """Add a box x1, y1, x2, y2, or an outline x, y, x, y, ...

        Another tool's `uncertainty` may be anything, so it is kept only if every box has a number from 0 to 1.
        """
        if not math.isfinite(score + sum(points)):
            raise ValueError("the score and the coordinates must be finite")
        if len(points) == 8:
            self._corners.extend((len(self._table) // 7, *points))
        if uncertainty is not None:
            with suppress(ValueError):
                if 0 <= (number := float(str(uncertainty).replace(",", "."))) <= 1:
                    self._uncertainty.append(number)
        label = self._classes.setdefault(class_key, len(self._classes))
        self._table.extend((image, label, score, *(points if len(points) == 4 else bounds(points))))

    def resolve(self) -> list[Detections]:
        dataset, samples = self.dataset, self.samples
        """Each sample's detections. A dataset with no classes takes those that the results name."""
        if not dataset.classes:
            keys = sorted((key for key in self._classes if key is not None), key=lambda key: natural_key(str(key)))
            dataset = replace(dataset, classes=tuple(map(str, keys)))
        table = np.frombuffer(self._table).reshape(-1, 7)
        if not len(table):
            logger.warning("%s holds no detections", self.source)
        owners = self._owners(samples)[table[:, 0].astype(np.int64)]
        labels = self._labels(dataset)[table[:, 1].astype(np.int64)]
        corners = None
        if self._corners:
            given = np.frombuffer(self._corners).reshape(-1, 9)
            corners = box_corners(table[:, 3:])
            corners[given[:, 0].astype(np.int64)] = given[:, 1:].reshape(-1, 4, 2)
        uncertain = len(self._uncertainty) == len(table) > 0
        kept = np.flatnonzero((owners >= 0) & (labels >= ANY_CLASS))
        kept = kept[np.argsort(owners[kept], kind="stable")]
        results = []
        for sample, rows in zip(
            samples, np.split(kept, np.searchsorted(owners[kept], np.arange(1, len(samples)))), strict=True
        ):
            scale = np.array(sample.size if self.in_fractions else (1, 1))
            boxes, rotated = table[rows, 3:] * np.tile(scale, 2), None if corners is None else corners[rows] * scale
            uncertainty = np.frombuffer(self._uncertainty)[rows] if uncertain else None
            results.append(
                Detections(boxes, table[rows, 2], labels[rows], dataset.classes, rotated, uncertainty=uncertainty)
            )
        return results

    def _owners(self, samples: Sequence[Sample]) -> np.ndarray:
        """The position in `samples` of each image that the results name, or -1."""
        claims = _claims(list(self._images), samples)
        owners = np.full(len(self._images), -1)
        holder: dict[int, tuple[tuple[int, int], str | ImageId]] = {}
        # The closest matches go first, so that `a.txt` falls to a.jpg once `a.png.txt` has gone to a.png.
        for key, (candidates, closeness) in sorted(claims.items(), key=lambda claim: claim[1][1], reverse=True):
            free = [index for index in candidates if index not in holder or holder[index][0] == closeness]
            if len(free) > 1:
                first, second = (samples[index].name for index in free[:2])
                raise MotesError(f"{self.source}: results for {_show(key)} could be of {first} or of {second}")
            if free and holder.setdefault(free[0], (closeness, key))[1] != key:
                both = f"{_show(holder[free[0]][1])} and {_show(key)}"
                raise MotesError(f"{self.source}: results for both {both} could be of {samples[free[0]].name}")
            owners[self._images[key]] = free[0] if free else -1
        unknown = [key for key, index in self._images.items() if owners[index] < 0]
        if unknown and len(unknown) == len(owners):
            example = samples[0].name + (f" (id {samples[0].source_id})" if samples[0].source_id is not None else "")
            raise MotesError(
                f"{self.source} matches no image of the split: it has {_show(unknown[0])}, and the split has {example}"
            )
        if unknown:
            logger.warning(
                "left out the results for %d images not in the split, such as %s", len(unknown), _show(unknown[0])
            )
        return owners

    def _labels(self, dataset: Dataset) -> np.ndarray:
        """The position in the dataset's classes of each class that the results name, or less than ANY_CLASS."""
        known: dict[object, int] = {None: ANY_CLASS}
        # This benchmark's rules, and so its result files, make one class of two.
        if dataset.benchmark == "tinyperson":
            known |= dict.fromkeys((1, 2, "person", "sea-person", "earth-person"), 0)
        classes = dataset.classes
        for keys in (map(loose, class_tokens(classes)), map(loose, classes), classes, dataset.class_ids):
            known |= {key: position for position, key in enumerate(keys)}
        followed = follow(dataset, [key for key in self._classes if key is not None])
        known |= {key: ANY_CLASS - 1 if now is None else classes.index(now) for key, now in followed.items()}
        labels = {key: known.get(key, known.get(loose(str(key)), ANY_CLASS - 1)) for key in self._classes}
        unknown = [key for key, label in labels.items() if label < ANY_CLASS and key not in followed]
        listed = ", ".join(map(str, unknown[:10]))
        # An unknown number means that the classes are counted differently, and then the known ones are wrong too.
        if unknown and (len(unknown) == len(labels) or isinstance(unknown[0], int)):
            own = ", ".join(map("{} {}".format, dataset.class_ids[:20], classes, strict=False))
            raise MotesError(f"{self.source} has classes that the dataset lacks ({listed}); the dataset has {own}")
        if unknown:
            logger.warning("left out the detections of %d classes that the dataset lacks: %s", len(unknown), listed)
        return np.array(list(labels.values()), np.int64)


def _show(key: str | ImageId) -> str:
    return f"image id {key.value}" if isinstance(key, ImageId) else key


def _claims(
    keys: list[str | ImageId], samples: Sequence[Sample]
) -> dict[str | ImageId, tuple[list[int], tuple[int, int]]]:
    """For each key, the samples that it may mean, and how closely: in steps of the path, then by exactness."""
    by_id = defaultdict(list)
    for index, sample in enumerate(samples):
        # With no ids in the dataset, tools use the image's stem, as a number if it is one.
        by_id[_plain(sample.path.stem if sample.source_id is None else str(sample.source_id))].append(index)
    paths = [path_parts(safe_relative_path(sample.path.absolute().as_posix())) for sample in samples]
    by_name, by_stem = Endings(paths), Endings([(*path[:-1], stem_of(path[-1])) for path in paths])

    def claim(key: str | ImageId) -> tuple[list[int], tuple[int, int]]:
        if isinstance(key, ImageId) and (_plain(key.value) in by_id or key.value.isdigit()):
            return by_id.get(_plain(key.value), []), (1, 3)
        steps = path_parts(safe_relative_path(key.value if isinstance(key, ImageId) else key))
        tries = by_stem.find((*steps[:-1], stem_of(steps[-1]))), by_stem.find(steps), by_name.find(steps)
        closeness, found = max(((agreed, exactness), found) for exactness, (found, agreed) in enumerate(tries))
        # train/0001.jpg is not val/0001.jpg.
        if found and len(steps) > closeness[0]:
            theirs, ours = steps[-closeness[0] - 1 :][:1], paths[found[0]][-closeness[0] - 1 :][:1]
            if len({split_of_folder(theirs), split_of_folder(ours)} - {None}) > 1:
                return [], closeness
        return [index for index in found if samples[index].name.count("/") == len(steps) - 1] or found, closeness

    return {key: claim(key) for key in keys}


def _plain(image_id: str) -> str:
    return image_id.lstrip("0") if image_id.isdigit() else image_id
