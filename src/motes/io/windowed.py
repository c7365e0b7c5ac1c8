"""What the readers of large files share: any window can be read at any size, in bounded memory."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from motes.io.pixels import masked, resize
from motes.io.reader import ImageReader, Pixels, Window
from motes.utils.errors import ImageError

MAX_RASTER_SIDE = 2_000_000
MAX_BLOCK_BYTES = 2 << 30
_PIECE_SIDE = 2048


class WindowedReader(ImageReader):
    """A file whose tiles or strips are decoded separately.

    Attributes:
        overviews: the factors by which the file's own reduced copies are smaller.
        is_striped: whether each block spans the image's width.
    """

    overviews: Sequence[int] = ()
    is_striped = False

    @abstractmethod
    def _stored_pixels(self, window: Window, step: int = 1) -> Pixels:
        """A window of the pixels as they are stored. `step` is 1, or one of `overviews`."""

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        window = self.orientation.stored(self._inside(window), self.width, self.height)
        size = self.orientation.size(*size) if size else (window.width, window.height)
        if window.width * window.height > max(size[0] * size[1], _PIECE_SIDE**2):
            return self.orientation.apply(self._shrink(window, size))
        return self.orientation.apply(resize(self._stored_pixels(window), size))

    def _shrink(self, window: Window, size: tuple[int, int]) -> Pixels:
        """Average a large window piece by piece. The pieces' edges fall within half a source pixel of their place."""
        ratio = min(window.width / size[0], window.height / size[1])
        # Overviews are often made by dropping pixels, so one is used only if it leaves some averaging to do.
        step = max((factor for factor in self.overviews if 2 * factor <= ratio), default=1)
        side = _PIECE_SIDE * step
        piece_width = window.width if self.is_striped else side
        values, valid = np.empty((size[1], size[0], self.bands), self.dtype), np.ones(size[::-1], bool)
        for rows, top, height in _pieces(window.top, window.height, size[1], side * side / piece_width):
            for columns, left, width in _pieces(window.left, window.width, size[0], piece_width):
                part = self._stored_pixels(Window(left, top, width, height), step)
                part = resize(part, (columns.stop - columns.start, rows.stop - rows.start))
                values[rows, columns], valid[rows, columns] = part.values, True if part.valid is None else part.valid
        return masked(values, valid)

    def _check_limits(self, block_bytes: int, needed_bytes: int, file_bytes: int) -> None:
        if max(self.width, self.height) > MAX_RASTER_SIDE:
            size = f"{self.width:,} x {self.height:,}"
            raise ImageError(f"{self.name}: {size} pixels is over the limit of {MAX_RASTER_SIDE:,} a side")
        if block_bytes > MAX_BLOCK_BYTES:
            raise ImageError(f"{self.name}: its blocks are over the limit of 2 GiB each; save it as a tiled TIFF")
        # Reading would find the truncation too, but perhaps only after hours.
        if needed_bytes > file_bytes:
            raise ImageError(f"{self.name}: the file is truncated: it has {file_bytes:,} bytes of {needed_bytes:,}")


def _pieces(start: int, length: int, shrunk: int, longest: float) -> Iterator[tuple[slice, int, int]]:
    """Cut a span into pieces: the place of each among the `shrunk` pixels, and its start and length in the source."""
    count = min(shrunk, math.ceil(length / longest))
    for first, last in pairwise(shrunk * piece // count for piece in range(count + 1)):
        begin, end = round(first * length / shrunk), round(last * length / shrunk)
        yield slice(first, last), start + begin, end - begin
