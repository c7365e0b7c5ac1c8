"""Pictures whose pixels are all in memory."""

import cv2
import numpy as np

from motes.data.picture import Picture, Pixels, Window
from motes.errors import ImageError


def crop(pixels: Pixels, window: Window | None) -> Pixels:
    if window is None:
        return pixels
    area = np.s_[window.top : window.top + window.height, window.left : window.left + window.width]
    return Pixels(pixels.values[area], None if pixels.valid is None else pixels.valid[area])


def resize(pixels: Pixels, size: tuple[int, int] | None) -> Pixels:
    values, valid = pixels
    if size is None or size == values.shape[1::-1]:
        return pixels
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA).reshape(size[1], size[0], -1)
    return Pixels(
        values, None if valid is None else cv2.resize(valid.view(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    )


class ArrayPicture(Picture):
    def __init__(self, values: np.ndarray, name: str = "array") -> None:
        if values.ndim not in (2, 3) or not values.size:
            raise ImageError(f"{name}: expected (height, width) or (height, width, bands), got {values.shape}")
        self._pixels = Pixels(np.atleast_3d(values))
        self.name, self.dtype = name, values.dtype
        self.height, self.width, self.bands = self._pixels.values.shape
        self.full_scale = 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype).max)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        return resize(crop(self._pixels, window), size)
