"""TIFF pages in a compression that GDAL lacks, above all the JPEG 2000 tiles of whole slides."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from motes.io.pixels import Orientation, masked
from motes.io.reader import Pixels, Window, check_band_count
from motes.io.tiff_layout import TIFFFILE_ERRORS
from motes.io.windowed import WindowedReader
from motes.utils.errors import ImageError, MotesError, import_extra

_APERIO_YCBCR = 33003
# In a JPEG 2000 codestream, the horizontal subsampling of the second component (ISO 15444-1, the SIZ marker).
_SUBSAMPLING_BYTE = 46


class CodecTiff(WindowedReader):
    """One page, whose tiles or strips imagecodecs decodes as they are needed."""

    def __init__(self, path: Path, offset: int | None, orientation: Orientation) -> None:
        from tifffile import TiffFile, TiffPage

        self.name, self.orientation, self._path = str(path), orientation, path
        try:
            import_extra("imagecodecs", "slides")
        except MotesError as error:
            raise ImageError(f"{path} is compressed as JPEG 2000, XR or XL, and {error}") from error
        with self._naming(), path.open("rb") as stream, TiffFile(stream, _multifile=False) as file:
            file.filehandle.seek(offset or file.pages.first.offset)
            self._page = page = TiffPage(file, index=0)
            self._decode, self._is_ycbcr = page.decode, page.compression == _APERIO_YCBCR and file.is_svs
            self._tile = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
            needed = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            self.block_pixels, self.bands = math.prod(self._tile), page.samplesperpixel
            if page.dtype not in (np.uint8, np.uint16) or not self.block_pixels:
                raise ImageError(f"{path}: with this compression, only tiles of 8 or 16 bits are read")
        self.dtype, self.full_scale = np.dtype(page.dtype), float(max(255, 2**page.bitspersample - 1))
        self.width, self.height = orientation.size(page.imagewidth, page.imagelength)
        self._check_limits(self.block_pixels * self.bands * self.dtype.itemsize, needed, path.stat().st_size)
        check_band_count(self)

    def _stored_pixels(self, window: Window, step: int = 1) -> Pixels:
        page, (tile_width, tile_height), (rows, columns) = self._page, self._tile, window.slices
        across, down = math.ceil(page.imagewidth / tile_width), math.ceil(page.imagelength / tile_height)
        values = np.zeros((window.height, window.width, self.bands), self.dtype)
        valid = np.ones(values.shape[:2], bool)
        with self._naming(), self._path.open("rb") as file:
            for plane, row, column in product(
                range(self.bands if page.planarconfig == 2 else 1),
                range(rows.start // tile_height, math.ceil(rows.stop / tile_height)),
                range(columns.start // tile_width, math.ceil(columns.stop / tile_width)),
            ):
                index = (plane * down + row) * across + column
                top, left = row * tile_height - rows.start, column * tile_width - columns.start
                place = slice(max(0, top), top + tile_height), slice(max(0, left), left + tile_width)
                file.seek(page.dataoffsets[index])
                if data := file.read(page.databytecounts[index]):
                    tile, part = self._decoded(data, index), values[place]
                    tile = tile[max(0, -top) :, max(0, -left) :][: part.shape[0], : part.shape[1]]
                    part[..., plane : plane + tile.shape[2]] = tile
                else:  # Scanners skip tiles of empty glass.
                    valid[place] = False
        return masked(values, valid)

    def _decoded(self, data: bytes, index: int) -> np.ndarray:
        tile = self._decode(data, index)[0][0]
        # The decoder turns subsampled YCbCr into RGB itself, but cannot tell that full-size components are YCbCr.
        if self._is_ycbcr and self.bands == 3 and data[_SUBSAMPLING_BYTE] == 1:
            return cv2.cvtColor(tile[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
        return tile

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except TIFFFILE_ERRORS as error:
            raise ImageError(f"{self.name}: the file is truncated or damaged ({error})") from error
