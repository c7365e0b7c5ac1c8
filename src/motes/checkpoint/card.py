"""The model card: what a model file holds besides its weights."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from motes.checkpoint import compat
from motes.checkpoint.calibration import Calibration
from motes.utils.errors import MotesError
from motes.utils.typed_values import as_type

FORMAT_VERSION = 3
METADATA_KEY = "motes"
UNTUNED_THRESHOLD = 0.25
THRESHOLD_DECIMALS = 6


@dataclass(frozen=True)
class ModelCard:
    """How to rebuild a network, prepare its input and interpret its output.

    Attributes:
        architecture: the family and every field of the model's config, under their stored keys.
        class_ids: each class's id in the training labels.
        band_means, band_spreads: the network sees (value / full scale - mean) / spread in each band.
        thresholds: for each class, the lowest calibrated score that prediction keeps by default.
        scale: the factor by which images are enlarged before the network sees them.
        imgsz: if set, images are resized to this longer side instead.
        resolution: metres per pixel in the training rasters, if they were georeferenced.
        largest: the longest side of any training object, in the network's pixels.
        tile: if set, the network sees only squares of this side, as it did in training.
        license: the terms under which the weights may be used.
        scores: validation metrics in percent, and the number of `images` that they cover.
        calibration: maps the network's raw scores to those that prediction gives. None leaves them as they are.
        trained_on: hashes of the images that the weights have learnt from, in this run or in one that it fine-tuned,
            as the text of an `ImageSet`. None if the file has no such record. It holds the word "unrecorded" if the
            model was fine-tuned from such a file.
        held_out: the same for the validation images that Motes chose, in a dataset that had none.
    """

    architecture: dict[str, Any]
    classes: tuple[str, ...]
    class_ids: tuple[int, ...]
    band_means: tuple[float, ...]
    band_spreads: tuple[float, ...]
    thresholds: tuple[float, ...]
    oriented: bool = False
    scale: float = 1.0
    imgsz: int | None = None
    resolution: float | None = None
    largest: float | None = None
    license: str = ""
    scores: dict[str, float] = field(default_factory=dict)
    tile: int | None = None
    trained_on: str | None = field(default=None, repr=False)
    held_out: str | None = field(default=None, repr=False)
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if not len(self.classes) == len(self.class_ids) == len(self.thresholds) > 0:
            raise ValueError("each class needs a name, an id and a threshold")
        if self.calibration and len(self.calibration.slopes) != len(self.classes):
            raise ValueError("each class needs a calibration")
        if len(self.band_means) != len(self.band_spreads) or min([self.scale, *self.band_spreads]) <= 0:
            raise ValueError("the scale and each band's spread must be above zero")
        if self.tile is not None and self.tile not in range(64, 8193, 32):
            raise ValueError("the tile must be a multiple of 32 from 64 to 8,192")

    @property
    def bands(self) -> int:
        return len(self.band_means)

    def raw_scores(self, scores: Sequence[float] | np.ndarray) -> np.ndarray:
        """(classes,) the network's own score for a calibrated score of each class, such as its threshold."""
        return self.calibration.invert(np.array(scores)) if self.calibration else np.array(scores)

    def calibrated_scores(self, raw: Sequence[float] | np.ndarray) -> np.ndarray:
        """The inverse of `raw_scores`."""
        return self.calibration.apply(np.array(raw), np.arange(len(raw))) if self.calibration else np.array(raw)

    def scale_for(self, size: tuple[int, int], resolution: float | None = None) -> float:
        """The factor by which to enlarge an image of `size` pixels, each of `resolution` metres if that is known."""
        if self.imgsz:
            return self.imgsz / max(size)
        return self.scale * (resolution / self.resolution if resolution and self.resolution else 1)

    def to_json(self) -> str:
        """Thresholds are stored as raw scores, because other programs compare them with an exported network's."""
        fields = asdict(self) | {"thresholds": self.raw_scores(self.thresholds).tolist()}
        return json.dumps({"format": FORMAT_VERSION, **compat.to_stored(fields, compat.CARD)})

    @classmethod
    def from_json(cls, text: str | None, source: object) -> Self:
        """Parse the metadata of the file `source`."""
        if text is None:
            raise MotesError(f"{source} is not a Motes model: it has no model card")
        try:
            fields = as_type(json.loads(text), dict)
            if (version := as_type(fields.pop("format", None), int)) > FORMAT_VERSION:
                raise MotesError(f"{source} has model format {version}: upgrade Motes to open it")
            card: Self = as_type(compat.from_stored(fields, compat.CARD), cls)
            if not card.calibration:
                return card
            thresholds = card.calibrated_scores(card.thresholds).round(THRESHOLD_DECIMALS)
            return replace(card, thresholds=tuple(thresholds.tolist()))
        except ValueError as error:
            raise MotesError(f"{source} has a damaged model card: {error}") from error


def read_card(path: Path) -> ModelCard:
    """The card of a safetensors model file, without reading its weights."""
    try:
        with safe_open(path, "numpy") as file:
            return ModelCard.from_json((file.metadata() or {}).get(METADATA_KEY), path)
    except (SafetensorError, OSError) as error:
        raise MotesError(f"{path} cannot be read as a model file") from error
