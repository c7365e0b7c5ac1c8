"""A seeded sample of windows and objects, so that the work does not grow with the images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from motes.datasets.dataset import Annotations
from motes.datasets.parsing.boxes import box_corners
from motes.drawing.images import viewable
from motes.inspection.spectra import band_shares
from motes.io.reader import ImageReader, Pixels, Window
from motes.report.crops import window_around
from motes.utils.errors import ImageError

MOST_OBJECTS = 256
_LONGEST_PATCH = 512
_LEAST_DATA_IN_PATCH = 0.9
_TRIES = 32
_SHORTEST_SIDE = 8
# An overview shows at most this many pixels of its image each way, which bounds the work for a large raster.
_OVERVIEW_SPAN, _OVERVIEW_SIDE = 8192, 1600


@dataclass(frozen=True, eq=False)
class View:
    """A window of the image `name`, as it is shown.

    Attributes:
        picture: (H, W, 3) uint8, shrunk if the window is large.
        outlines: (N, 4, 2) the corners of the objects, in the pixels of `picture`. None without labels.
        cover: (H, W, 2) float32, 1 on objects and 1 on background. Ignored regions and missing data are neither.
    """

    name: str
    window: Window
    picture: np.ndarray
    outlines: np.ndarray | None
    cover: np.ndarray

    def grey(self) -> Tensor:
        """(H, W) from 0 to 1."""
        return torch.from_numpy(cv2.cvtColor(self.picture, cv2.COLOR_RGB2GRAY)) / 255

    def place(self, corners: np.ndarray) -> np.ndarray:
        """(N, 4, 2) from the image's pixels to those of `picture`."""
        return _placed(corners, self.window, self.picture.shape[1::-1])


class Overview(NamedTuple):
    """A `window` around a view, which is the whole image unless that is huge, as (H, W, 3) uint8 `pixels`."""

    window: Window
    pixels: np.ndarray
    is_whole: bool


def overview(reader: ImageReader, view: View) -> Overview:
    whole = Window(0, 0, reader.width, reader.height)
    centre = np.add(view.window[:2], np.divide(view.window[2:], 2))
    window = window_around(centre, np.maximum(view.window[2:], _OVERVIEW_SPAN), whole)
    width, height = (max(1, round(side * min(1, _OVERVIEW_SIDE / max(window[2:])))) for side in window[2:])
    return Overview(window, viewable(reader.read(window, (width, height))).copy(), window == whole)


def corners_of(boxes: np.ndarray, corners: np.ndarray | None) -> np.ndarray:
    return box_corners(boxes) if corners is None else corners


def draw_views(
    picture: ImageReader,
    name: str,
    region: Window,
    labels: Annotations | None,
    *,
    span: int,
    side: int,
    count: int,
    random: np.random.Generator,
) -> Iterator[View]:
    """Up to `count` windows of `span` pixels in `region`, shown at no more than `side`.

    A window lies around an object that no earlier one holds or, failing that, anywhere that is mostly data.
    """
    size = np.minimum(region[2:], span)
    shown = np.maximum(1, size * min(1, side / size.max())).round().astype(int)
    if shown.min() < _SHORTEST_SIDE:
        raise ImageError(f"{picture.name}: a window of {size[0]} x {size[1]} pixels is too small to have a spectrum")
    boxes = np.zeros((0, 4)) if labels is None else labels.boxes[~labels.ignored]
    centres = random.permutation((boxes[:, :2] + boxes[:, 2:]) / 2)
    room = math.ceil(region.width * region.height / size.prod())
    drawn, tries = 0, min(count, room) * (_TRIES if room > 1 else 1)
    for attempt in range(tries):
        least_data = 0.5 if not len(centres) and attempt < tries // 2 else 0
        window = window_around(centres[0], size, region) if len(centres) else _anywhere(size, region, random)
        centres = centres[1:][((centres[1:] < window[:2]) | (centres[1:] > size + window[:2])).any(1)]
        pixels = picture.read(window, (int(shown[0]), int(shown[1])))
        if pixels.valid is None or pixels.valid.mean() > least_data:
            yield _view(name, window, pixels, labels)
            if (drawn := drawn + 1) == min(count, room):
                return
    if not drawn:
        raise ImageError(f"{picture.name}: none of the windows that were tried holds any data")


def object_energies(
    picture: ImageReader, region: Window, labels: Annotations, random: np.random.Generator
) -> np.ndarray:
    """(N, 3) for a sample of the objects: the size, and the high band's share in the box and in a random patch.

    The patch has the box's shape. A share is NaN where the pixels are flat or a tenth of them is missing.
    """
    boxes = labels.boxes[~labels.ignored].clip(0, (picture.width, picture.height) * 2)
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
    rows = []
    for box in random.permutation(boxes)[:MOST_OBJECTS]:
        sides = box[2:] - box[:2]
        size = np.minimum(sides.round().clip(1, _LONGEST_PATCH).astype(int), region[2:])
        windows = window_around(box[:2] + sides / 2, size, region), _anywhere(size, region, random)
        rows.append([math.sqrt(sides.prod()), *(_high_share(picture.read(window)) for window in windows)])
    return np.reshape(rows, (-1, 3))


def _high_share(pixels: Pixels) -> float:
    values = pixels.values.astype(np.float64)
    if pixels.valid is not None:
        # Where white marks missing data, many a box has a few such pixels.
        if pixels.valid.mean() < _LEAST_DATA_IN_PATCH:
            return math.nan
        values[~pixels.valid] = values[pixels.valid].mean(0)
    shares = band_shares(torch.from_numpy(values).permute(2, 0, 1))
    return math.nan if shares is None else float(shares[2])


def _anywhere(size: np.ndarray, region: Window, random: np.random.Generator) -> Window:
    return Window(*(region[:2] + random.integers(0, region[2:] - size, endpoint=True)).tolist(), *size.tolist())


def _placed(corners: np.ndarray, window: Window, size: tuple[int, ...]) -> np.ndarray:
    return (corners - window[:2]) * np.divide(size, window[2:])


def _view(name: str, window: Window, pixels: Pixels, labels: Annotations | None) -> View:
    picture = viewable(pixels).copy()  # Or it would keep the whole photo alive.
    size = picture.shape[1::-1]
    cover = np.zeros((*picture.shape[:2], 2), np.float32)
    outlines = None
    if labels is not None:
        corners = _placed(corners_of(labels.boxes, labels.corners), window, size)
        spans = np.hstack([np.floor(corners.min(1)), np.ceil(corners.max(1))]).clip(0, size * 2).astype(int)
        inside = (spans[:, 2:] > spans[:, :2]).all(1)
        outlines = corners[inside & ~labels.ignored]
        cover[..., 1] = 1
        for ignored in (True, False):
            for x1, y1, x2, y2 in spans[inside & (labels.ignored == ignored)]:
                cover[y1:y2, x1:x2] = not ignored, 0
        if pixels.valid is not None:
            cover[~pixels.valid] = 0
    return View(name, window, picture, outlines, cover)
