"""Cropping, resizing and rotating blocks of pixels."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from motes.io.reader import Pixels, Window


class Orientation(NamedTuple):
    """An image's orientation, as the steps that make it upright: first swap the axes, then mirror."""

    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def from_tag(cls, tag: object) -> Orientation:
        """From the orientation tag of EXIF and TIFF. Anything but 2 to 8 means upright."""
        return cls(tag in (5, 6, 7, 8), tag in (2, 3, 6, 7), tag in (3, 4, 7, 8))

    def size(self, width: int, height: int) -> tuple[int, int]:
        """The upright size of a stored one, or the reverse."""
        return (height, width) if self.swap else (width, height)

    def stored(self, window: Window, width: int, height: int) -> Window:
        """Where a window of the upright `width` x `height` image lies among the stored pixels."""
        left = width - window.left - window.width if self.mirror_x else window.left
        top = height - window.top - window.height if self.mirror_y else window.top
        return Window(*self.size(left, top), *self.size(window.width, window.height))

    def to_stored(self, width: int, height: int) -> np.ndarray:
        """The (3, 3) matrix from positions in the upright `width` x `height` image to stored positions."""
        x = (-1, 0, width) if self.mirror_x else (1, 0, 0)
        y = (0, -1, height) if self.mirror_y else (0, 1, 0)
        return np.array([y, x, (0, 0, 1)] if self.swap else [x, y, (0, 0, 1)], float)

    def apply(self, pixels: Pixels) -> Pixels:
        if not any(self):
            return pixels
        values, valid = pixels
        return Pixels(
            _by_four(self._upright, values), None if valid is None else self._upright(valid.view(np.uint8)) > 0
        )

    def _upright(self, values: np.ndarray) -> np.ndarray:
        if self.swap:
            values = cv2.transpose(values)
        if self.mirror_x or self.mirror_y:
            values = cv2.flip(values, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return values


def masked(values: np.ndarray, valid: np.ndarray | None) -> Pixels:
    """Blank `values`, in place, wherever they hold no data."""
    if valid is None or valid.all():
        return Pixels(values)
    values[~valid] = 0
    return Pixels(values, valid)


def finite(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """(H, W, bands) as float32 with 0 for NaN and infinity, and where any band had a number (None: everywhere)."""
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
    numbers = np.isfinite(values)
    return (values, None) if numbers.all() else (np.where(numbers, values, 0), numbers.any(axis=2))


def crop(pixels: Pixels, window: Window) -> Pixels:
    """A view of part of `pixels`."""
    valid = None if pixels.valid is None else pixels.valid[window.slices]
    return Pixels(pixels.values[window.slices], None if valid is None or valid.all() else valid)


def resize(pixels: Pixels, size: tuple[int, int] | None) -> Pixels:
    """Average down, or interpolate up, to `size` (width, height). Pixels with no data stay out of the averages."""
    height, width = pixels.values.shape[:2]
    if size is None or size == (width, height):
        return pixels
    method = cv2.INTER_AREA if size[0] <= width and size[1] <= height else cv2.INTER_LINEAR
    values = _by_four(lambda bands: cv2.resize(bands, size, interpolation=method), pixels.values)
    if pixels.valid is None:
        return Pixels(values)
    cover = cv2.resize(pixels.valid * np.uint8(255), size, interpolation=method)
    valid = cover > 127
    rim = valid & (cover < 255)
    means = values[rim] * (255 / cover[rim][:, None])
    values[rim] = means if values.dtype.kind == "f" else means.round().clip(max=np.iinfo(values.dtype).max)
    return masked(values, valid)


def _by_four(operation: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
    """OpenCV takes at most four bands, and drops the axis of a single one."""
    parts = [np.atleast_3d(operation(values[..., first : first + 4])) for first in range(0, values.shape[2], 4)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
