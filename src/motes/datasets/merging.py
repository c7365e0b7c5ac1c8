"""Joining several datasets into one, for training on all of them at once."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset, Source
from motes.utils.errors import MotesError


def merge_datasets(
    datasets: Sequence[Dataset], weights: Sequence[float] | None = None, partial_labels: bool = True
) -> Dataset:
    """One dataset with the images and classes of all. Classes of the same name, in any case, become one.

    Names that one dataset tells apart by case must match exactly. Every image keeps its split. If training holds
    images out, it takes them from each dataset that has no validation split.

    Args:
        weights: How often training draws from each dataset, relative to the others. By default all are equal,
            whatever their sizes.
        partial_labels: Whether a dataset's images may show unlabelled objects of the other datasets' classes. If so,
            they are not taught as background for those classes, and validation ignores such detections.
    """
    weights = [1.0] * len(datasets) if weights is None else weights
    if not datasets or len(weights) != len(datasets) or not all(0 < weight < math.inf for weight in weights):
        raise MotesError("give at least one dataset and, with `weights`, a number above 0 for each")
    first = datasets[0]
    for other in datasets:
        if other.oriented != first.oriented:
            raise MotesError(f"only one of {first.root} and {other.root} has oriented boxes, so they cannot be joined")
        if other.gsd != first.gsd:
            raise MotesError(
                f"{first.root} and {other.root} were opened with different `gsd`, so they cannot be joined"
            )

    spellings = (Counter(map(str.casefold, dataset.classes)) for dataset in datasets)
    told_apart = {name for counts in spellings for name, count in counts.items() if count > 1}

    def key(name: str) -> str:
        return name if name.casefold() in told_apart else name.casefold()

    names, ids = list(first.classes), list(first.class_ids)
    for name in (name for dataset in datasets for name in dataset.classes):
        if key(name) not in map(key, names):
            names.append(name)
            ids.append(max(ids) + 1)
    positions = {key(name): position for position, name in enumerate(names)}

    splits = defaultdict(list)
    for number, (dataset, weight) in enumerate(zip(datasets, weights, strict=True)):
        own = [positions[key(name)] for name in dataset.classes]
        source = Source(number, weight, tuple(sorted(set(range(len(names))) - set(own))) if partial_labels else ())
        renumbered = np.array([*own, ANY_CLASS])  # ANY_CLASS is -1, so it indexes the last entry.
        for split, samples in dataset.splits.items():
            for sample in samples:
                labels = replace(sample.annotations, labels=renumbered[sample.annotations.labels])
                splits[split].append(replace(sample, name=f"{number}/{sample.name}", annotations=labels, source=source))
    points = all(dataset.points for dataset in datasets)
    merged = {"classes": tuple(names), "class_ids": tuple(ids), "splits": dict(splits)}
    return replace(first, **merged, points=points, benchmark=None, origins=())  # type: ignore[arg-type]
