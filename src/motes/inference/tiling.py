"""Cutting an image into tiles, and deciding which tile keeps which detection.

Tiles share one shape, start on multiples of the network's stride and overlap. The core of a tile is what remains
without a margin of half the overlap. A tile keeps the detections centred in its core or within GUARD pixels of it. So
two tiles that disagree by a pixel about an object on their seam both report it, and NMS keeps one. A box that a tile's
edge cuts is dropped, and a coarser pass finds it whole. Lengths are in the network's pixels unless they say otherwise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from motes.inference.config import FixedTiling
from motes.io.reader import Window
from motes.utils.errors import MotesError

MARGIN = 96  # Half of the default overlap.
GUARD = 8
# Each pass shrinks the image by this much more than the one before.
COARSENING = 3
# Scale jitter in training teaches a model objects this much larger than any that it was given.
_LARGER = 1.5


class Axis(NamedTuple):
    """N tiles along one axis, each (N,) in source pixels: what a tile shows, and where its core begins."""

    starts: np.ndarray
    ends: np.ndarray
    cores: np.ndarray

    def shifted(self, by: int) -> Axis:
        return Axis(*(positions + by for positions in self))


class Tile(NamedTuple):
    """`window` of the source is resized to `size` and padded to `shape`, both as width and height."""

    window: Window
    size: tuple[int, int]
    shape: tuple[int, int]
    grid: Grid
    place: tuple[int, int]

    def owns(self, boxes: np.ndarray) -> np.ndarray:
        """Which of the (N, 4) boxes that this tile found, in source pixels, it keeps."""
        grid = self.grid
        if grid.keeps_all or (grid.finer is None and len(grid.axes[0].starts) == len(grid.axes[1].starts) == 1):
            return np.ones(len(boxes), bool)
        guard = GUARD / grid.scale
        owned = np.ones(len(boxes), bool)
        for dimension, (axis, index) in enumerate(zip(grid.axes, self.place, strict=True)):
            low, high = boxes[:, dimension], boxes[:, dimension + 2]
            edges = [-math.inf, *axis.cores[1:], math.inf]
            owned &= ((low + high) / 2 >= edges[index] - guard) & ((low + high) / 2 <= edges[index + 1] + guard)
            owned &= ~_cut(axis, np.full(len(boxes), index), low, high, guard)
        return owned & grid.finer.may_miss(boxes) if grid.finer else owned


@dataclass(frozen=True)
class Grid:
    """One pass over an image at one scale. `finer` is the pass that this one makes up for.

    Tiles are padded to a square of the side `padded` or, without that, as little as the stride allows.
    """

    axes: tuple[Axis, Axis]
    scale: float
    stride: int
    finer: Grid | None = None
    keeps_all: bool = False
    padded: int | None = None

    def tiles(self) -> Iterator[Tile]:
        across, down = self.axes
        sizes = [np.maximum(1, np.round((axis.ends - axis.starts) * self.scale)).astype(int) for axis in self.axes]
        width, height = (self.padded or _round_up(int(size.max()), self.stride) for size in sizes)
        for row, column in product(range(len(down.starts)), range(len(across.starts))):
            left, top = int(across.starts[column]), int(down.starts[row])
            window = Window(left, top, int(across.ends[column]) - left, int(down.ends[row]) - top)
            yield Tile(window, (int(sizes[0][column]), int(sizes[1][row])), (width, height), self, (column, row))

    def may_miss(self, boxes: np.ndarray) -> np.ndarray:
        """Which boxes the tile around their centre would cut, or so nearly that a coarse box cannot tell."""
        missed = np.zeros(len(boxes), bool)
        for dimension, axis in enumerate(self.axes):
            low, high = boxes[:, dimension], boxes[:, dimension + 2]
            owners = np.searchsorted(axis.cores[1:], (low + high) / 2, "right")
            missed |= _cut(axis, owners, low, high, 2 * GUARD / self.scale + 0.1 * (high - low))
        return missed & self.finer.may_miss(boxes) if self.finer else missed


@lru_cache(maxsize=64)  # A folder's photos mostly share one size.
def plan_tiles(
    region: Window,
    scale: float,
    side: int,
    stride: int,
    largest: float | None,
    square: bool = False,
    overlap: int | None = None,
) -> list[Grid]:
    """The passes over a region of the source: one tile if it has at most `side` squared pixels.

    Coarser passes follow until one has no seams, or its margin holds the `largest` object that the model knows.
    With `square`, every tile has exactly that side.
    """
    margin = _margin(side, stride) if overlap is None else _checked_overlap(overlap, side) // 2
    size = region.width, region.height
    grids: list[Grid] = []
    holds = 2.0 * max(margin - 2 * GUARD, GUARD)
    while True:
        width, height = (_round_up(length * scale, stride) for length in size)
        whole = max(width, height) <= side if square else width * height <= side**2
        across, down = (_axis(length, scale, math.inf if whole else side, margin, stride) for length in size)
        axes = across.shifted(region.left), down.shifted(region.top)
        grids.append(Grid(axes, scale, stride, grids[-1] if grids else None, padded=side if square else None))
        if whole or (largest is not None and holds >= _LARGER * largest):
            return grids
        scale, holds = scale / COARSENING, holds * COARSENING


def split_tile(size: tuple[int, int], stride: int, padded: int | None) -> Grid | None:
    """Two by two parts of a tile of `size`, in its own pixels. None if it is as small as tiles get."""
    side = max(2 * stride, 2 * max(size) // 3 // stride * stride)
    if max(size) <= side:
        return None
    across, down = (_axis(length, 1, side, _margin(side, stride), stride) for length in size)
    return Grid((across, down), 1, stride, padded=padded)


def plan_fixed_tiles(
    region: Window, scale: float, tiling: FixedTiling, stride: int, overlap: int | None = None
) -> list[Grid]:
    step = tiling.side - _checked_overlap(overlap or tiling.overlap, tiling.side)

    def axis(length: int) -> Axis:
        last = max(0, length - tiling.side)
        starts = np.append(np.arange(0, last, step), last)
        return Axis(starts, np.minimum(starts + tiling.side, length), starts)

    axes = axis(region.width).shifted(region.left), axis(region.height).shifted(region.top)
    return [Grid(axes, scale, stride, keeps_all=True)]


def _checked_overlap(overlap: int, side: int) -> int:
    if overlap > side // 2:
        raise MotesError(f"`tile_overlap` must be at most half of the tile's {side} pixels, not {overlap}")
    return overlap


def _margin(side: int, stride: int) -> int:
    return min(MARGIN, side // 4 // stride * stride or stride // 2)


def _axis(length: int, scale: float, side: float, margin: int, stride: int) -> Axis:
    """The fewest equal tiles of at most `side` that cover `length` source pixels."""
    if length * scale <= side:
        return Axis(np.array([0]), np.array([length]), np.array([0]))
    inner = length * scale - 2 * margin
    step = _round_up(inner / math.ceil(inner / max(stride, (side - 2 * margin) // stride * stride)), stride)
    starts = np.arange(math.ceil(inner / step)) * step
    # Rounding down keeps every window within the shape that the tiles share.
    first = np.round(starts / scale).astype(int)
    ends = np.minimum(first + max(1, math.floor((step + 2 * margin) / scale)), length)
    ends[-1] = length
    return Axis(first, ends, (starts + margin) / scale)


def _cut(axis: Axis, tiles: np.ndarray, low: np.ndarray, high: np.ndarray, near: float | np.ndarray) -> np.ndarray:
    """Whether each span comes `near` an edge of its tile that is not the image's."""
    before = (tiles > 0) & (low < axis.starts[tiles] + near)
    return before | ((tiles < len(axis.starts) - 1) & (high > axis.ends[tiles] - near))


def _round_up(length: float, stride: int) -> int:
    return max(1, math.ceil(length / stride - 1e-9)) * stride
