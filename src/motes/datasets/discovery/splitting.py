"""A validation split for a dataset that has none.

Neighbouring frames are nearly the same picture, so a random split scores a model on what it was trained on. Whole
sequences are held out instead. The seed is fixed, so that training and a later evaluation agree.
"""

import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.area import hold_out_block
from motes.datasets.names import stem_of
from motes.io.images import natural_key

logger = logging.getLogger(__name__)

SHARE = 0.15
MOST_IMAGES = 3000
_SEED = 0
# With fewer groups than this, a finer division is tried first: two groups may be day and night.
_ENOUGH_GROUPS = 5
_ROBOFLOW_COPY = re.compile(r"(_[a-z]+)?\.rf\.\w+$", re.I)
_TIMESTAMP = re.compile(r"(?<!\d)(20\d\d)[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")
_PAUSE_SECONDS = 600

Groups = list[list[int]]


def with_validation(dataset: Dataset) -> Dataset:
    """The dataset with part of its training images held out as `val`, unless it has that split or cannot be split."""
    samples = dataset.splits.get("train", [])
    if "val" in dataset.splits or not samples:
        return dataset
    if len(samples) == 1:
        if not (parts := hold_out_block(samples[0])):
            return dataset
        logger.info("no validation split: holding out a strip of %s, beyond a buffer", samples[0].name)
        return replace(dataset, splits=dataset.splits | {"train": [parts[0]], "val": [parts[1]]})
    names = [_ROBOFLOW_COPY.sub("", stem_of(sample.name)) for sample in samples]
    order = sorted(range(len(samples)), key=lambda index: (natural_key(names[index]), samples[index].name))
    samples, names = [samples[index] for index in order], [names[index] for index in order]
    target = min(max(1, SHARE * len(samples)), MOST_IMAGES)

    sequences = sorted(_sequences(_number_flights(names)), key=lambda groups: len(groups) < _ENOUGH_GROUPS)
    for groups in sequences:
        held = _hold_out(samples, groups, target)
        if target / 3 <= len(held) <= len(samples) / 2:
            how = "whole sequences, told apart by folder and file name"
            break
    else:
        runs = _runs(names, target)
        held = _hold_out(samples, runs, target) or (set(runs[-1]) if len(runs) > 1 else set())
        how = "unbroken runs of file names"
    if not held:
        return dataset
    logger.info("no validation split: holding out %d of %d images, in %s", len(held), len(samples), how)
    train = [sample for index, sample in enumerate(samples) if index not in held]
    val = [samples[index] for index in sorted(held)]
    others = {name: split for name, split in dataset.splits.items() if name != "train"}
    return replace(dataset, splits={"train": train, "val": val, **others})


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


def _hold_out(samples: Sequence[Sample], groups: Groups, target: float) -> set[int]:
    """Groups that come near `target` images together, hold objects, and take no class away from training."""

    def classes(group: list[int]) -> set[int]:
        found = (samples[index].annotations for index in group)
        return {label for labels in found for label in labels.labels[~labels.ignored].tolist()}

    draw = random.Random(_SEED)
    candidates = sorted(((group, classes(group)) for group in groups), key=lambda _: draw.random())
    left = Counter(label for _, present in candidates for label in present)
    held: set[int] = set()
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
