"""A first look at the training images: their bands, and the spread of their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from motes.datasets.dataset import Sample
from motes.io.area import open_within
from motes.io.reader import ImageReader, Window
from motes.nn.devices import usable_cores
from motes.utils.errors import ImageError, MotesError
from motes.utils.prefetch import prefetch

_LOOKS = 24
_WINDOW = 512


@dataclass(frozen=True)
class Survey:
    """Means and spreads are per band, as shares of full scale."""

    means: tuple[float, ...]
    spreads: tuple[float, ...]
    eight_bit: bool
    georeferenced: bool


@dataclass(frozen=True)
class _Look:
    values: np.ndarray
    eight_bit: bool
    georeferenced: bool


def survey(samples: Sequence[Sample]) -> Survey:
    """From windows around objects in evenly spread samples, since much of a large raster may be empty."""
    positions = np.linspace(0, len(samples), _LOOKS, endpoint=False)
    # A photo decodes whole, so all the looks at one sample share it.
    visits = [(samples[row], [at % 1 for at in same]) for row, same in groupby(positions, int)]
    results = [x for seen in prefetch(lambda visit: _looks(*visit), visits, usable_cores(), _LOOKS) for x in seen]
    looks = [look for look in results if isinstance(look, _Look) and len(look.values)]
    if not looks:
        cause = next((str(error) for error in results if isinstance(error, ImageError)), "they hold no data")
        raise MotesError(f"cannot read the training images: {cause}")
    counts = [look.values.shape[1] for look in looks]
    bands = max(counts) if set(counts) <= {1, 3} else int(np.bincount(counts).argmax())
    looks = [look for look in looks if look.values.shape[1] == bands]
    values = np.concatenate([look.values for look in looks])
    spreads = values.std(0)
    return Survey(
        tuple(values.mean(0).tolist()),
        tuple(np.where(spreads > 1e-9, spreads, 1.0).tolist()),
        all(look.eight_bit for look in looks),
        any(look.georeferenced for look in looks),
    )


def _looks(sample: Sample, shares: Sequence[float]) -> list[_Look | ImageError]:
    try:
        with open_within(sample.path, sample.area) as picture:
            return [_look(picture, sample.annotations.boxes, share) for share in shares]
    except ImageError as error:
        return [error]


def _look(picture: ImageReader, boxes: np.ndarray, share: float) -> _Look:
    """Values (pixels, bands) around the box that lies `share` of the way through the list."""
    full = np.array([picture.width, picture.height])
    size = np.minimum(full, _WINDOW)
    centre = boxes[int(share * len(boxes)), :2] if len(boxes) else full / 2
    corner = np.clip(centre - size / 2, 0, full - size).astype(int)
    values, valid = picture.read(Window(*corner.tolist(), *size.tolist()))
    values = values.reshape(-1, picture.bands) if valid is None else values[valid]
    shares = values[::7].astype(np.float64) / picture.full_scale
    return _Look(shares, picture.dtype == np.uint8, picture.georeference is not None)
