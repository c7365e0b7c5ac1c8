"""Windows of a wide, striped raster, in linear time and flat memory."""

import tempfile
from collections.abc import Callable

import numpy as np

from motes.io.reader import Window

_SLAB_BYTES = 8 << 20
_KEPT_ROWS = 8192


class StripCache:
    """Keeps the last few thousand decoded rows in a temporary file. Not thread-safe.

    A strip spans the raster's width and decodes only as a whole. Without this cache, a row of windows would either
    decode its strips once for each window, or hold memory in proportion to the width.
    """

    def __init__(
        self, decode: Callable[[Window], np.ndarray], shape: tuple[int, int, int], dtype: np.dtype, strip_rows: int
    ) -> None:
        """`decode` gives (bands, H, W) values of `dtype`, and `shape` is that of the whole raster."""
        self._decode, self._dtype = decode, dtype
        self._bands, self._height, self._width = shape
        row_bytes = self._bands * self._width * dtype.itemsize
        self._slab_rows = max(1, _SLAB_BYTES // (row_bytes * strip_rows)) * strip_rows
        self._slab_bytes = self._slab_rows * row_bytes
        self._slab_in_slot: list[int | None] = [None] * (_KEPT_ROWS // self._slab_rows + 2)
        self._file = tempfile.TemporaryFile(prefix="motes-")  # noqa: SIM115 - until close()

    def read(self, window: Window) -> np.ndarray:
        """(bands, height, width) values."""
        values = np.empty((self._bands, window.height, window.width), self._dtype)
        rows, columns = window.slices
        for index in range(rows.start // self._slab_rows, (rows.stop - 1) // self._slab_rows + 1):
            top = index * self._slab_rows
            part = self._slab(index)[:, max(0, rows.start - top) : rows.stop - top, columns]
            first = max(0, top - rows.start)
            values[:, first : first + part.shape[1]] = part
        return values

    def close(self) -> None:
        self._file.close()

    def _slab(self, index: int) -> np.ndarray:
        top, slot = index * self._slab_rows, index % len(self._slab_in_slot)
        height, offset = min(self._slab_rows, self._height - top), slot * self._slab_bytes
        if self._slab_in_slot[slot] != index:
            self._slab_in_slot[slot] = None
            self._file.seek(offset)
            self._file.write(self._decode(Window(0, top, self._width, height)).data)
            self._file.flush()
            self._slab_in_slot[slot] = index
        return np.memmap(self._file, self._dtype, "r", offset, (self._bands, height, self._width))
