"""A validation split for a dataset that has none.

Neighbouring frames are nearly the same image, so a random split would score a model on what it was trained on. Whole
sequences are held out instead. The seed is fixed, so the same dataset always gives the same split.
"""

import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from motes.datasets.dataset import Dataset, Sample, Source
from motes.datasets.discovery.area import hold_out_block, restrict
from motes.datasets.discovery.image_set import ImageSet
from motes.datasets.names import stem_of
from motes.io.images import natural_key

logger = logging.getLogger(__name__)

FRACTION = 0.15
MOST_IMAGES = 3000
_SEED = 0
# With fewer groups than this, a finer division is tried first: two groups may be day and night.
_ENOUGH_GROUPS = 5
_ROBOFLOW_COPY = re.compile(r"(_[a-z]+)?\.rf\.\w+$", re.I)
_TIMESTAMP = re.compile(r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")
_PAUSE_SECONDS = 600

Groups = list[list[int]]


def with_validation(dataset: Dataset, held_out: ImageSet | None = None, trained: ImageSet | None = None) -> Dataset:
    """The dataset with part of its training images held out as `val`, unless it has that split or cannot be split.

    Each of the datasets that were merged into this one is split by itself.

    Args:
        held_out, trained: the two sides of an earlier split. Its images stay on their side, and only new images are
            chosen from. If that leaves no split, they are ignored.
    """
    if not (sources := lacking_validation(dataset)):
        return dataset
    by_source = defaultdict(list)
    for sample in sorted(dataset.split("train"), key=sequence_order):
        by_source[sample.source].append(sample)
    train, val = [], []
    for source, samples in by_source.items():
        split = _split(samples, held_out or ImageSet(), trained or ImageSet()) if source in sources else None
        if not split and source in sources and (held_out or trained):
            split = _split(samples, ImageSet(), ImageSet())
        train += split[0] if split else samples
        val += split[1] if split else []
    if not val:
        return dataset
    others = {name: part for name, part in dataset.splits.items() if name not in ("train", "val")}
    return replace(dataset, splits={"train": train, "val": [*dataset.splits.get("val", []), *val], **others})


def lacking_validation(dataset: Dataset) -> set[Source]:
    """The sources that have training images and no validation split. Only a merged dataset has several sources."""
    if dataset.splits.get("val") == []:
        return set()
    train, val = ({sample.source for sample in dataset.splits.get(name, [])} for name in ("train", "val"))
    return train - val


def has_objects(samples: Iterable[Sample]) -> bool:
    return any(not sample.annotations.ignored.all() for sample in samples)


def sequence_order(sample: Sample) -> tuple[object, str]:
    """A sort key that puts the frames of a sequence in order, and the copies of an image together."""
    return natural_key(_original_name(sample)), sample.name


def _original_name(sample: Sample) -> str:
    return _ROBOFLOW_COPY.sub("", stem_of(sample.name))


def _split(samples: list[Sample], held_out: ImageSet, trained: ImageSet) -> tuple[list[Sample], list[Sample]] | None:
    """The training and the validation samples."""
    cut = {sample: part for sample in samples if (part := held_out.part_of(sample)) is not None}
    strips = [strip for sample, part in cut.items() if (strip := restrict(sample, part))]
    rest = [part for sample in cut for part in held_out.outside([sample], margin=_object_size(sample))]
    whole = [sample for sample in samples if sample not in cut]
    if len(samples) == 1 and not cut and (parts := hold_out_block(samples[0])):
        rest, strips, whole = [parts[0]], [parts[1]], []
    if strips:
        logger.info("no validation split: holding out a strip of %s, beyond a buffer", strips[0].name)
    held = _choose_images(whole, held_out, trained) if len(whole) > 1 else set()
    train = [*rest, *(sample for index, sample in enumerate(whole) if index not in held)]
    val = [*strips, *(whole[index] for index in sorted(held))]
    return (train, val) if has_objects(train) and val else None


def _object_size(sample: Sample) -> float:
    boxes = sample.annotations.boxes
    return float(np.median((boxes[:, 2:] - boxes[:, :2]).max(1))) if len(boxes) else 0


def _choose_images(samples: Sequence[Sample], held_out: ImageSet, trained: ImageSet) -> set[int]:
    """The positions of the images to hold out, in samples that are in `sequence_order`."""
    names = list(map(_original_name, samples))
    kept = {index for index, sample in enumerate(samples) if sample in held_out}
    barred = {index for index, sample in enumerate(samples) if index not in kept and sample in trained}
    for side, other in ((barred, kept), (kept, barred)):  # A new copy of an image joins the image's side.
        known = {names[index] for index in side}
        side.update(index for index, name in enumerate(names) if name in known and index not in other)
    target = min(max(1, FRACTION * len(samples)), MOST_IMAGES)

    for groups in sorted(_sequences(_number_flights(names)), key=lambda groups: len(groups) < _ENOUGH_GROUPS):
        free = [group for group in groups if barred.isdisjoint(group)]
        # New frames of a held-out sequence are held out with it.
        begun = {index for group in free if not kept.isdisjoint(group) for index in group}
        held = _hold_out(samples, free, target, begun) if begun >= kept else set()
        if target / 3 <= len(held) <= len(samples) / 2:
            how = "whole sequences, told apart by folder and file name"
            break
    else:
        runs = [new for run in _runs(names, target) if (new := [i for i in run if i not in kept and i not in barred])]
        can_spare_one = len(runs) > (0 if barred else 1)
        held = _hold_out(samples, runs, target, kept) or (set(runs[-1]) if can_spare_one else set())
        how = "unbroken runs of file names"
    if held:
        logger.info("no validation split: holding out %d of %d images, in %s", len(held), len(samples), how)
    return held


def _number_flights(names: Sequence[str]) -> list[str]:
    """The names with each date and time replaced by the number of its flight, which ends at a long pause."""
    seconds = {}
    for found in filter(None, map(_TIMESTAMP.search, names)):
        with suppress(ValueError):
            seconds[found[0]] = datetime.fromisoformat("{}{}{}T{}{}{}Z".format(*found.groups())).timestamp()
    flights, flight, last = {}, 0, -math.inf
    for stamp in sorted(seconds, key=seconds.__getitem__):
        flight += seconds[stamp] - last > _PAUSE_SECONDS
        flights[stamp], last = f"{flight}_0", seconds[stamp]
    return [_TIMESTAMP.sub(lambda found: flights.get(found[0], found[0]), name, count=1) for name in names]


def _sequences(names: Sequence[str]) -> Iterator[Groups]:
    """Ways to group images, from coarse to fine: by folder, then by ever more of the start of the file's name.

    A name's last number counts frames, so it never tells sequences apart.
    """
    keys = []
    for name in names:
        folder, _, stem = name.rpartition("/")
        words = re.split(r"(\d+)", stem)
        keys.append((folder, words[0], *map("".join, zip(words[1:-2:2], words[2:-1:2], strict=True))))
    for depth in range(1, max(map(len, keys)) + 1):
        groups = defaultdict(list)
        for index, key in enumerate(keys):
            groups[key[:depth]].append(index)
        # Groups of one or two images are frames rather than sequences, unless they are folders.
        if depth > 1 and len(groups) > len(names) / 2.5:
            return
        if len(groups) > 1:
            yield list(groups.values())


def _runs(names: Sequence[str], target: float) -> Groups:
    """The images in runs, of which a few make the target. Copies of one image stay in one run."""
    length = max(1, round(target / min(4, 1 + target // 50)))
    runs, first = defaultdict(list), 0
    for index, name in enumerate(names):
        first = first if name == names[first] else index
        runs[first // length].append(index)
    return list(runs.values())


def _hold_out(samples: Sequence[Sample], groups: Groups, target: float, kept: set[int]) -> set[int]:
    """Add groups to `kept` until it has about `target` images. They take no class away from training."""

    def classes(group: list[int]) -> set[int]:
        found = (samples[index].annotations for index in group)
        return {label for labels in found for label in labels.labels[~labels.ignored].tolist()}

    draw = random.Random(_SEED)
    groups = [group for group in groups if kept.isdisjoint(group)]
    candidates = sorted(((group, classes(group)) for group in groups), key=lambda _: draw.random())
    left = Counter(label for _, present in candidates for label in present)
    left.update(classes(list(set(range(len(samples))).difference(kept, *groups))))
    held = set(kept)
    for group, present in candidates:
        near = len(held) + len(group) <= 1.25 * target and len(held) < target
        if near and (present or held) and all(left[label] > 1 for label in present):
            held.update(group)
            left.subtract(present)
    if len(held) < target / 3:
        spare = [group for group, present in candidates if present and all(left[label] > 1 for label in present)]
        unused = [group for group in spare if group[0] not in held]
        held.update(*sorted(unused, key=len)[:1])
    return held
