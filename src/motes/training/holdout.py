"""Keeps validation honest from run to run: the model card records the images that were trained on and held out."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from motes.checkpoint.card import ModelCard, read_card
from motes.checkpoint.weights import MODEL_NAME
from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.image_set import UNRECORDED, ImageSet, is_complete
from motes.datasets.discovery.splitting import has_objects, lacking_validation, sequence_order, with_validation
from motes.training.few_labels import has_few_labels
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


def holds_out(dataset: Dataset, holdout: bool | None = None) -> bool:
    """Whether training takes validation images from the training split, given the setting `holdout`."""
    return bool(lacking_validation(dataset)) and (not has_few_labels(dataset) if holdout is None else holdout)


def warn_if_unrecorded(source: ModelCard | None) -> None:
    """For a run that starts from `source` and chooses its own validation images."""
    if source and not is_complete(source.trained_on):
        logger.warning(
            "the starting model does not record all its training images. If it was trained on this dataset, some may "
            "now be held out and the score too high: give the dataset a val split of images that the model never saw"
        )


def split_for_training(
    dataset: Dataset, source: ModelCard | None, folder: Path, holdout: bool | None = True
) -> Dataset:
    """The dataset with a validation split that neither this run nor the model that it starts from is trained on.

    Args:
        source: the card of the model to fine-tune.
        folder: the new run's. Images stay held out if the source, or else a run in or beside the folder, held them out.
        holdout: whether to make a validation split if there is none. None makes one unless the labels are few.
    """
    if not (holding := holds_out(dataset, holdout)) and "val" not in dataset.splits:
        logger.info(
            "%sall images are trained on and the model gets no score; the setting holdout=true holds some out",
            "there are too few labels to judge a model by, so " * (holdout is None),
        )
        return _readable(dataset)
    inherited = ImageSet.parse(source.trained_on if source else None)
    held_out, trained = ImageSet.parse(source.held_out if source else None), inherited
    if holding and not _mostly_in(held_out, dataset):
        for path, card in _runs_beside(folder):
            if _mostly_in(held_out := ImageSet.parse(card.held_out), dataset):
                logger.info("the images that %s held out stay held out", path.parent)
                trained |= ImageSet.parse(card.trained_on)
                break
        else:
            held_out = ImageSet()
    data = _readable(with_validation(dataset, held_out - inherited, trained) if holding else dataset)
    if not (val := data.splits.get("val")):
        logger.warning("no images could be held out for validation, so the model gets no score")
        return data
    if holding:
        warn_if_unrecorded(source)
    seen = inherited | ImageSet.of(data.split("train"))
    if not (repeated := [sample for sample in val if sample in seen]):
        return data
    if not has_objects(unseen := seen.outside(val)):
        logger.warning("the model trains or was trained on its validation images, so their score will be too high")
        return data
    logger.warning(
        "the model trains or was trained on %d validation images or copies of them, such as %s: they are not scored",
        len(repeated),
        repeated[0].path,
    )
    # What Motes held out itself goes back to training, so that the record of `unseen` is enough to repeat the split.
    returned = [sample for sample in _from_training(repeated, dataset) if seen.part_of(sample) is None]
    train = sorted([*data.split("train"), *returned], key=sequence_order) if returned else data.split("train")
    return replace(data, splits=data.splits | {"train": train, "val": unseen})


def recording_split(card: ModelCard, source: ModelCard | None, dataset: Dataset, data: Dataset) -> ModelCard:
    """A new run's card, with the record of `data`, which `split_for_training` made from `dataset`."""
    card = replace(card, trained_on=source.trained_on if source else "", held_out=None)
    if lacking_validation(dataset):
        card = replace(card, held_out=str(ImageSet.of(_from_training(data.splits.get("val", []), dataset))))
    return also_trained_on(card, data.split("train"))


def also_trained_on(card: ModelCard, samples: Iterable[Sample]) -> ModelCard:
    """The card of a model that has learnt from `samples` too. Any step that trains on more images must call this."""
    earlier = ImageSet.parse(UNRECORDED if card.trained_on is None else card.trained_on)
    return replace(card, trained_on=str(earlier | ImageSet.of(samples)))


def possible_splits(dataset: Dataset, card: ModelCard) -> Iterator[Dataset]:
    """The ways in which the run with this card may have split `dataset`. Its fingerprint tells which it was."""
    held_out, trained = ImageSet.parse(card.held_out), ImageSet.parse(card.trained_on)
    records = ((held_out, trained), ()) if held_out else ((),)
    for data in map(_readable, chain((with_validation(dataset, *record) for record in records), [dataset])):
        if has_objects(unseen := trained.outside(data.splits.get("val", []))):
            data = replace(data, splits=data.splits | {"val": unseen})
        yield data


def _from_training(val: list[Sample], dataset: Dataset) -> list[Sample]:
    """Those of the validation images that Motes took from the training split of `dataset`."""
    sources = lacking_validation(dataset)
    return [sample for sample in val if sample.source in sources]


def _readable(dataset: Dataset) -> Dataset:
    """Without the training images that are known to be unreadable."""
    samples = [sample for sample in dataset.split("train") if sample.readable]
    if not samples:
        raise MotesError(f"none of the training images of {dataset.root} can be read")
    return replace(dataset, splits=dataset.splits | {"train": samples})


def _mostly_in(images: ImageSet, dataset: Dataset) -> bool:
    return 2 * sum(sample in images for sample in dataset.split("train")) > len(images)


def _runs_beside(folder: Path) -> Iterator[tuple[Path, ModelCard]]:
    """The models of the runs in `folder` and in its sibling folders, newest first."""
    found = []
    for path in folder.resolve().parent.glob(f"*/{MODEL_NAME}"):
        with suppress(OSError):
            found.append((path.stat().st_mtime_ns, path))
    for _, path in sorted(found, reverse=True):
        with suppress(MotesError):
            yield path, read_card(path)
