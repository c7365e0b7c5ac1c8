"""Saves an image of any size or bit depth, with its detections, as a JPEG or PNG file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from motes.drawing.boxes import draw
from motes.geometry.detections import Detections
from motes.io.reader import ImageReader, Pixels
from motes.utils.errors import MotesError, unknown
from motes.utils.files import atomic

logger = logging.getLogger(__name__)

MAX_SIDE = 8192
MAX_DEEP_SIDE = 4096
# Full colour resolution, or lines of one pixel would lose their colour.
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 92, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
ENCODINGS = {".jpg": _JPEG, ".jpeg": _JPEG, ".png": []}
_STRETCH_PERCENTILES = (0.1, 99.9)
_STRETCH_SAMPLES = 250_000


def save_drawing(
    image: ImageReader, detections: Detections, out: Path, marks: Mapping[str, np.ndarray] | None = None
) -> None:
    save_pixels(render(image, detections, marks), out)


def render(image: ImageReader, detections: Detections, marks: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
    """(H, W, 3) uint8 of at most MAX_SIDE pixels a side, or MAX_DEEP_SIDE above three bytes a pixel."""
    limit = MAX_SIDE if image.bands * image.dtype.itemsize <= 3 else MAX_DEEP_SIDE
    size = None
    if (factor := limit / max(image.width, image.height)) < 1:
        size = max(1, round(image.width * factor)), max(1, round(image.height * factor))
        logger.info("%s is drawn at %d x %d pixels, %.0f%% of its size", image.name, *size, 100 * factor)
        scale = np.divide(size, (image.width, image.height))
        corners = None if detections.corners is None else detections.corners * scale
        detections = replace(detections, boxes=detections.boxes * np.tile(scale, 2), corners=corners)
        marks = {name: path * scale for name, path in (marks or {}).items()}
    return draw(viewable(image.read(size=size)), detections, marks)


def save_pixels(canvas: np.ndarray, out: Path) -> None:
    """Write (H, W, 3) uint8 RGB as a .jpg or .png. To save memory, this leaves `canvas` in BGR."""
    if (suffix := out.suffix.lower()) not in ENCODINGS:
        raise unknown("kind of drawing", out.suffix, ENCODINGS)
    encoded, data = cv2.imencode(suffix, cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR, canvas), ENCODINGS[suffix])
    if not encoded:
        raise MotesError(f"cannot encode {out}")
    with atomic(out) as scratch:
        scratch.write_bytes(data.data)


def viewable(pixels: Pixels) -> np.ndarray:
    """(H, W, 3) uint8 of the first three bands, or else the first. Deeper values are stretched to show their range."""
    values = pixels.values[..., : 3 if pixels.values.shape[2] >= 3 else 1]
    if values.dtype != np.uint8:
        values = _stretch(values, pixels.valid)
    return values if values.shape[2] == 3 else cv2.cvtColor(values, cv2.COLOR_GRAY2RGB)


def _stretch(values: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """One range for all bands, which keeps their colours."""
    step = max(1, round((values.shape[0] * values.shape[1] / _STRETCH_SAMPLES) ** 0.5))
    sample = values[::step, ::step] if valid is None else values[::step, ::step][valid[::step, ::step]]
    low, high = np.percentile(sample, _STRETCH_PERCENTILES).tolist() if sample.size else (0, 0)
    if high <= low:  # A few objects on a flat background.
        high = float(values.max())
    shown = np.empty(values.shape, np.uint8)
    for row, source in zip(shown, values, strict=True):
        row[:] = ((source - float(low)) * (255 / (high - low or 1))).clip(0, 255).round()
    if valid is not None:
        shown[~valid] = 0
    return shown
