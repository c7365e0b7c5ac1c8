"""The scale, crop and batch that suit a dataset and a device."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motes.datasets.dataset import Sample
from motes.training.data.gsd import ground_resolution

_SCALES = np.array([1 / 16, 1 / 8, 0.1875, 0.25, 0.375, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4])
# The smallest tenth of the objects are enlarged to about three of the finest cells, and shrunk only past twice that.
_SMALL_OBJECT = (13.0, 26.0)
_MOST_SAMPLES = 5000
_PIXELS_PER_STEP = {"cpu": 4 * 192**2, "mps": 4 * 512**2, "cuda": 32 * 512**2}
_ENOUGH_STEPS = 2000
_LEAST_LOCAL_BATCH, _LARGEST_BATCH = 2, 1024


class Sizes(NamedTuple):
    """The square root of each object's area and a typical image's longer side, in pixels of `resolution` metres."""

    objects: np.ndarray
    image: float
    resolution: float | None = None


def measure(samples: Sequence[Sample], gsd: float | None = None) -> Sizes:
    """From evenly spread samples, if there are very many. Sizes are scaled to the median ground resolution."""
    samples = samples[:: len(samples) // _MOST_SAMPLES + 1]
    # Only rasters have a georeference, so a few images tell whether it is worth opening them all.
    mapped = gsd or any(ground_resolution(sample, None) for sample in samples[:: len(samples) // 24 + 1])
    known = np.array([ground_resolution(sample, gsd) if mapped else None for sample in samples], float)
    resolution = float(np.nanmedian(known)) if mapped else None
    factors = np.nan_to_num(known / (resolution or 1), nan=1.0)
    labels = (sample.annotations for sample in samples)
    boxes = np.concatenate([x.boxes[~x.ignored] * factor for x, factor in zip(labels, factors, strict=True)])
    sides = boxes[:, 2:] - boxes[:, :2]
    image = float(np.median([max(sample.size) for sample in samples] * factors))
    return Sizes(np.sqrt(sides[(sides > 0).all(1)].prod(1)), image, resolution)


def choose_scale(measured: Sizes) -> float:
    """The factor by which to enlarge images so that their small objects can be learnt."""
    sizes = measured.objects
    if not len(sizes):
        return 1.0
    small = np.percentile(sizes, 10)
    wanted = np.clip(small, *_SMALL_OBJECT) / small
    return float(_SCALES[np.abs(np.log(_SCALES / wanted)).argmin()])


def choose_scale_jitter(measured: Sizes) -> float:
    """As much as the objects' own sizes vary, so that a few examples fill the gaps between them."""
    spread = np.log(measured.objects).std() if len(measured.objects) else 0
    return round(float(np.clip(np.exp(spread), 1.2, 2)), 2)


def choose_crop(measured: Sizes, scale: float, device_type: str) -> int:
    """The side of a training crop in the network's pixels.

    A CPU learns most from many small crops, just large enough for the large objects. A GPU needs larger ones to be
    busy. Neither gains from a crop that four whole images cannot fill.
    """
    large = np.percentile(measured.objects, 90) * scale if len(measured.objects) else 0
    image = measured.image * scale
    least, most = (512, 1024) if device_type == "cuda" else (192, 384)
    return max(64, 32 * math.ceil(min(np.clip(2 * large, least, most), 2 * image) / 32))


def choose_batch(crop: int, device_type: str, affordable: float = math.inf, whole_run: float = math.inf) -> int:
    """Crops per step, given the pixels that memory can hold and those of the whole run. More steps beat larger ones."""
    pixels = min(_PIXELS_PER_STEP[device_type], affordable, max(whole_run / _ENOUGH_STEPS, _PIXELS_PER_STEP["cpu"]))
    return int(np.clip(round(pixels / crop**2), 2, 64))


def share_batch(batch: int, processes: int, steps: float = math.inf) -> int:
    """Grow one device's batch, with which a run has `steps`, towards one for each process. Enough steps remain."""
    growth = min(max(steps / _ENOUGH_STEPS, 1), processes)
    return min(max(round(batch * growth / processes), _LEAST_LOCAL_BATCH) * processes, _LARGEST_BATCH)
