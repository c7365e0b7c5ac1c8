"""Renaming, merging and leaving out classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset, Origin, Sample
from motes.datasets.names import loose, rejoined
from motes.datasets.parsing.builder import NOT_CHOSEN
from motes.datasets.parsing.writing import class_tokens
from motes.utils.errors import MotesError, unknown

_LEFT_OUT = ANY_CLASS - 1


def remap_classes(dataset: Dataset, rename: Mapping[str, str], chosen: Sequence[str] | None) -> Dataset:
    """Rename classes, all at once, then keep the `chosen`. The objects of the others become background.

    Classes keep their order and their ids. Several that merge take the place of the one whose name they get, or else
    of the first.
    """
    names = dict(zip(dataset.classes, _renamed(dataset.classes, rename), strict=True))
    places = {new: old for old, new in reversed(names.items())} | {old: old for old, new in names.items() if old == new}
    kept = [(new, own) for (old, new), own in zip(names.items(), dataset.class_ids, strict=True) if places[new] == old]
    if chosen is not None:
        offered = [new for new, _ in kept]
        wanted = {_named(name, offered) for name in rejoined(chosen, offered)}
        kept = [(name, own) for name, own in kept if name in wanted]
    positions = {name: position for position, (name, _) in enumerate(kept)}
    if tuple(positions) == tuple(names.values()) == dataset.classes:
        return dataset
    table = np.array([*(positions.get(new, _LEFT_OUT) for new in names.values()), ANY_CLASS])

    labels = np.concatenate([sample.annotations.labels for sample in dataset.samples])
    if count := int((table[labels] == _LEFT_OUT).sum()):
        dataset.ledger.not_needed(dataset.root, NOT_CHOSEN, "object", count)

    def relabelled(sample: Sample) -> Sample:
        labels = table[sample.annotations.labels]
        return replace(sample, annotations=replace(sample.annotations, labels=labels)[labels != _LEFT_OUT])

    now = (new if new in positions else None for new in names.values())
    return replace(
        dataset,
        classes=tuple(positions),
        class_ids=tuple(own for _, own in kept),
        splits={split: list(map(relabelled, samples)) for split, samples in dataset.splits.items()},
        benchmark=None,
        origins=tuple(map(Origin, dataset.classes, dataset.class_ids, now, strict=True)),
    )


def _renamed(classes: Sequence[str], rename: Mapping[str, str]) -> list[str]:
    changes: dict[str, str] = {}
    for old, new in rename.items():
        if not new.strip():
            raise MotesError(f"`rename` gives {old!r} no name: to leave a class out, list the others in `classes`")
        if changes.setdefault(_named(old, classes), new.strip()) != new.strip():
            raise MotesError(f"`rename` gives {old!r} two names")
    staying = [name for name in classes if name not in changes]
    spellings = {loose(name): name for name in (*changes.values(), *staying)}
    # A new name joins the class that it differs from only in spelling, but single letters may be glyphs.
    changes = {old: new if new in staying or len(new) == 1 else spellings[loose(new)] for old, new in changes.items()}
    return [changes.get(name, name) for name in classes]


def _named(typed: str, classes: Sequence[str]) -> str:
    alike = [typed] if typed in classes else [name for name in classes if loose(name) == loose(typed)]
    if len(alike) != 1:
        raise unknown("class", typed, classes)
    return alike[0]


def follow(dataset: Dataset, keys: Sequence[str | int]) -> dict[str | int, str | None]:
    """The new name of each class that a model or its results know by these names or ids, or None if it is left out.

    Names that are all new ones stay, since after `car=vehicle, van=car` a model that was trained so means the new car.
    """
    before = [origin.name for origin in dataset.origins]
    known: dict[str | int, str | None] = {}
    for spellings in (map(loose, class_tokens(before)), map(loose, before), before, (x.id for x in dataset.origins)):
        known.update(zip(spellings, (origin.now for origin in dataset.origins), strict=True))
    found = {key: known[own] for key in keys if (own := key if key in known else loose(str(key))) in known}
    present = set(map(loose, dataset.classes))
    unchanged = {key for key in found if isinstance(key, str) and loose(key) in present}
    uses_old_names = any(now for key, now in found.items() if key not in unchanged)
    return {key: now for key, now in found.items() if uses_old_names or key not in unchanged}
