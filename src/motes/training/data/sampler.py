"""Planning a batch of crops: where each piece comes from, and where its objects land.

This is the half of augmentation that deals with boxes. It runs on the CPU, so that the size of the target table is
known without asking the device. `render` is the half that deals with pixels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from motes.datasets.dataset import Annotations
from motes.models.network import IGNORED, PADDING
from motes.training.config import TrainConfig
from motes.training.data.cache import CacheContents

# A cut object with less than this fraction left is ignored, which is not the same as background.
LEAST_VISIBLE = 0.5
# An oriented box cannot be trimmed to what is left of it, so more must be left.
LEAST_VISIBLE_ORIENTED = 0.6
_LEAST_ROWS = 32
# A piece that is placed on an object should be this many times as wide and high as the object.
_ROOM = 1.25


class Plan(NamedTuple):
    """B crops of four pieces each (top left, top right, bottom left, bottom right), and their T targets.

    Attributes:
        seams: (B, 2) the x and y where the pieces meet.
        warps: (4 B, 8) the 2x3 matrix from crop to patch pixels, then the patch's width and height.
        starts: (4 B,) the patch's first pixel in the cache.
        colours: (B, bands + 1, bands) a matrix on the bands, and an offset in the last row.
        images, rectangles, labels: the columns of `Targets`. T is a power of two.
        unlabelled: (B, classes) as in `Targets`, or (B, 0) if every image has labels for every class.
    """

    seams: np.ndarray
    warps: np.ndarray
    starts: np.ndarray
    colours: np.ndarray
    images: np.ndarray
    rectangles: np.ndarray
    labels: np.ndarray
    unlabelled: np.ndarray


class _Lottery:
    """Draws rows in proportion to their `weights`, each from among the rows of a given group."""

    def __init__(self, weights: np.ndarray, groups: np.ndarray, group_count: int) -> None:
        self._order = np.argsort(groups, kind="stable")
        self._cumulative = np.concatenate([[0], np.cumsum(weights[self._order])])
        self._edges = self._cumulative[np.searchsorted(groups[self._order], np.arange(group_count + 1))]
        self.totals = np.diff(self._edges)

    def draw(self, random: np.random.Generator, groups: np.ndarray) -> np.ndarray:
        tickets = self._edges[groups] + random.random(len(groups)) * self.totals[groups]
        return self._order[np.searchsorted(self._cumulative, tickets, "right") - 1]


class CropSampler:
    """Draws plans from the cache's current contents. The config must have no setting left at None.

    Args:
        classes: The number of classes if any dataset leaves some unlabelled, and otherwise 0.
        hard_negatives: Boxes on the background by image name, in the image's pixels.
    """

    def __init__(
        self,
        contents: CacheContents,
        config: TrainConfig,
        bands: int,
        oriented: bool,
        classes: int = 0,
        hard_negatives: Mapping[str, list[list[float]]] | None = None,
    ) -> None:
        assert config.crop and config.batch and config.scale_jitter
        self.contents, self._config, self._bands, self._oriented = contents, config, bands, oriented
        self._crop, self._batch, self._jitter = config.crop, config.batch, config.scale_jitter
        self._owners = np.repeat(np.arange(len(contents.starts)), np.diff(contents.bounds))
        self._centres = np.ascontiguousarray(contents.rectangles[:, :2].T)
        self._radii = np.hypot(*contents.rectangles[:, 2:4].T) / 2

        sources = {source: number for number, source in enumerate(sorted({x.sample.source for x in contents.patches}))}
        source_of = np.array([sources[patch.sample.source] for patch in contents.patches])
        self._source_odds = np.array([source.weight for source in sources]) / sum(x.weight for x in sources)
        self._unlabelled = np.array([np.isin(np.arange(classes), source.unlabelled) for source in sources])
        self._patches = _Lottery(contents.sizes.prod(1) * contents.zooms**2, source_of, len(sources))
        labels = contents.labels - IGNORED
        object_weights = np.where(labels > 0, np.bincount(labels)[labels] ** -config.balance, 0.0)
        self._objects = _Lottery(object_weights, source_of[self._owners], len(sources))
        self._negative_owners, self._negative_rectangles = _placed(hard_negatives or {}, contents)
        self._negatives = _Lottery(np.ones(len(self._negative_owners)), source_of[self._negative_owners], len(sources))

    def plan(self, seed: Sequence[int]) -> Plan:
        random, count = np.random.default_rng(seed), 4 * self._batch
        sources = random.choice(len(self._source_odds), count, p=self._source_odds)
        if self._unlabelled.size:  # The loss is told of unlabelled classes by crop, so its pieces share a dataset.
            sources = sources[::4].repeat(4)
        patches, anchors, extents = self._anchors(random, sources)
        zooms = self.contents.zooms[patches] * self._jitter ** random.uniform(-1, 1, count)
        rotations = self._rotations(random, count)
        backward = rotations.transpose(0, 2, 1) / zooms[:, None, None]
        room = _ROOM * _times(np.abs(rotations), extents) * zooms[:, None]

        seams = self._seams(random, room)
        later = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)
        low = np.where(later, seams[:, None], 0).reshape(-1, 2)
        high = np.where(later, self._crop, seams[:, None]).reshape(-1, 2)
        # The anchor falls anywhere in the piece where its object is whole. The piece then slides onto the patch.
        half, sizes = (high - low) / 2, self.contents.sizes[patches]
        freedom = np.clip(half - room / 2, 0, 0.8 * half)
        centres = anchors + _times(backward, freedom * random.uniform(-1, 1, half.shape))
        reach = _times(np.abs(backward), half)
        centres = np.clip(centres, np.minimum(reach, sizes - reach), np.maximum(reach, sizes - reach))
        shifts = centres - _times(backward, low + half)

        warps = np.column_stack([np.dstack([backward, shifts]).reshape(-1, 6), sizes])
        pieces, rectangles, labels = self._shown(
            *self._near(patches, centres, reach), patches, rotations, zooms, shifts, low, high
        )
        return Plan(
            seams.astype(np.float32),
            warps.astype(np.float32),
            self.contents.starts[patches].astype(np.int64),
            self._colours(random).astype(np.float32),
            *_padded(pieces // 4, rectangles, labels),
            self._unlabelled[sources[::4]],
        )

    def _anchors(self, random: np.random.Generator, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each piece: a patch, a point of it that the piece must show, and the size of the object there, if any."""
        patches = self._patches.draw(random, sources)
        anchors, extents = random.random((len(sources), 2)) * self.contents.sizes[patches], np.zeros((len(sources), 2))
        # Objects come last, so hard negatives take their fraction only of the pieces that objects leave.
        for lottery, fraction, owners, rectangles in (
            (self._negatives, self._config.hard_negatives, self._negative_owners, self._negative_rectangles),
            (self._objects, self._config.focus, self._owners, self.contents.rectangles),
        ):
            chosen = (random.random(len(sources)) < fraction) & (lottery.totals[sources] > 0)
            rows = lottery.draw(random, sources[chosen])
            patches[chosen], anchors[chosen] = owners[rows], rectangles[rows, :2]
            extents[chosen] = 2 * _enclosing_half(rectangles[rows, 2:4], rectangles[rows, 4])
        return patches, anchors, extents

    def _seams(self, random: np.random.Generator, room: np.ndarray) -> np.ndarray:
        """(B, 2) where the pieces meet, so that each has the (4 B, 2) `room` it needs. In a conflict the larger wins.

        A model that only ever saw large objects cut by a seam would find them in pieces.
        """
        room = room.reshape(-1, 2, 2, 2)
        before, after = np.stack([room[..., 0].max(1), room[..., 1].max(2)], -1).transpose(1, 0, 2)
        least, most = before, self._crop - after
        seams = np.clip(random.uniform(0.25, 0.75, least.shape) * self._crop, least, most)
        seams = np.where((least > most) & (before > after), least, seams).clip(0, self._crop).round()
        seams[random.random(self._batch) >= self._config.mosaic] = self._crop
        return seams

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

    def _shown(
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


def _placed(boxes: Mapping[str, list[list[float]]], contents: CacheContents) -> tuple[np.ndarray, np.ndarray]:
    """The patches (N,) that the boxes touch, and the boxes as rectangles (N, 5) in those patches' pixels."""
    owners, rectangles = [], [np.zeros((0, 5))]
    for number, patch in enumerate(contents.patches):
        if own := boxes.get(patch.sample.name):
            regions = Annotations(np.array(own), np.zeros(len(own), int), np.ones(len(own), bool))
            rectangles.append(patch.place(regions)[0])
            owners += [number] * len(rectangles[-1])
    return np.array(owners, int), np.concatenate(rectangles)


def _padded(
    images: np.ndarray, rectangles: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill the table to a power of two. Padding repeats real rows, so that it does not pile up on one cell."""
    rows = max(_LEAST_ROWS, 1 << (len(labels) - 1).bit_length())
    rectangles = np.resize(rectangles if len(labels) else [1, 1, 1, 1, 0], (rows, 5))
    labels = np.concatenate([labels, np.full(rows - len(labels), PADDING)])
    return np.resize(images, rows).astype(np.int64), rectangles.astype(np.float32), labels.astype(np.int64)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return matrices[:, :, 0] * vectors[:, :1] + matrices[:, :, 1] * vectors[:, 1:]


def _enclosing_half(sizes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Half the width and height of the horizontal boxes around rotated ones."""
    return (sizes * np.abs(np.cos(angles))[:, None] + sizes[:, ::-1] * np.abs(np.sin(angles))[:, None]) / 2
