"""The mean and standard deviation of each band of the training images."""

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

_WINDOWS = 24
_WINDOW_SIDE = 512


@dataclass(frozen=True)
class BandStats:
    """Each band's mean and standard deviation (spread), as fractions of the largest possible value."""

    means: tuple[float, ...]
    spreads: tuple[float, ...]
    eight_bit: bool
    georeferenced: bool


@dataclass(frozen=True)
class _WindowValues:
    values: np.ndarray
    eight_bit: bool
    georeferenced: bool


def band_stats(samples: Sequence[Sample]) -> BandStats:
    """From windows around objects in evenly spread samples, since much of a large raster may be empty."""
    positions = np.linspace(0, len(samples), _WINDOWS, endpoint=False)
    # A photo decodes whole, so all windows of one sample are read together.
    visits = [(samples[row], [at % 1 for at in same]) for row, same in groupby(positions, int)]
    results = [
        x for seen in prefetch(lambda visit: _read_windows(*visit), visits, usable_cores(), _WINDOWS) for x in seen
    ]
    windows = [window for window in results if isinstance(window, _WindowValues) and len(window.values)]
    if not windows:
        cause = next((str(error) for error in results if isinstance(error, ImageError)), "they hold no data")
        raise MotesError(f"cannot read the training images: {cause}")
    counts = [window.values.shape[1] for window in windows]
    bands = max(counts) if set(counts) <= {1, 3} else int(np.bincount(counts).argmax())
    windows = [window for window in windows if window.values.shape[1] == bands]
    values = np.concatenate([window.values for window in windows])
    spreads = values.std(0)
    return BandStats(
        tuple(values.mean(0).tolist()),
        tuple(np.where(spreads > 1e-9, spreads, 1.0).tolist()),
        all(window.eight_bit for window in windows),
        any(window.georeferenced for window in windows),
    )


def _read_windows(sample: Sample, fractions: Sequence[float]) -> list[_WindowValues | ImageError]:
    try:
        with open_within(sample.path, sample.area) as image:
            return [_read_window(image, sample.annotations.boxes, fraction) for fraction in fractions]
    except ImageError as error:
        return [error]


def _read_window(image: ImageReader, boxes: np.ndarray, fraction: float) -> _WindowValues:
    """Values (pixels, bands) around the box that lies `fraction` of the way through the list."""
    full = np.array([image.width, image.height])
    size = np.minimum(full, _WINDOW_SIDE)
    centre = boxes[int(fraction * len(boxes)), :2] if len(boxes) else full / 2
    corner = np.clip(centre - size / 2, 0, full - size).astype(int)
    values, valid = image.read(Window(*corner.tolist(), *size.tolist()))
    values = values.reshape(-1, image.bands) if valid is None else values[valid]
    fractions = values[::7].astype(np.float64) / image.full_scale
    return _WindowValues(fractions, image.dtype == np.uint8, image.georeference is not None)
