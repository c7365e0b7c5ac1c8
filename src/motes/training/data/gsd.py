"""The ground resolution of training images, and the scale that follows from it."""

from contextlib import suppress

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Sample
from motes.io.images import open_image
from motes.utils.errors import ImageError


def ground_resolution(sample: Sample, gsd: float | None) -> float | None:
    """Metres per pixel from the image's georeference, or else `gsd`."""
    with suppress(ImageError), open_image(sample.path) as image:  # An image is named when it fails to load.
        return image.resolution(gsd)
    return gsd


def sample_scale(sample: Sample, card: ModelCard, gsd: float | None) -> float:
    return card.scale_for(sample.size, ground_resolution(sample, gsd) if card.resolution else None)
