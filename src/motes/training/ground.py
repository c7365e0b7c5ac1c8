"""The ground resolution of training images, and the scale that follows from it."""

from contextlib import suppress

from motes.data.dataset import Sample
from motes.data.images import open_picture
from motes.errors import ImageError
from motes.models.card import ModelCard


def ground_resolution(sample: Sample, gsd: float | None) -> float | None:
    """Metres a pixel by the image's georeference, or else `gsd`."""
    with suppress(ImageError), open_picture(sample.path) as picture:  # An image is named when it fails to load.
        return picture.georeference.resolution if picture.georeference else gsd
    return gsd


def sample_scale(sample: Sample, card: ModelCard, gsd: float | None) -> float:
    return card.scale_for(sample.size, ground_resolution(sample, gsd) if card.resolution else None)
