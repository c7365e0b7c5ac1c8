"""A contact sheet: enlarged crops with outlines and captions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from motes.drawing.images import save_drawing, viewable
from motes.drawing.text import Colour, render_text, write
from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.reader import ImageReader, Window

CELL = 192
COLUMNS = 8
_LINE = 16
_GAP = 6
_CAPTION_LINES = 2
# A crop is this many times the longer side of what is outlined in it, and at least this many pixels.
_CONTEXT, _LEAST_SIDE = 2.0, 24
_PAPER, _INK = (24, 24, 24), (235, 235, 235)
_SUBPIXEL_BITS = 4


class Crop(NamedTuple):
    """Part of an image file, around some (4, 2) `outlines` in its pixels, by colour."""

    path: str
    outlines: Mapping[Colour, np.ndarray]
    captions: Sequence[str]


def save_sheet(crops: Sequence[Crop], legend: Mapping[str, Colour], out: Path) -> None:
    """Write a .jpg or .png with the crops in reading order, under a line that says what each colour means."""
    across, down = CELL + _GAP, CELL + _CAPTION_LINES * _LINE + _GAP
    head = _LINE + 2 * _GAP
    canvas = np.full((head + math.ceil(len(crops) / COLUMNS) * down, _GAP + COLUMNS * across, 3), _PAPER, np.uint8)
    for position, (meaning, colour) in enumerate(legend.items()):
        write(canvas, render_text(meaning, _LINE), _GAP + position * across, _GAP, colour)
    for position, crop in enumerate(crops):
        top, left = head + position // COLUMNS * down, _GAP + position % COLUMNS * across
        with open_image(crop.path) as image:
            canvas[top : top + CELL, left : left + CELL] = _enlarged(image, crop.outlines)
        for line, text in enumerate(crop.captions[:_CAPTION_LINES]):
            write(canvas, _fitted(text), left, top + CELL + line * _LINE, _INK)
    save_drawing(open_image(canvas), Detections.empty(), out)


def _enlarged(image: ImageReader, outlines: Mapping[Colour, np.ndarray]) -> np.ndarray:
    window = _around(outlines.values(), (image.width, image.height))
    zoom = CELL / max(window.width, window.height)
    size = max(1, round(window.width * zoom)), max(1, round(window.height * zoom))
    pixels = viewable(image.read(window, size if zoom < 1 else None))
    cell = np.full((CELL, CELL, 3), _PAPER, np.uint8)
    cell[: size[1], : size[0]] = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
    for colour, corners in outlines.items():
        # OpenCV counts from the centre of the first pixel.
        points = ((corners - window[:2]) * zoom - 0.5).clip(-CELL, 2 * CELL) * 2**_SUBPIXEL_BITS
        cv2.polylines(cell, [points.round().astype(np.int32)], True, colour, 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return cell


def _around(outlines: Iterable[np.ndarray], size: tuple[int, int]) -> Window:
    """A square around the outlines, moved and cut to lie inside the image."""
    points = np.concatenate(list(outlines))
    low, high = points.min(0), points.max(0)
    sides = np.minimum(math.ceil(max(_LEAST_SIDE, _CONTEXT * (high - low).max())), size)
    corner = ((low + high - sides) / 2).round().clip(0, size - sides).astype(int)
    return Window(*corner.tolist(), *sides.tolist())


def _fitted(text: str) -> np.ndarray:
    """One rendered line of text. A long one loses its start, since file names differ at their ends."""
    return render_text("".join(x if x.isprintable() else " " for x in text[-60:]), _LINE)[:, -CELL:]
