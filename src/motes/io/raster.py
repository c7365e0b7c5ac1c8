"""Rasters: files that GDAL reads in windows."""

import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import rasterio
import rasterio.env
import rasterio.windows
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.errors import CRSError, NotGeoreferencedWarning
from rasterio.io import DatasetReader

from motes.io.crs import GDAL_ERRORS, locate
from motes.io.pixels import Orientation
from motes.io.raster_bands import Bands
from motes.io.reader import Georeference, ImageReader, Pixels, Window, check_band_count
from motes.io.sidecars import sidecars
from motes.io.strip_cache import StripCache
from motes.io.windowed import WindowedReader
from motes.utils.errors import ImageError
from motes.utils.ledger import Ledger

CACHE_BYTES = 64 << 20
_UPRIGHT = Orientation()
# Without these GDAL fills in what a damaged JPEG block or a truncated PNG lacks.
_STRICT = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
_WITH_POSITION = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
# Looking up a coordinate system is most of the time that opening a file takes.
_PIXELS_ONLY = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_GEOREF_SOURCES": "NONE"}
_opening = threading.Lock()

# GDAL has one cache for the process, which by default grows to a twentieth of the machine's memory.
if "GDAL_CACHEMAX" not in os.environ:
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)


class Raster(WindowedReader):
    """A file read by one named GDAL driver, so that a disguised VRT or web service description is never followed."""

    def __init__(
        self, path: Path, driver: str, orientation: Orientation = _UPRIGHT, page_offset: int | None = None
    ) -> None:
        """`page_offset` is where the header of a TIFF's page is in the file, if that is not the first page."""
        self.name, self._path = str(path), path
        self._lock = threading.Lock()
        self._strips: StripCache | None = None
        # Files beside a raster may give its position, but never pixels: GDAL opens overviews and masks with any driver.
        with _naming(path, with_sidecars=True), _open(path, driver, page_offset) as described:
            self._crs, self._transform, no_data = described.crs, described.transform, described.nodatavals
            # A map's transform refers to the stored pixels, and GIS software ignores the orientation too.
            self.orientation = orientation if self._transform.is_identity else _UPRIGHT
            self.width, self.height = self.orientation.size(described.width, described.height)
            self._check(described)
        with _naming(path):
            self._dataset = dataset = _open(path, driver, page_offset)
            self._bands = bands = Bands(dataset, no_data)
            self.overviews = [] if dataset.tags(ns="OVERVIEWS") else dataset.overviews(1)
        self.bands, self.dtype, self.full_scale = bands.count, bands.dtype, bands.full_scale
        self.alpha_is_data, self.block_pixels = bands.alpha_is_data, math.prod(dataset.block_shapes[0])
        self.is_striped = dataset.block_shapes[0][1] == dataset.width
        check_band_count(self)

    @cached_property
    def georeference(self) -> Georeference | None:
        return _georeference(self._path, self._transform, self._crs, self)

    def account(self, ledger: Ledger) -> None:
        if self.alpha_is_data:
            ledger.assume(self.name, "tagged as alpha, but read as data, since it varies as an image does", "band")

    def close(self) -> None:
        with self._lock:
            self._dataset.close()
            if self._strips:
                self._strips.close()

    def _stored_pixels(self, window: Window, step: int = 1) -> Pixels:
        # One handle serves all threads, so that they share its decoded blocks.
        with self._lock, _naming(self._path):
            if step == 1 and self._needs_strip_cache(window):
                self._strips = self._strips or self._new_strip_cache()
                planes = self._strips.read(window)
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

    def _needs_strip_cache(self, window: Window) -> bool:
        dataset = self._dataset
        if not self.is_striped or window.width == dataset.width:
            return False
        rows = min(dataset.height, max(2 * window.height, dataset.block_shapes[0][0]))
        return bool(rows * dataset.width * _pixel_bytes(dataset) > CACHE_BYTES)

    def _new_strip_cache(self) -> StripCache:
        dataset = self._dataset
        shape = dataset.count + self._bands.has_mask, dataset.height, dataset.width
        return StripCache(self._planes, shape, np.dtype(dataset.dtypes[0]), dataset.block_shapes[0][0])

    def _check(self, dataset: DatasetReader) -> None:
        if not dataset.count or "complex" in dataset.dtypes[0] or len(set(dataset.dtypes)) > 1:
            raise ImageError(f"{self.name}: bands of type {', '.join(dataset.dtypes)} cannot be read as an image")
        block_bytes = math.prod(dataset.block_shapes[0]) * _pixel_bytes(dataset)
        self._check_limits(block_bytes, _end_of_last_block(dataset), self._path.stat().st_size)


def georeference_from_sidecars(path: Path, driver: str, image: ImageReader) -> Georeference | None:
    """The georeference of the upright `image`, a photo, from the files beside it."""
    with _naming(path, with_sidecars=True), _open(path, driver) as described:
        return _georeference(path, described.transform, described.crs, image)


def _georeference(path: Path, transform: Affine, crs: CRS | None, image: ImageReader) -> Georeference | None:
    if transform.is_identity:
        return None
    with _naming(path):
        # GDAL reads world files and .aux.xml, but not the .prj file that ArcGIS and drone software write.
        for file in (file for file in sidecars(path) if not crs and file.suffix.lower() == ".prj"):
            try:
                crs = CRS.from_wkt(file.read_text(encoding="utf-8-sig", errors="replace"))
            except CRSError as error:
                raise ImageError(f"{file} does not hold a coordinate system in WKT") from error
        if not crs:
            return None
        matrix = np.reshape(transform, (3, 3)) @ image.orientation.to_stored(image.width, image.height)
        return locate(tuple(matrix[:2].ravel().tolist()), crs.to_wkt(version="WKT2_2019"), image.width, image.height)


@contextmanager
def _naming(path: Path, with_sidecars: bool = False) -> Iterator[None]:
    """Send GDAL's messages to `logging` in this thread, and name the file in its errors."""
    try:
        with rasterio.Env(**(_WITH_POSITION if with_sidecars else _PIXELS_ONLY), **_STRICT):
            yield
    except UnicodeError as error:
        raise ImageError(f"{path}: GDAL needs a raster's path and metadata to be UTF-8") from error
    except (*GDAL_ERRORS, OSError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        detail = " ".join(str(cause).split())
        if isinstance(error, GDAL_ERRORS):
            detail = f"the file is truncated or damaged ({detail})"
        raise ImageError(f"{path}: {detail}") from error


def _open(path: Path, driver: str, page_offset: int | None = None) -> DatasetReader:
    with _opening, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        # An absolute path cannot be taken for a URL.
        page = f"GTIFF_DIR:off:{page_offset}:{path.absolute()}" if page_offset else None
        return rasterio.open(page or path.absolute(), driver=driver)


def _end_of_last_block(dataset: DatasetReader) -> int:
    """In bytes from the start of a TIFF, or 0 if unknown."""
    row, column = ((side - 1) // block for side, block in zip(dataset.shape, dataset.block_shapes[-1], strict=True))
    items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
    return sum(int(dataset.get_tag_item(item, "TIFF", dataset.count) or 0) for item in items)


def _pixel_bytes(dataset: DatasetReader) -> int:
    return int(dataset.count * np.dtype(dataset.dtypes[0]).itemsize)
