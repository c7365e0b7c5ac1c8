"""Parts of images for a page."""

import base64

import cv2
import numpy as np
from numpy.typing import ArrayLike

from motes.io.reader import Window


def window_around(centre: np.ndarray, size: ArrayLike, within: Window) -> Window:
    """A window of `size` (a side, or width and height) with its centre at x, y, moved and cut to lie `within`."""
    size = np.minimum(within[2:], size)
    corner = (centre - size / 2).round().clip(within[:2], np.add(within[:2], within[2:]) - size)
    return Window(*map(int, (*corner, *size)))


def jpeg_url(pixels: np.ndarray) -> str:
    """(H, W, 3) uint8 RGB as a data URL."""
    encoded = cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 85])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"
