"""JPEG tiles of an image at every zoom level, with the user's choice of bands and contrast."""

import hashlib
import math
import threading
import time
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from motes.io.images import open_image
from motes.io.pixels import crop, resize
from motes.io.reader import Pixels, Window
from motes.utils.errors import MotesError
from motes.utils.files import atomic

TILE = 512  # As in page/tiles.js.
_OVERVIEW_BYTES = 100e6
# An overview that takes longer to make is kept on disk.
_SLOW_SECONDS = 3
_PERCENTILES = (0.1, 50, 99.9)
_SAMPLE_GRID, _SAMPLE_SIDE = 5, 128
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


class Display(NamedTuple):
    """How values become colours.

    Attributes:
        bands: the one band to show in grey, or the three to show as red, green and blue. Empty means the first.
        contrast: the factor by which differences from the image's median are enlarged.
        brightness: added to every value, where 1 is the way from black to white.
    """

    bands: tuple[int, ...] = ()
    contrast: float = 1.0
    brightness: float = 0.0


class TiledImage:
    """An open image. A pixel of a tile of level L averages 2**L source pixels each way. Threads may share one."""

    def __init__(self, path: Path, cache: Path) -> None:
        self.reader = reader = open_image(path)
        self._lock = threading.Lock()
        self._overview: Pixels | None = None
        size = reader.width * reader.height * reader.bands * reader.dtype.itemsize
        self._factor = 2 ** max(0, math.ceil(math.log2(size / _OVERVIEW_BYTES) / 2))
        status = path.stat()
        identity = path.resolve(), status.st_mtime_ns, status.st_size
        self.version = hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
        self._overview_file = cache / f"overview-{self.version}.npy"

    def tile(self, level: int, column: int, row: int, display: Display) -> bytes:
        factor, reader = 2**level, self.reader
        left, top = column * TILE * factor, row * TILE * factor
        if left >= reader.width or top >= reader.height:
            raise MotesError("that tile lies outside the image")
        window = Window(left, top, min(TILE * factor, reader.width - left), min(TILE * factor, reader.height - top))
        size = math.ceil(window.width / factor), math.ceil(window.height / factor)
        if 1 < self._factor <= factor:
            window = Window(*(math.ceil(value / self._factor) for value in window))
            pixels = resize(crop(self._read_overview(), window), size)
        else:
            pixels = reader.read(window, size)
        return cv2.imencode(".jpg", self._colours(pixels, display)[..., ::-1], _JPEG)[1].tobytes()

    def is_blank(self, window: Window) -> bool:
        """Whether a window holds no data or one flat colour, as the corners of an orthomosaic do."""
        values = self.reader.read(window, (min(window.width, TILE), min(window.height, TILE))).values
        return bool((values == values[0, 0]).all())

    def _read_overview(self) -> Pixels:
        with self._lock:
            if self._overview is None and self._overview_file.exists():
                self._overview = Pixels(np.load(self._overview_file))
            if self._overview is None:
                width, height = (math.ceil(side / self._factor) for side in (self.reader.width, self.reader.height))
                began = time.monotonic()
                self._overview = Pixels(self.reader.read(size=(width, height)).values)
                if time.monotonic() - began >= _SLOW_SECONDS:
                    with atomic(self._overview_file) as scratch:
                        np.save(scratch, self._overview.values)
            return self._overview

    def _colours(self, pixels: Pixels, display: Display) -> np.ndarray:
        """(H, W, 1 or 3) uint8."""
        bands = list(display.bands or range(3 if self.reader.bands >= 3 else 1))
        if len(bands) not in (1, 3) or max(bands) >= self.reader.bands:
            raise MotesError(f"choose one or three of the image's {self.reader.bands} bands")
        values = pixels.values[..., bands]
        if values.dtype == np.uint8 and (display.contrast, display.brightness) == (1, 0):
            return values
        black, median, white = self._levels[:, bands]
        scaled = ((values - median) * display.contrast + median - black) / (white - black) + display.brightness
        colours = (255 * scaled).clip(0, 255).round().astype(np.uint8)
        if pixels.valid is not None:
            colours[~pixels.valid] = 0
        return colours

    @cached_property
    def _levels(self) -> np.ndarray:
        """(3, bands): black, the median and white. They come from all over the image, so that all tiles agree."""
        reader = self.reader

        def spans(length: int) -> list[tuple[int, int]]:
            if length <= 4 * TILE:
                return [(0, length)]
            return [(int(start), _SAMPLE_SIDE) for start in np.linspace(0, length - _SAMPLE_SIDE, _SAMPLE_GRID)]

        parts = []
        for (top, height), (left, width) in product(spans(reader.height), spans(reader.width)):
            values, valid = reader.read(Window(left, top, width, height))
            parts.append(values.reshape(-1, reader.bands) if valid is None else values[valid])
        sample = np.concatenate(parts)
        if not len(sample):
            sample = np.array([[0] * reader.bands, [reader.full_scale] * reader.bands])
        black, median, white = np.percentile(sample[:: len(sample) // 500_000 + 1], _PERCENTILES, axis=0)
        # A few objects on a flat background are rarer than the highest percentile.
        white = np.where(white > black, white, sample.max(0))
        if reader.dtype == np.uint8:
            black[:], white[:] = 0, 255
        elif reader.bands == 3:  # One range for red, green and blue keeps the colours.
            black[:], white[:] = black.min(), white.max()
        return np.array([black, median, np.where(white > black, white, black + 1)], np.float32)
