"""Planning a batch of crops: where each piece comes from, and where its objects land.

This is the half of augmentation that deals with boxes. It runs on the CPU, so that the size of the target table is
known without asking the device. `render` is the half that deals with pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from motes.models.network import IGNORED, PADDING
from motes.training.config import TrainConfig
from motes.training.data.cache import CacheContents

# A cut object with less than this fraction left is ignored, which is not the same as background.
LEAST_VISIBLE = 0.3
# An oriented box cannot be trimmed to what is left of it, so more must be left.
LEAST_VISIBLE_ORIENTED = 0.6
_LEAST_ROWS = 32


class Plan(NamedTuple):
    """B crops of four pieces each (top left, top right, bottom left, bottom right), and their T targets.

    Attributes:
        seams: (B, 2) the x and y where the pieces meet.
        warps: (4 B, 8) the 2x3 matrix from crop to patch pixels, then the patch's width and height.
        starts: (4 B,) the patch's first pixel in the cache.
        colours: (B, bands + 1, bands) a matrix on the bands, and an offset in the last row.
        images, rectangles, labels: the columns of `Targets`. T is a power of two.
    """

    seams: np.ndarray
    warps: np.ndarray
    starts: np.ndarray
    colours: np.ndarray
    images: np.ndarray
    rectangles: np.ndarray
    labels: np.ndarray


class CropSampler:
    """Draws plans from the cache's current contents. The config must have no setting left at None."""

    def __init__(self, contents: CacheContents, config: TrainConfig, bands: int, oriented: bool) -> None:
        assert config.crop and config.batch and config.scale_jitter
        self.contents, self._config, self._bands, self._oriented = contents, config, bands, oriented
        self._crop, self._batch, self._zoom = config.crop, config.batch, config.scale_jitter
        self._owners = np.repeat(np.arange(len(contents.starts)), np.diff(contents.bounds))
        self._centres = np.ascontiguousarray(contents.rectangles[:, :2].T)
        self._radii = np.hypot(*contents.rectangles[:, 2:4].T) / 2
        self._patch_weights = np.cumsum(contents.sizes.prod(1) * contents.zooms**2)
        classes = contents.labels - IGNORED
        self._object_weights = np.cumsum(np.where(classes > 0, np.bincount(classes)[classes] ** -config.balance, 0.0))

    def plan(self, seed: Sequence[int]) -> Plan:
        random = np.random.default_rng(seed)
        seams = np.round(random.uniform(0.25, 0.75, (self._batch, 2)) * self._crop)
        seams[random.random(self._batch) >= self._config.mosaic] = self._crop
        later = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)
        low = np.where(later, seams[:, None], 0).reshape(-1, 2)
        high = np.where(later, self._crop, seams[:, None]).reshape(-1, 2)

        patches, anchors = self._anchors(random, len(low))
        zooms = self.contents.zooms[patches] * self._zoom ** random.uniform(-1, 1, len(low))
        rotations = self._rotations(random, len(low))
        backward = rotations.transpose(0, 2, 1) / zooms[:, None, None]
        # The anchor falls anywhere in the piece, which then slides as far onto the patch as it can.
        half, sizes = (high - low) / 2, self.contents.sizes[patches]
        centres = anchors + _times(backward, half * random.uniform(-0.8, 0.8, half.shape))
        reach = _times(np.abs(backward), half)
        centres = np.clip(centres, np.minimum(reach, sizes - reach), np.maximum(reach, sizes - reach))
        shifts = centres - _times(backward, low + half)

        warps = np.column_stack([np.dstack([backward, shifts]).reshape(-1, 6), sizes])
        pieces, rectangles, labels = self._objects(
            *self._near(patches, centres, reach), patches, rotations, zooms, shifts, low, high
        )
        return Plan(
            seams.astype(np.float32),
            warps.astype(np.float32),
            self.contents.starts[patches].astype(np.int64),
            self._colours(random).astype(np.float32),
            *_padded(pieces // 4, rectangles, labels),
        )

    def _anchors(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each piece a patch, and a point of it that the piece must show."""
        patches = _draw(random, self._patch_weights, count)
        anchors = random.random((count, 2)) * self.contents.sizes[patches]
        if len(self._object_weights) and self._object_weights[-1] > 0:
            focused = random.random(count) < self._config.focus
            objects = _draw(random, self._object_weights, int(focused.sum()))
            patches[focused], anchors[focused] = self._owners[objects], self.contents.rectangles[objects, :2]
        return patches, anchors

    def _rotations(self, random: np.random.Generator, count: int) -> np.ndarray:
        """(count, 2, 2) mirrorings and rotations, from a patch's axes to the crop's."""
        quarters = random.integers(1 if self._config.upright else 4, size=count)
        angles = np.radians(90 * quarters + random.uniform(-1, 1, count) * self._config.degrees)
        mirror = np.where(self._config.flip & (random.random(count) < 0.5), -1, 1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.stack([cos * mirror, -sin, sin * mirror, cos], 1).reshape(-1, 2, 2)

    def _colours(self, random: np.random.Generator) -> np.ndarray:
        """Changes in units of each band's spread, so that they suit any kind of image."""

        def jitter(amount: float, bands: int = 1) -> np.ndarray:
            return random.uniform(-amount, amount, (self._batch, 1, bands)) * self._config.colour

        grey = np.full((self._bands, self._bands), 1 / self._bands)
        matrix = (grey + (np.eye(self._bands) - grey) * (1 + jitter(0.4))) * np.exp(jitter(0.3))
        return np.concatenate([matrix, jitter(0.4) + jitter(0.08, self._bands)], 1)

    def _near(self, patches: np.ndarray, centres: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a piece and a row of the contents that it may show: a quick filter before the exact test."""
        bounds = self.contents.bounds
        counts = bounds[patches + 1] - bounds[patches]
        pieces = np.repeat(np.arange(len(patches)), counts)
        rows = np.arange(len(pieces)) + np.repeat(bounds[patches] - np.cumsum(counts) + counts, counts)
        for axis in (0, 1):
            apart = np.abs(self._centres[axis][rows] - centres[:, axis][pieces])
            near = apart <= reach[:, axis][pieces] + self._radii[rows]
            pieces, rows = pieces[near], rows[near]
        return pieces, rows

    def _objects(
        self,
        pieces: np.ndarray,
        rows: np.ndarray,
        patches: np.ndarray,
        rotations: np.ndarray,
        zooms: np.ndarray,
        shifts: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The piece, rectangle and label of everything that the pieces show."""
        contents = self.contents
        source, labels = contents.rectangles[rows], contents.labels[rows]
        centres, sizes, angles = source[:, :2], source[:, 2:4], source[:, 4]

        # What a patch's own edge cuts off is as lost as what a piece's edge does.
        half = _enclosing_half(sizes, angles)
        start, end = np.maximum(centres - half, 0), np.minimum(centres + half, contents.sizes[patches[pieces]])
        visible = (end - start).prod(1) / (2 * half).prod(1)
        if not self._oriented:
            centres, sizes = (start + end) / 2, end - start

        rotations, zooms = rotations[pieces], zooms[pieces, None]
        centres, sizes = _times(rotations, centres - shifts[pieces]) * zooms, sizes * zooms
        x, y = _times(rotations, np.stack([np.cos(angles), np.sin(angles)], 1)).T
        angles = np.arctan2(y, x)
        half = _enclosing_half(sizes, angles)
        start, end = np.maximum(centres - half, low[pieces]), np.minimum(centres + half, high[pieces])
        visible *= (end - start).clip(0).prod(1) / (2 * half).prod(1)

        labels = np.where(visible < (LEAST_VISIBLE_ORIENTED if self._oriented else LEAST_VISIBLE), IGNORED, labels)
        trimmed = np.column_stack([(start + end) / 2, end - start, np.zeros(len(end))])
        whole = np.column_stack([centres, sizes, angles])
        rectangles = np.where((self._oriented & (labels >= 0))[:, None], whole, trimmed)
        shown = visible > 0
        return pieces[shown], rectangles[shown], labels[shown]


def _padded(images: np.ndarray, rectangles: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Fill the table to a power of two. Padding repeats real rows, so that it does not pile up on one cell."""
    rows = max(_LEAST_ROWS, 1 << (len(labels) - 1).bit_length())
    rectangles = np.resize(rectangles if len(labels) else [1, 1, 1, 1, 0], (rows, 5))
    labels = np.concatenate([labels, np.full(rows - len(labels), PADDING)])
    return np.resize(images, rows).astype(np.int64), rectangles.astype(np.float32), labels.astype(np.int64)


def _draw(random: np.random.Generator, cumulative_weights: np.ndarray, count: int) -> np.ndarray:
    return np.searchsorted(cumulative_weights, random.random(count) * cumulative_weights[-1], "right")


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return matrices[:, :, 0] * vectors[:, :1] + matrices[:, :, 1] * vectors[:, 1:]


def _enclosing_half(sizes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Half the width and height of the horizontal boxes around rotated ones."""
    return (sizes * np.abs(np.cos(angles))[:, None] + sizes[:, ::-1] * np.abs(np.sin(angles))[:, None]) / 2
