"""Decoded training images, kept on the device in one flat buffer.

A dataset that fits is loaded once. A larger one rolls through: the buffer has a few slots, and every `period` steps
the oldest is replaced by a load that was decoded in the background. What the cache holds depends on the seed and the
step alone, never on the clock, so a run can be repeated or resumed.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, count, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from motes.checkpoint.card import ModelCard
from motes.inference.normalize import FARTHEST, check_bands, conform, scaling
from motes.io.area import open_within
from motes.nn.devices import usable_cores
from motes.training.data.patches import Patch
from motes.utils.errors import ImageError, MotesError
from motes.utils.prefetch import prefetch

logger = logging.getLogger(__name__)

_SLOTS = 8
# How often crops cover a slot before it is replaced. Higher saves decoding, and lower shuffles better.
_REUSE = 1.5


def _file(patch: Patch) -> Path:
    return patch.sample.path


class CachedPatch(NamedTuple):
    """A patch in the cache: where its pixels start in the buffer, and its objects."""

    start: int
    patch: Patch
    rectangles: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class CacheContents:
    """The P patches that the cache holds now, and their N objects.

    Attributes:
        starts, sizes, zooms: (P,) the first pixel in the buffer, (P, 2) width and height, (P,) enlargement.
        bounds: (P + 1,) patch i owns the objects from bounds[i] up to bounds[i + 1].
        rectangles, labels: (N, 5) in the patch's pixels, and (N,).
        patches: Where each comes from.
    """

    starts: np.ndarray
    sizes: np.ndarray
    zooms: np.ndarray
    bounds: np.ndarray
    rectangles: np.ndarray
    labels: np.ndarray
    patches: Sequence[Patch]

    @classmethod
    def of(cls, cached: Sequence[CachedPatch]) -> CacheContents:
        starts, patches, rectangles, labels = zip(*cached, strict=True)
        sizes, zooms = np.array([patch.size for patch in patches]), np.array([patch.zoom for patch in patches])
        bounds = np.cumsum([0, *map(len, labels)])
        return cls(np.array(starts), sizes, zooms, bounds, np.concatenate(rectangles), np.concatenate(labels), patches)


class ImageCache:
    """Pixels are (count, bands): bytes for 8-bit data, and otherwise half floats that are already scaled.

    Args:
        megabytes: the size of the buffer.
        pixels_per_step: the pixels in a batch of crops.
        seed: one or more integers. Give each process its own.
        warn: is called for each image that cannot be read.
    """

    def __init__(
        self,
        patches: Sequence[Patch],
        card: ModelCard,
        eight_bit: bool,
        megabytes: float,
        pixels_per_step: int,
        seed: Sequence[int],
        device: torch.device,
        warn: Callable[[str], None] = logger.warning,
    ) -> None:
        self._patches, self._card, self._eight_bit, self._seed = patches, card, eight_bit, seed
        pixels = np.array([patch.pixels for patch in patches])
        capacity = int(megabytes * 2**20 / card.bands / (1 if eight_bit else 2))
        self._rolling = pixels.sum() > max(capacity, _SLOTS * pixels.max())
        self._slot = int(max(capacity // _SLOTS, pixels.max()) if self._rolling else pixels.sum())
        self._slots = _SLOTS if self._rolling else 1
        enlarged = np.average([patch.zoom**2 for patch in patches], weights=pixels)
        self.period = max(1, round(_REUSE * self._slot * enlarged / pixels_per_step))

        dtype = torch.uint8 if eight_bit else torch.float16
        self.pixels = torch.zeros(self._slots * self._slot, card.bands, dtype=dtype, device=device)
        plain = np.ones(card.bands, np.float32), np.zeros(card.bands, np.float32)
        self.gain, self.offset = (torch.from_numpy(x).to(device) for x in (scaling(card, 255) if eight_bit else plain))

        self.unreadable: set[str] = set()
        self._warn = warn
        self._held: dict[int, list[CachedPatch]] = {}
        self._contents: CacheContents | None = None
        self._loads: Iterator[list[Patch]] | None = None
        self._background = ThreadPoolExecutor(1)
        self._next_load: Future[list[tuple[Patch, np.ndarray]]] | None = None

    def at(self, step: int) -> CacheContents:
        """Bring the cache to its state for `step`. Steps must come in order, from any start."""
        oldest = step // self.period if self._rolling else 0
        if self._contents is not None and oldest in self._held and oldest - 1 not in self._held:
            return self._contents
        self._loads = self._loads or islice(self._plan_loads(), oldest, None)
        for number in range(oldest, oldest + self._slots):
            if number not in self._held:
                self._held.pop(number - self._slots, None)
                decoded = iter(self._next_load.result()) if self._next_load else self._decode(next(self._loads))
                self._held[number] = list(self._store(decoded, number % self._slots * self._slot))
        if self._rolling:
            self._next_load = self._background.submit(list, self._decode(next(self._loads)))
        cached = [entry for load in self._held.values() for entry in load]
        if not cached:
            raise MotesError("cannot read the training images: the warnings above name them")
        self._contents = CacheContents.of(cached)
        return self._contents

    def close(self) -> None:
        self._background.shutdown(cancel_futures=True)

    def _plan_loads(self) -> Iterator[list[Patch]]:
        """The patches for each slot in turn, from one shuffle of the dataset after another."""
        if not self._rolling:
            yield list(self._patches)
            return
        # A photo decodes whole and a strip across its width, so neighbouring patches stay together where a load has
        # room for several such runs.
        length = int(np.clip(self._slot / max(patch.pixels for patch in self._patches) / 4, 1, 16))
        files = (list(patches) for _, patches in groupby(self._patches, _file))
        runs = [patches[first : first + length] for patches in files for first in range(0, len(patches), length)]
        load: list[Patch] = []
        used = 0
        for epoch in count():
            order = np.random.default_rng([*self._seed, epoch]).permutation(len(runs)).tolist()
            for patch in chain.from_iterable(runs[index] for index in order):
                if used + patch.pixels > self._slot:
                    yield load
                    load, used = [], 0
                load.append(patch)
                used += patch.pixels

    def _decode(self, load: list[Patch]) -> Iterator[tuple[Patch, np.ndarray]]:
        in_order = sorted(load, key=lambda patch: (_file(patch), patch.window.top, patch.window.left))
        files = (list(patches) for _, patches in groupby(in_order, _file))
        workers = usable_cores()
        for decoded in prefetch(self._read, files, workers, 2 * workers):
            yield from decoded

    def _read(self, patches: list[Patch]) -> list[tuple[Patch, np.ndarray]]:
        """Patches of one file, as the buffer holds them. An unreadable file gives none, and one warning."""
        sample = patches[0].sample
        try:
            with open_within(sample.path, sample.area) as image:
                check_bands(image, self._card.bands)
                if (image.width, image.height) != sample.size:
                    sizes = f"{image.width}x{image.height}, but its labels are for {sample.size[0]}x{sample.size[1]}"
                    raise ImageError(f"{image.name} is {sizes}")
                read = (image.read(patch.window, patch.size) for patch in patches)
                values = [self._convert(conform(x, image.full_scale, self._card), image.full_scale) for x in read]
                return list(zip(patches, values, strict=True))
        except ImageError as error:
            if str(sample.path) not in self.unreadable:
                self.unreadable.add(str(sample.path))
                self._warn(f"{error}; training continues without it")
            return []

    def _convert(self, values: np.ndarray, full_scale: float) -> np.ndarray:
        if self._eight_bit:
            eight = values if values.dtype == np.uint8 else (values * (255 / full_scale)).round().clip(0, 255)
            return np.require(eight, np.uint8, ["C", "W"])
        gain, offset = scaling(self._card, full_scale)
        return (values * gain + offset).clip(-FARTHEST, FARTHEST).astype(np.float16)

    def _store(self, decoded: Iterator[tuple[Patch, np.ndarray]], start: int) -> Iterator[CachedPatch]:
        for patch, values in decoded:
            self.pixels[start : start + patch.pixels] = torch.from_numpy(values).flatten(0, 1)
            yield CachedPatch(start, patch, *patch.objects(self._card.oriented))
            start += patch.pixels
