"""The pieces in which training images are decoded: whole photos, and windows of rasters too large to hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Annotations, Sample
from motes.datasets.discovery.area import extents
from motes.geometry.oriented import corners_to_rectangle
from motes.io.area import overlaps
from motes.io.reader import Window
from motes.models.network import IGNORED
from motes.training.data.gsd import sample_scale

# Beyond this side, after any shrinking, an image is cut into windows.
LARGEST_SIDE = 4096
_OVERLAP = 128


@dataclass(frozen=True)
class Patch:
    """A window of a sample, stored at `size` pixels and enlarged by `zoom` when crops are cut from it.

    Shrinking happens on decoding, where it can average and saves memory. Enlarging happens on cropping.
    """

    sample: Sample
    window: Window
    size: tuple[int, int]
    zoom: float

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    def longest_object(self) -> float:
        """The longest side of any object of the sample, in the network's pixels."""
        boxes = self.sample.annotations.boxes[~self.sample.annotations.ignored]
        return float((boxes[:, 2:] - boxes[:, :2]).max(initial=0)) * self.zoom * self.size[0] / self.window.width

    def objects(self, oriented: bool) -> tuple[np.ndarray, np.ndarray]:
        """Rectangles (N, 5) in stored pixels, and labels (N,), of all that touches the patch."""
        return self.place(self.sample.annotations, oriented)

    def place(self, annotations: Annotations, oriented: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """As `objects`, for any boxes in the sample's pixels."""
        origin, extent = np.array(self.window[:2]), np.array(self.window[2:])
        boxes = annotations.boxes
        touching = ((boxes[:, 2:] > origin) & (boxes[:, :2] < origin + extent) & (boxes[:, 2:] > boxes[:, :2])).all(1)
        rectangles = _rectangles(annotations, touching, oriented)
        factor = np.array(self.size) / extent
        rectangles[:, :2] = (rectangles[:, :2] - origin) * factor
        rectangles[:, 2:4] *= factor
        return rectangles, np.where(annotations.ignored, IGNORED, annotations.labels)[touching]


def _rectangles(annotations: Annotations, rows: np.ndarray, oriented: bool) -> np.ndarray:
    if oriented and annotations.corners is not None and rows.any():
        return np.array(corners_to_rectangle(annotations.corners[rows]), np.float64)
    low, high = annotations.boxes[rows, :2], annotations.boxes[rows, 2:]
    return np.column_stack([(low + high) / 2, high - low, np.zeros(len(low))])


def cut_patches(samples: Sequence[Sample], card: ModelCard, gsd: float | None = None) -> list[Patch]:
    return [patch for sample in samples for patch in _patches(sample, sample_scale(sample, card, gsd))]


def _patches(sample: Sample, scale: float) -> Iterator[Patch]:
    shrink = min(scale, 1.0)
    for left, top, width, height in extents(sample):
        for (y, rows), (x, columns) in product(_spans(height, shrink), _spans(width, shrink)):
            size = max(1, round(columns * shrink)), max(1, round(rows * shrink))
            window = Window(left + x, top + y, columns, rows)
            if overlaps(sample.area, window):
                yield Patch(sample, window, size, scale / shrink)


def _spans(length: int, shrink: float) -> list[tuple[int, int]]:
    """Starts and lengths that cover `length` source pixels, overlapping so that most objects are whole in one."""
    if length * shrink <= LARGEST_SIDE:
        return [(0, length)] if length > 0 else []
    side = round(LARGEST_SIDE / 2 / shrink)
    count = math.ceil(length / (side - _OVERLAP / shrink))
    return [(start, side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]
