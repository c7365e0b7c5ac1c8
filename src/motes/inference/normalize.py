"""Normalising pixel values for a network. Training and prediction share these steps."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np

from motes.checkpoint.card import ModelCard
from motes.io.reader import ImageReader, Pixels
from motes.utils.errors import ImageError

# Scaled values stop here, since a stray one such as an undeclared -3e38 for no data would overflow in the network.
FARTHEST = 1000
# An image is in other units than the model's if all of it lies this many standard deviations from the training mean,
_FAR = 50
# or if it has more than 8 bits and its brightest value is this many times below that mean.
_DARK = 5


def check_bands(image: ImageReader, bands: int) -> None:
    """Grey and colour convert into each other. Any other difference would need a guess at what the bands mean.

    The exception is a fourth band that is tagged as alpha, since that file says that the other three are RGB.
    """
    if image.bands != bands and not {3 if image.alpha_is_data else image.bands, bands} <= {1, 3}:
        raise ImageError(f"{image.name} has {image.bands} bands, but the model takes {bands}")


class Levels(NamedTuple):
    """The median and the highest value of a tile's data, as fractions of full scale."""

    median: float
    highest: float

    @classmethod
    def of(cls, pixels: Pixels, full_scale: float) -> Self:
        sparse = pixels.values[::32, ::32] if pixels.valid is None else pixels.values[pixels.valid][::1024]
        return cls(float(np.median(sparse)) / full_scale, float(pixels.values.max()) / full_scale)


def check_levels(image: ImageReader, tiles: Sequence[Levels], card: ModelCard) -> None:
    """Refuse what the model could only see as blank: floats from 0 to 255, say, or 12 bits stored as 16."""
    mean, spread = float(np.mean(card.band_means)), max(card.band_spreads)
    highest = max((tile.highest for tile in tiles), default=0)
    far = all(abs(tile.median - mean) > _FAR * spread for tile in tiles)
    dark = image.dtype != np.uint8 and mean > spread and highest < mean / _DARK
    if highest and (far or dark):
        raise ImageError(
            f"{image.name} has values up to {highest * image.full_scale:.4g}, where the model expects "
            f"{mean * image.full_scale:.4g} give or take {spread * image.full_scale:.4g}: rescale it"
        )


def conform(pixels: Pixels, full_scale: float, card: ModelCard) -> np.ndarray:
    """(H, W, the card's bands) in the image's own units, with each band's mean where there is no data."""
    values = pixels.values[..., :3] if card.bands <= 3 else pixels.values
    if values.shape[2] != card.bands:
        conversion = cv2.COLOR_RGB2GRAY if card.bands == 1 else cv2.COLOR_GRAY2RGB
        values = cv2.cvtColor(values, conversion).reshape(*values.shape[:2], card.bands)
    if pixels.valid is None:
        return values
    means = np.multiply(card.band_means, full_scale)
    if values.dtype.kind == "u":
        means = means.round().clip(0, np.iinfo(values.dtype).max)
    return np.where(pixels.valid[..., None], values, means.astype(values.dtype))


def scaling(card: ModelCard, full_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The gain and offset, (bands,) each, for which the network sees value * gain + offset."""
    spreads = np.array(card.band_spreads)
    return (1 / (full_scale * spreads)).astype(np.float32), (-np.array(card.band_means) / spreads).astype(np.float32)
