"""The variants of an ablation, and the training and validation images that they share."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.image_set import ImageSet, content_hash
from motes.datasets.discovery.splitting import has_objects, lacking_validation, with_validation
from motes.models.registry import describe
from motes.training.config import flat_settings
from motes.training.holdout import warn_if_unrecorded
from motes.training.init_weights import starting_point
from motes.training.run import Request, fingerprint
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

# These may change between two attempts at one run.
_MEMORY_SETTINGS = "micro_batch", "cache_mb"
_LONGEST_FOLDER_NAME = 60


@dataclass(frozen=True)
class Variant:
    """A model and its settings.

    Attributes:
        name: The text that the user gave.
        source: The card of the trained weights that it starts from, if there are any.
        identity: Equal for variants that train alike, however their settings are spelled or ordered.
    """

    name: str
    model: str
    settings: dict[str, object]
    source: ModelCard | None
    identity: str

    @classmethod
    def parse(cls, text: str, shared: Mapping[str, object]) -> Self:
        """Read and check text such as "mote-s ldm=true", whose settings override the `shared` ones."""
        # Splitting only before a key lets a model's path hold spaces.
        model, *changes = re.split(r"\s+(?=\w+=)", text.strip())
        if not model or re.match(r"\w+=", model):
            raise MotesError(f'a variant is a model and then its settings, such as "mote-s ldm=true", not {text!r}')
        settings = {**shared, **{key: value for key, _, value in (change.partition("=") for change in changes)}}
        # Some presets start from bundled weights by default, which would give them a head start on the others.
        if settings.get("recipe", "default") == "default":
            settings.setdefault("pretrained", False)
        start = starting_point(Request(model, settings=settings))
        typed = flat_settings(start.architecture) | flat_settings(start.config)
        chosen = {key: typed.get(key, value) for key, value in settings.items() if key not in _MEMORY_SETTINGS}
        identity = [model, describe(start.architecture), chosen, start.file and content_hash(start.file)]
        return cls(" ".join(text.split()), model, settings, start.card, json.dumps(identity, sort_keys=True))

    def folder_name(self, conditions: str, seed: int) -> str:
        """A name that no run of another variant, or under other `conditions`, has."""
        digest = hashlib.sha256((self.identity + conditions).encode()).hexdigest()[:10]
        words = re.sub(r"[^A-Za-z0-9]+", "-", self.model)[-_LONGEST_FOLDER_NAME:].strip("-")
        return f"{words}-{digest}-seed{seed}"


def shared_split(dataset: Dataset, variants: Sequence[Variant], labelled: int | None, images: int | None) -> Dataset:
    """Training images, and validation images that no variant or its starting weights are trained on.

    `labelled` and `images` limit the two splits to that many evenly spread images.
    """
    trained, held_out = ImageSet(), ImageSet()
    for card in filter(None, (variant.source for variant in variants)):
        trained |= ImageSet.parse(card.trained_on)
        held_out |= ImageSet.parse(card.held_out)
        if lacking_validation(dataset):
            warn_if_unrecorded(card)
    data = with_validation(dataset, held_out - trained, trained)
    train = _spread([sample for sample in data.split("train") if sample.readable], labelled)
    candidates = [sample for sample in data.splits.get("val", []) if sample.readable]
    unseen = (trained | ImageSet.of(train)).outside(candidates)
    if not has_objects(val := _spread(unseen, images)):
        raise MotesError(
            f"{dataset.root} has no labelled validation images that none of the variants is trained on: "
            + ("raise `images`" if has_objects(unseen) else "label some more images")
        )
    if left_out := len(data.split("val")) - len(unseen):
        logger.warning("%d validation images are not scored, as they are unreadable or are trained on", left_out)
    return replace(data, splits={"train": train, "val": val})


def split_fingerprint(data: Dataset) -> str:
    """Text that changes when the images or labels of either split do."""
    return "".join(
        fingerprint(replace(data, splits={"train": samples})) + str(ImageSet.of(samples))
        for samples in (data.split("train"), data.split("val"))
    )


def _spread(samples: list[Sample], most: int | None) -> list[Sample]:
    count = min(most or len(samples), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]
