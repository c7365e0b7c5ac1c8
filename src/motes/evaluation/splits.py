"""Chooses the images to score, so that no score comes from a model's training images unless the user is told."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.area import restrict
from motes.datasets.discovery.image_set import ImageSet, is_complete
from motes.datasets.discovery.splitting import has_objects, lacking_validation, with_validation

logger = logging.getLogger(__name__)

EVERY_IMAGE = "all"


class Scored(NamedTuple):
    """The dataset with the split to score, that split's name, and how many of its images a model was trained on."""

    dataset: Dataset
    split: str
    trained_images: int


def choose_split(dataset: Dataset, split: str | None, cards: Sequence[tuple[str, ModelCard]]) -> Scored:
    """The split that the user asked for, or else val, test, or the images that no model was trained on.

    Training images are left out of val and test, unless no others are left, or the dataset is a public benchmark.

    Args:
        cards: the name and card of each model to score. Saved predictions have none.
    """
    trained = ImageSet()
    for _, card in cards:
        trained |= ImageSet.parse(card.trained_on)
    name = {"valid": "val", "validation": "val"}.get(split, split) if split else _default_split(dataset, bool(cards))
    if name == EVERY_IMAGE:
        samples = dataset.samples
    elif name == "val" and lacking_validation(dataset):
        samples = _held_out(dataset, cards)
    else:
        samples = dataset.split(name)
    models = " or ".join(model for model, _ in cards)
    if (repeated := sum(sample in trained for sample in samples)) and name not in ("train", EVERY_IMAGE):
        if not has_objects(unseen := trained.outside(samples)):
            name = name if name in dataset.splits else "train"
        elif not dataset.benchmark:
            level = logging.WARNING if name in dataset.splits else logging.INFO
            logger.log(level, "left out %d of %d images, since %s was trained on them", repeated, len(samples), models)
            samples, repeated = unseen, 0
    if repeated:
        logger.warning(
            "%s was trained on %d of these %d images, so the score is higher than it will be on new ones%s",
            *(models, repeated, len(samples), ": label some more to measure that" * (repeated == len(samples))),
        )
    others = {} if name == EVERY_IMAGE else dataset.splits
    return Scored(replace(dataset, splits=others | {name: samples}), name, repeated)


def _default_split(dataset: Dataset, has_model: bool) -> str:
    labelled = [name for name in ("val", "test") if has_objects(dataset.splits.get(name, []))]
    if labelled or "val" in dataset.splits or (has_model and "train" in dataset.splits):
        return (*labelled, "val")[0]
    return EVERY_IMAGE if len(dataset.splits) == 1 else "train"


def _held_out(dataset: Dataset, cards: Sequence[tuple[str, ModelCard]]) -> list[Sample]:
    """The candidates for validation in a dataset that has no such split, or was merged from one."""
    sources = lacking_validation(dataset)
    samples = [*dataset.splits.get("val", []), *(x for x in dataset.split("train") if x.source in sources)]
    for name, card in cards:
        if card.trained_on is not None and not is_complete(card.trained_on):
            logger.warning(
                "%s was fine-tuned from a model that does not record its training images. If that one was trained on "
                "this dataset, the score may be too high",
                name,
            )
    unrecorded = [name for name, card in cards if card.trained_on is None]
    if cards and not unrecorded:
        # Of a raster that was cut in two, score only the held-out part, and not the buffer beside it.
        held_out = ImageSet.parse(cards[0][1].held_out)
        parts = ((sample, held_out.part_of(sample)) for sample in samples)
        return [sample if part is None else restrict(sample, part) or sample for sample, part in parts]
    for name in unrecorded:
        logger.warning(
            "%s does not record its training images. If it was trained on this dataset, the score holds only if no "
            "image was added or removed since; if it was not, pass `split='all'`",
            name,
        )
    return with_validation(dataset).splits.get("val", samples)
