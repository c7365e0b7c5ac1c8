"""Images that are given as arrays."""

import numpy as np

from motes.io.pixels import Orientation, crop, finite, masked, resize
from motes.io.reader import MAX_BANDS, ImageReader, Pixels, Window
from motes.utils.errors import ImageError

# Resampling and sharpening overshoot 1, so floats count as 8-bit levels only well above it.
_UNIT_RANGE_CEILING = 2


class ArrayReader(ImageReader):
    """Pixels that need no decoding."""

    def __init__(self, pixels: Pixels, name: str) -> None:
        self._pixels = pixels
        self.name, self.dtype, self.orientation = name, pixels.values.dtype, Orientation()
        self.height, self.width, self.bands = pixels.values.shape
        self.full_scale = 1.0 if self.dtype.kind == "f" else float(np.iinfo(self.dtype).max)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        return resize(crop(self._pixels, self._inside(window)), size)


def array_pixels(array: np.ndarray) -> Pixels:
    """Interpret (H, W), (H, W, bands) or (bands, H, W) numbers, which are never changed. Four uint8 bands are RGBA."""
    if array.dtype.kind not in "buif":
        raise ImageError(f"array: expected numbers, got {array.dtype}")
    valid = ~np.asarray(_bands_last(np.ma.getmaskarray(array)).all(axis=2)) if np.ma.is_masked(array) else None
    values = _bands_last(np.asarray(np.ma.filled(array, 0)))
    if values.dtype.kind == "f":
        values, numbers = finite(values)
        valid = _both(valid, numbers)
    values = np.require(_standard_type(values), requirements=["C", "W"])
    if values.shape[2] == 4 and values.dtype == np.uint8:
        return masked(values[..., :3].copy(), _both(valid, values[..., 3] > 0))
    return Pixels(values, valid)


def _both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    return second if first is None else first if second is None else first & second


def _bands_last(array: np.ndarray) -> np.ndarray:
    if array.size and array.ndim == 2:
        return array[..., None]
    if array.size and array.ndim == 3:
        if array.shape[2] <= 4 or array.shape[2] <= min(MAX_BANDS, array.shape[0]):
            return array
        if array.shape[0] <= MAX_BANDS:
            return array.transpose(1, 2, 0)
    raise ImageError(
        f"array: expected one image, (height, width) or (height, width, 1 to {MAX_BANDS} bands), got {array.shape}"
    )


def _standard_type(values: np.ndarray) -> np.ndarray:
    """As uint8, uint16 or float32. Where the type does not say what white is, the range does."""
    if values.dtype.kind == "b":
        return values * np.uint8(255)
    if values.dtype.kind == "u" and values.itemsize <= 2:
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        levels = low >= 0 and _UNIT_RANGE_CEILING < high <= 255
        # Fractions in any number of bands but three are measurements, such as degrees, as in a float raster.
        if levels and (values.shape[2] == 3 or np.array_equal(values, values.round())):
            return values.round().astype(np.uint8)
        return values
    if low < 0 or high > 65535:
        raise ImageError(f"array: {values.dtype} values from {low} to {high}; convert them to uint8, uint16 or float32")
    return values.astype(np.uint8 if high <= 255 else np.uint16)
