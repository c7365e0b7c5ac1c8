"""A training batch as the network sees it."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from motes.datasets.dataset import ANY_CLASS
from motes.drawing.boxes import legend, outline
from motes.drawing.images import save_pixels, viewable
from motes.drawing.text import render_text, write
from motes.geometry.detections import Detections
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.io.reader import Pixels

# Crops are never shrunk, which would hide small objects. Fewer are shown instead.
_MOST_CROPS, _MOST_PIXELS = 16, 1920**2
_LEAST_SIDE = 256
_GAP, _LEGEND_WIDTH, _TEXT = 6, 280, 20
_HATCH = 8


def save_batch(
    crops: np.ndarray,
    targets: Sequence[np.ndarray],
    classes: Sequence[str],
    out: Path,
    means: Sequence[float] = (0,),
    spreads: Sequence[float] = (1,),
) -> None:
    """Write the first crops side by side as a .jpg or .png, with objects outlined and ignored regions hatched.

    Args:
        crops: (B, bands, H, W), scaled as `(value - mean) / spread`.
        targets: the three columns of `models.network.Targets`: crops (T,), rectangles (T, 5) and labels (T,).
        means, spreads: of each band, to give the crops their colours back.
    """
    count = max(1, min(len(crops), _MOST_CROPS, _MOST_PIXELS // math.prod(crops.shape[2:])))
    mean, spread = (np.array(by_band[:3], np.float32)[:, None, None] for by_band in (means, spreads))
    values = crops[:count, :3] * spread + mean
    # One stretch for all crops, so that the changes of brightness between them show.
    shown = viewable(Pixels(np.concatenate(values.transpose(0, 2, 3, 1))))
    zoom = math.ceil(_LEAST_SIDE / max(crops.shape[2:]))
    tiles = np.split(cv2.resize(shown, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST), count)

    homes, rectangles, labels = targets
    corners = rectangle_to_corners(rectangles.astype(float)) * zoom
    turned = rectangles[labels >= 0, 4].any()
    marks = Detections(enclosing(corners), np.ones(len(labels)), labels, tuple(classes), corners if turned else None)
    columns, (height, width) = math.ceil(count**0.5), np.add(tiles[0].shape[:2], _GAP)
    sheet = np.zeros((math.ceil(count / columns) * height - _GAP, columns * width + _LEGEND_WIDTH, 3), np.uint8)
    for at, tile in enumerate(tiles):
        _hatch(tile, corners[(homes == at) & (labels == ANY_CLASS)])
        outline(tile, marks[(homes == at) & (labels >= 0)])
        sheet[at // columns * height :, at % columns * width :][: len(tile), : tile.shape[1]] = tile
    margin = sheet[:, -_LEGEND_WIDTH:]
    legend(margin, marks[(homes < count) & (labels >= 0)], _TEXT)
    write(margin, render_text("Hatched: ignored", _TEXT), _TEXT // 4, len(margin) - 3 * _TEXT // 2, (170, 170, 170))
    save_pixels(sheet, out)


def _hatch(tile: np.ndarray, regions: np.ndarray) -> None:
    inside = np.zeros(tile.shape[:2], np.uint8)
    for corners in (regions - 0.5).round().astype(np.int32):
        cv2.fillConvexPoly(inside, corners, (1,))
    y, x = np.nonzero(inside)
    tile[y, x] = np.where((x + y)[:, None] % _HATCH < 2, 220, tile[y, x] // 2)
