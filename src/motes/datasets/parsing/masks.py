"""The objects in a mask, as shapes."""

import base64
import io
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

MAX_MASK_PIXELS = 1 << 28
TOO_LARGE = f"the mask is over the limit of {MAX_MASK_PIXELS:,} pixels"
SEPARATE_PATCHES = "its parts do not touch, so each is an object"


class Patch(NamedTuple):
    """The `kind` and `points` of a Shape, and a pixel (row, column) that belongs to it."""

    kind: str
    points: list[float]
    pixel: tuple[int, int]


def connected(mask: np.ndarray) -> np.ndarray:
    """Number the patches of a (height, width) mask from 1. Pixels that meet at a corner are connected."""
    from scipy.ndimage import label

    return np.asarray(label(mask, np.ones((3, 3)))[0])


def patches(numbered: np.ndarray, outlines: bool) -> Iterator[Patch]:
    """The box around the pixels of each number above 0, or with `outlines` the corners of each row's end pixels."""
    from scipy.ndimage import find_objects

    for number, window in enumerate(find_objects(numbered), 1):
        if window is None:
            continue
        (rows, columns), own = window, numbered[window] == number
        pixel = rows.start, columns.start + int(own[0].argmax())
        if not outlines:
            yield Patch("box", [columns.start, rows.start, columns.stop, rows.stop], pixel)
            continue
        ys = np.flatnonzero(own.any(axis=1))
        sides = columns.start + own[ys].argmax(axis=1), columns.stop - own[ys, ::-1].argmax(axis=1)
        corners = [np.column_stack([xs, rows.start + ys + below]) for xs in sides for below in (0, 1)]
        yield Patch("outline", np.concatenate(corners).ravel().tolist(), pixel)


def decode_png(text: str) -> np.ndarray:
    """The pixels that are not transparent in a PNG, given in Base64 or as a data URL. Raises ValueError."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2])), formats=["PNG"]) as image:
            return np.asarray(image.convert("RGBA").getchannel("A")) > 0
    except OSError, SyntaxError, Image.DecompressionBombError:
        raise ValueError("the mask is not a valid PNG") from None


def decode_brush(data: list[int], width: int, height: int) -> np.ndarray:
    """Label Studio's run-length code of an RGBA image, as its pixels that are not transparent. Raises ValueError.

    The bits give the number of values, their size, and four sizes for a run's length. Each run then has a flag for
    whether one value repeats, a choice of those sizes, its length less one, and its value or values.
    """
    bits, position = format(int.from_bytes(bytes(data)), f"0{8 * len(data)}b"), 0

    def take(count: int) -> int:
        nonlocal position
        if (position := position + count) > len(bits):
            raise ValueError("the brush mask is cut short")
        return int(bits[position - count : position], 2)

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * width * height:
        raise ValueError(f"the brush mask is not of {width} x {height} pixels")
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(TOO_LARGE)
    mask, start = np.zeros(width * height, bool), 0
    while start < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            # Alpha is every fourth value, so these are the pixels whose alpha lies in the run.
            if take(value_bits):
                mask[start // 4 : (start + step) // 4] = True
            start += step
    return mask.reshape(height, width)
