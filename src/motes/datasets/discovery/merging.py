"""Several sets of labels for one folder of images. They are merged where that is plainly right, or else refused."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Annotations, Dataset, Sample
from motes.datasets.names import SPLITS, loose, sample_names, split_of_file, split_of_folder
from motes.datasets.parsing.boxes import box_corners
from motes.datasets.parsing.builder import UNNAMED
from motes.utils.errors import MotesError
from motes.utils.ledger import Ledger

# Formats round their coordinates, and disagree by a pixel on where an image starts.
_SAME_WITHIN_PIXELS = 1.6


class Reading(NamedTuple):
    """All that one format's reader found.

    Attributes:
        per_image: whether a set of labels is a folder of files, and not one file.
        rank: the position in `labels` of what named these files, or None if the user named none.
    """

    dataset: Dataset
    per_image: bool
    rank: int | None = None


@dataclass(eq=False)
class _Set:
    """One label file, or one folder of files with an image each. `classes` are those that have objects in it."""

    reading: Reading
    path: str
    classes: set[str] = field(default_factory=set)

    @property
    def has_names(self) -> bool:
        return any(name != UNNAMED and not name.isdecimal() for name in self.classes)

    def complements(self, other: _Set) -> bool:
        return self is not other and set(map(loose, self.classes)).isdisjoint(map(loose, other.classes))

    @property
    def shown(self) -> str:
        return os.path.relpath(self.path, self.reading.dataset.root)


class _Labelled(NamedTuple):
    """An image as one set labels it."""

    source: _Set
    split: str
    sample: Sample

    @property
    def objects(self) -> np.ndarray:
        return ~self.sample.annotations.ignored


def merge(readings: Sequence[Reading], ledger: Ledger) -> Dataset:
    """One dataset in which each image has one sample in a split. Raises if two sets disagree about an image.

    Two sets may label different images, or different classes of the same images, or repeat each other.
    """
    if len(readings) == 1:
        samples, sources = readings[0].dataset.samples, dict[str, str | None]()
        if all(sources.setdefault(str(x.path), x.label_file) == x.label_file for x in samples):
            return readings[0].dataset
    chosen = [part for own in _by_image(readings).values() for part in _by_split(own)]
    chosen = [_reconcile(part, ledger) for part in chosen]
    _refuse_same_places(chosen)
    sets = list({entry.source: None for part in chosen for entry in part if entry.source.classes})
    named = next((source for source in sets if source.has_names), None)
    for source in (source for source in sets if named and not source.has_names and source.reading.rank is None):
        if named and (source.reading is not named.reading or UNNAMED in source.classes):
            raise _ask(named, source, "cannot be merged, since only the first names its classes")
    used = [x.dataset for x in readings if any(source.reading is x for source in sets)] or [readings[0].dataset]
    return _combined(used, chosen)


def _by_image(readings: Sequence[Reading]) -> dict[str, list[_Labelled]]:
    sets: dict[tuple[int, str], _Set] = {}
    images = defaultdict(list)
    for position, reading in enumerate(readings):
        for split, samples in reading.dataset.splits.items():
            for sample in samples:
                file, labels = sample.label_file or "", sample.annotations
                path = os.path.dirname(file) if reading.per_image else file  # noqa: PTH120
                source = sets.get((position, path)) or sets.setdefault((position, path), _Set(reading, path or "."))
                source.classes.update(reading.dataset.classes[x] for x in set(labels.labels[~labels.ignored].tolist()))
                images[str(sample.path)].append(_Labelled(source, split, sample))
    return images


def _by_split(entries: list[_Labelled]) -> list[list[_Labelled]]:
    """An image's entries for each of its splits. Labels that name no split follow those that name one."""
    if len(entries) == 1:
        return [entries]
    entries = [entry for entry in entries if entry.sample.label_file] or entries[:1]
    held_out = {entry.sample.label_file: entry.split for entry in entries if entry.split != "train"}
    parts = defaultdict(list)
    for entry in entries:
        file, split = entry.sample.label_file or "", entry.split
        if held_out and file not in held_out:
            path = Path(os.path.relpath(file, entry.source.reading.dataset.root))
            names_train = (split_of_file(path.stem) or split_of_folder(path.parent.parts)) == "train"
            split = "train" if names_train else next(iter(held_out.values()))
        parts[split].append(entry._replace(split=split))
    return list(parts.values())


def _reconcile(entries: list[_Labelled], ledger: Ledger) -> list[_Labelled]:
    """The entries whose labels together are the image's."""
    if len(entries) == 1:
        return entries
    kept: list[_Labelled] = []
    for entry in sorted(entries, key=lambda x: (-(x.source.reading.rank or 0), not x.source.has_names)):
        rival = next((other for other in kept if not entry.source.complements(other.source)), None)
        file, count = entry.sample.label_file or "", len(entry.objects)
        if any(_repeats(entry, other) for other in kept):
            if count:
                ledger.not_needed(file, "labelled the same in another file", "object", count)
        elif rival is None:
            kept.append(entry)
        elif entry.source.reading.rank != rival.source.reading.rank:
            ledger.leave_out(file, "its image is labelled again in a file that `labels` names later", "object", count)
        else:
            raise _ask(rival.source, entry.source, f"label {entry.sample.path.name} differently")
    return kept


def _ask(first: _Set, second: _Set, how: str) -> MotesError:
    root = first.reading.dataset.root
    if first is second:
        return MotesError(f"two files in {first.path} {how}: remove one of them")
    names = [source.shown for source in (first, second)]
    if names[0] == names[1]:  # Two formats in one folder.
        return MotesError(
            f"the {first.reading.dataset.format} and the {second.reading.dataset.format} files in {first.path} {how}: "
            "pass `labels` with any one file of the set to use"
        )
    return MotesError(
        f"{root} has several sets of labels, and {names[0]} and {names[1]} {how}: pass `labels` with the one to use, "
        "or with several, of which the last counts where they share a class"
    )


def _refuse_same_places(chosen: list[list[_Labelled]]) -> None:
    """Sets of different classes may yet be the same objects under other names, or the plots around them."""
    counts: dict[tuple[_Set, _Set], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for first, second in (pair for part in chosen for pair in combinations(part, 2)):
        boxes = [entry.sample.annotations.boxes[entry.objects] for entry in (first, second)]
        if first.source.reading.rank == second.source.reading.rank and all(map(len, boxes)):
            import shapely

            smaller, larger = sorted(boxes, key=lambda own: float(np.median((own[:, 2:] - own[:, :2]).prod(axis=1))))
            centres = shapely.points((smaller[:, :2] + smaller[:, 2:]) / 2)
            covered = np.unique(shapely.STRtree(shapely.box(*larger.T)).query(centres)[0])
            counts[first.source, second.source] += len(covered), min(map(len, boxes))
    for sources, (covered, total) in counts.items():
        if 2 * covered > total:
            raise _ask(*sources, "have boxes of different classes in the same places")


def _repeats(first: _Labelled, second: _Labelled) -> bool:
    """Whether two entries have the same objects. Class names count only if both sets have them."""
    by_name = (first.source.has_names and second.source.has_names) or first.source.reading is second.source.reading
    codes: dict[str, int] = {}
    rows = []
    for entry in (first, second):
        labels, classes = entry.sample.annotations, entry.source.reading.dataset.classes
        names = [loose(classes[label]) * by_name for label in labels.labels[entry.objects].tolist()]
        boxes = labels.boxes[entry.objects].clip(0, np.tile(entry.sample.size, 2))
        rows.append(np.column_stack([boxes, [10 * codes.setdefault(name, len(codes)) for name in names]]))
    if len(rows[0]) != len(rows[1]):
        return False
    if (np.abs(rows[0] - rows[1]) <= _SAME_WITHIN_PIXELS).all():
        return True
    from scipy.spatial import KDTree

    return all(KDTree(a).query(b, p=np.inf)[0].max() <= _SAME_WITHIN_PIXELS for a, b in (rows, rows[::-1]))


def _combined(datasets: list[Dataset], chosen: list[list[_Labelled]]) -> Dataset:
    ids: dict[str, int] = {}
    for dataset in datasets:
        for name, class_id in zip(dataset.classes, dataset.class_ids, strict=True):
            ids.setdefault(name, max(class_id, max(ids.values(), default=class_id - 1) + 1))
    positions = {name: position for position, name in enumerate(ids)}
    sources = {entry.source.reading.dataset for part in chosen for entry in part}
    tables = {x: np.array([*(positions.get(name, ANY_CLASS) for name in x.classes), ANY_CLASS]) for x in sources}
    oriented = any(dataset.oriented for dataset in datasets)

    def joined(part: list[_Labelled]) -> Annotations:
        own = [entry.sample.annotations for entry in part]
        labels = [tables[entry.source.reading.dataset][x.labels] for entry, x in zip(part, own, strict=True)]
        corners = [box_corners(x.boxes) if x.corners is None else x.corners for x in own if oriented]
        # Lines and stated areas belong to one file.
        alone = own[0] if len(own) == 1 else replace(own[0], areas=None, lines=None)
        boxes, ignored = np.concatenate([x.boxes for x in own]), np.concatenate([x.ignored for x in own])
        rotated = np.concatenate(corners) if oriented else None
        return Annotations(boxes, np.concatenate(labels), ignored, rotated, alone.areas, alone.lines)

    splits = {}
    for split in SPLITS:
        if parts := [part for part in chosen if part[0].split == split]:
            named = zip(parts, sample_names([part[0].sample.path for part in parts]), strict=True)
            splits[split] = [replace(part[0].sample, name=name, annotations=joined(part)) for part, name in named]
    return replace(
        datasets[0],
        classes=tuple(ids),
        class_ids=tuple(ids.values()),
        splits=splits,
        oriented=oriented,
        benchmark=datasets[0].benchmark if len(datasets) == 1 else None,
        points=any(dataset.points for dataset in datasets),
    )
