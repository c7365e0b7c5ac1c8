"""Rasters: files that GDAL reads in windows."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import rasterio
import rasterio.env
import rasterio.windows
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader

from motes.io.crs import GDAL_ERRORS, locate
from motes.io.pixels import Turn, masked, resize
from motes.io.raster_bands import Bands
from motes.io.reader import MAX_BANDS, Georeference, ImageReader, Pixels, Window
from motes.io.strip_cache import StripCache
from motes.utils.errors import ImageError

MAX_RASTER_SIDE = 2_000_000
MAX_BLOCK_BYTES = 2 << 30
CACHE_BYTES = 64 << 20
_PIECE_SIDE = 2048
_UPRIGHT = Turn()
# Without these GDAL fills in what a damaged JPEG block or a truncated PNG lacks.
_STRICT = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
_WITH_POSITION = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
# Looking up a coordinate system is most of the time that opening a file takes.
_PIXELS_ONLY = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_GEOREF_SOURCES": "NONE"}
_opening = threading.Lock()

# GDAL has one cache for the process, which by default grows to a twentieth of the machine's memory.
if "GDAL_CACHEMAX" not in os.environ:
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)


class Raster(ImageReader):
    """A file read by one named GDAL driver, so that a disguised VRT or web service description is never followed."""

    def __init__(self, path: Path, driver: str, turn: Turn = _UPRIGHT) -> None:
        self.name = str(path)
        self._lock = threading.Lock()
        self._spool: StripCache | None = None
        # Files beside a raster may give its position, but never pixels: GDAL opens overviews and masks with any driver.
        with self._gdal(side_files=True), _open(path, driver) as described:
            self._check(described, path.stat().st_size)
            self._crs, self._transform, no_data = described.crs, described.transform, described.nodatavals
        with self._gdal():
            self._dataset = dataset = _open(path, driver)
            self._bands = Bands(dataset, no_data)
            self._overviews = [] if dataset.tags(ns="OVERVIEWS") else dataset.overviews(1)
        self.bands, self.dtype, self.full_scale = self._bands.count, self._bands.dtype, self._bands.full_scale
        if self.bands > MAX_BANDS:
            raise ImageError(f"{path}: {self.bands} bands is over the limit of {MAX_BANDS}")
        # A map's transform refers to the stored pixels, and GIS software ignores the orientation too.
        self._turn = turn if self._transform.is_identity else _UPRIGHT
        self.width, self.height = self._turn.size(dataset.width, dataset.height)

    @cached_property
    def georeference(self) -> Georeference | None:  # type: ignore[override]
        if not self._crs or self._transform.is_identity:
            return None
        with self._gdal():
            return locate(self._transform[:6], self._crs.to_wkt(version="WKT2_2019"), self.width, self.height)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        window = self._turn.stored(self._inside(window), self.width, self.height)
        size = self._turn.size(*size) if size else (window.width, window.height)
        if window.width * window.height > max(size[0] * size[1], _PIECE_SIDE**2):
            return self._turn.apply(self._shrink(window, size))
        return self._turn.apply(resize(self._pixels(window), size))

    def close(self) -> None:
        with self._lock:
            self._dataset.close()
            if self._spool:
                self._spool.close()

    def _shrink(self, window: Window, size: tuple[int, int]) -> Pixels:
        """Average a large window piece by piece. The pieces' edges fall within half a source pixel of their place."""
        ratio = min(window.width / size[0], window.height / size[1])
        # Overviews are often made by dropping pixels, so one is used only if it leaves some averaging to do.
        step = max((factor for factor in self._overviews if 2 * factor <= ratio), default=1)
        side = _PIECE_SIDE * step
        piece_width = window.width if self._striped else side
        values, valid = np.empty((size[1], size[0], self.bands), self.dtype), np.ones(size[::-1], bool)
        for rows, top, height in _pieces(window.top, window.height, size[1], side * side / piece_width):
            for columns, left, width in _pieces(window.left, window.width, size[0], piece_width):
                part = self._pixels(Window(left, top, width, height), step)
                part = resize(part, (columns.stop - columns.start, rows.stop - rows.start))
                values[rows, columns], valid[rows, columns] = part.values, True if part.valid is None else part.valid
        return masked(values, valid)

    def _pixels(self, window: Window, step: int = 1) -> Pixels:
        # One handle serves all threads, so that they share its decoded blocks.
        with self._lock, self._gdal():
            if step == 1 and self._needs_spool(window):
                self._spool = self._spool or self._new_spool()
                planes = self._spool.read(window)
            else:
                planes = self._planes(window, step)
        return self._bands.interpret(planes)

    def _planes(self, window: Window, step: int = 1) -> np.ndarray:
        area = rasterio.windows.Window(*window)
        shape = math.ceil(window.height / step), math.ceil(window.width / step)
        planes = self._dataset.read(window=area, out_shape=shape)
        if not self._bands.has_mask:
            return planes
        return np.concatenate([planes, self._dataset.read_masks([1], window=area, out_shape=shape) > 0])

    @property
    def block_pixels(self) -> int:
        """Of a tile or strip, which is decoded whole and may be far larger than the image."""
        return int(math.prod(self._dataset.block_shapes[0]))

    @cached_property
    def _striped(self) -> bool:
        return bool(self._dataset.block_shapes[0][1] == self._dataset.width)

    def _needs_spool(self, window: Window) -> bool:
        dataset = self._dataset
        if not self._striped or window.width == dataset.width:
            return False
        rows = min(dataset.height, max(2 * window.height, dataset.block_shapes[0][0]))
        return bool(rows * dataset.width * _pixel_bytes(dataset) > CACHE_BYTES)

    def _new_spool(self) -> StripCache:
        dataset = self._dataset
        shape = dataset.count + self._bands.has_mask, dataset.height, dataset.width
        return StripCache(self._planes, shape, np.dtype(dataset.dtypes[0]), dataset.block_shapes[0][0])

    def _check(self, dataset: DatasetReader, file_bytes: int) -> None:
        if not dataset.count or "complex" in dataset.dtypes[0] or len(set(dataset.dtypes)) > 1:
            raise ImageError(f"{self.name}: bands of type {', '.join(dataset.dtypes)} cannot be read as a picture")
        if max(dataset.shape) > MAX_RASTER_SIDE:
            size = f"{dataset.width:,} x {dataset.height:,}"
            raise ImageError(f"{self.name}: {size} pixels is over the limit of {MAX_RASTER_SIDE:,} a side")
        if math.prod(dataset.block_shapes[0]) * _pixel_bytes(dataset) > MAX_BLOCK_BYTES:
            raise ImageError(f"{self.name}: its blocks are over the limit of 2 GiB each; save it as a tiled TIFF")
        # Reading would come upon the cut too, but perhaps only after hours.
        if (needed := _end_of_last_block(dataset)) > file_bytes:
            raise ImageError(f"{self.name}: the file is truncated: it has {file_bytes:,} bytes of {needed:,}")

    @contextmanager
    def _gdal(self, side_files: bool = False) -> Iterator[None]:
        """Send GDAL's messages to `logging` in this thread, and name the file in its errors."""
        try:
            with rasterio.Env(**(_WITH_POSITION if side_files else _PIXELS_ONLY), **_STRICT):
                yield
        except UnicodeError as error:
            raise ImageError(f"{self.name}: GDAL needs a raster's path and metadata to be UTF-8") from error
        except (*GDAL_ERRORS, OSError) as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            detail = " ".join(str(cause).split())
            if isinstance(error, GDAL_ERRORS):
                detail = f"the file is truncated or damaged ({detail})"
            raise ImageError(f"{self.name}: {detail}") from error


def _open(path: Path, driver: str) -> DatasetReader:
    with _opening, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # An absolute path cannot be taken for a URL.
        return rasterio.open(path.absolute(), driver=driver)


def _end_of_last_block(dataset: DatasetReader) -> int:
    """In bytes from the start of a TIFF, or 0 if unknown."""
    row, column = ((side - 1) // block for side, block in zip(dataset.shape, dataset.block_shapes[-1], strict=True))
    items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
    return sum(int(dataset.get_tag_item(item, "TIFF", dataset.count) or 0) for item in items)


def _pixel_bytes(dataset: DatasetReader) -> int:
    return int(dataset.count * np.dtype(dataset.dtypes[0]).itemsize)


def _pieces(start: int, length: int, shrunk: int, longest: float) -> Iterator[tuple[slice, int, int]]:
    """Cut a span into pieces: the place of each among the `shrunk` pixels, and its start and length in the source."""
    count = min(shrunk, math.ceil(length / longest))
    for first, last in pairwise(shrunk * piece // count for piece in range(count + 1)):
        begin, end = round(first * length / shrunk), round(last * length / shrunk)
        yield slice(first, last), start + begin, end - begin
