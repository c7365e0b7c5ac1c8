"""From a picture's values to the numbers that a network sees. Training and prediction share these steps."""

import cv2
import numpy as np

from motes.data.picture import Picture, Pixels
from motes.errors import ImageError
from motes.models.card import ModelCard

# ITU-R BT.601, as JPEG uses it.
LUMA = (0.299, 0.587, 0.114)


def check_bands(picture: Picture, bands: int) -> None:
    """Grey and colour convert into each other. Any other difference would need a guess at what the bands mean."""
    if picture.bands != bands and {picture.bands, bands} != {1, 3}:
        raise ImageError(f"{picture.name} has {picture.bands} bands, but the model takes {bands}")


def conform(pixels: Pixels, full_scale: float, card: ModelCard) -> np.ndarray:
    """(H, W, the card's bands) in the picture's own units, with each band's mean where there is no data."""
    values = pixels.values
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
