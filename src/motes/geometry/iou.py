"""Which boxes overlap, and by how much, without comparing every box with every other."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from motes.geometry.arrays import Array, cast, library, nonzero, positions, precise, runs
from motes.geometry.oriented import polygon_area, polygon_intersection

_STEPS = 1 << 20  # Positions along x are rounded to this many steps, and there are at most as many strips.
_FARTHEST = float(1 << 22)  # Boxes are indexed as if they ended here, so that one wild box cannot blur the rest.


@dataclass(frozen=True, eq=False)
class Shapes:
    """N horizontal or oriented boxes, as numpy arrays or torch tensors.

    Attributes:
        sides: x1, y1, x2 and y2, each (N,), since separate columns gather several times faster than rows.
        groups: (N,) integers from 0. Only shapes of the same group are ever paired.
        corners: (N, 4, 2) for oriented boxes, which `sides` then encloses.
    """

    sides: tuple[Array, ...]
    areas: Array
    groups: Array
    corners: Array | None = None

    @classmethod
    def of(cls, boxes: Array, groups: Array, corners: Array | None = None) -> Self:
        x1, y1, x2, y2 = sides = tuple(precise(boxes[:, side]) for side in range(4))
        areas = (x2 - x1).clip(min=0) * (y2 - y1).clip(min=0) if corners is None else polygon_area(corners)
        return cls(sides, areas, cast(groups, library(groups).int64), corners)

    def __len__(self) -> int:
        return len(self.areas)

    def __getitem__(self, rows: Array) -> Self:
        corners = None if self.corners is None else self.corners[rows]
        return type(self)(tuple(side[rows] for side in self.sides), self.areas[rows], self.groups[rows], corners)


class Neighbours:
    """The pairs of a shape of `a` and one of `b` whose IoU may reach `iou`. Without `b`, the pairs within `a`.

    The plane is cut into horizontal strips, and each strip is sorted along x. A box's neighbours are then the
    boxes that start before it ends. The work grows with the boxes and with their pairs, which `count` bounds before
    any is listed.
    """

    def __init__(self, a: Shapes, b: Shapes | None = None, iou: float = 0.0) -> None:
        self._a, self._b, self._iou = a, a if b is None else b, iou
        self._sweeps: list[tuple[_Strips, _Strips, Array, Array]] = []
        if len(self._a) and len(self._b):
            strips = _cut_into_strips([a] if b is None else [a, b], iou)
            self._first, second = strips[0], strips[-1]
            if b is None:
                self._sweep(second, second, positions(second.starts) + 1)
            else:
                search = library(a.areas).searchsorted
                self._sweep(self._first, second, search(second.starts, self._first.starts))
                self._sweep(second, self._first, search(self._first.starts, second.starts, side="right"))
        self.count = sum(int(counts.sum()) for *_, counts in self._sweeps)

    def intersections(self) -> Iterator[tuple[Array, Array, Array]]:
        """Yield rows of `a`, rows of `b` and the areas that they share, in batches. No pair comes twice."""
        a, b = self._a, self._b
        xp = library(a.areas)
        for i, j in self._candidates():
            ax1, ay1, ax2, ay2 = (side[i] for side in a.sides)
            bx1, by1, bx2, by2 = (side[j] for side in b.sides)
            width, height = xp.minimum(ax2, bx2) - xp.maximum(ax1, bx1), xp.minimum(ay2, by2) - xp.maximum(ay1, by1)
            shared = width.clip(min=0) * height.clip(min=0)
            a_areas, b_areas = a.areas[i], b.areas[j]
            shared = xp.minimum(shared, xp.minimum(a_areas, b_areas))  # For oriented boxes, an upper bound so far.
            near = nonzero(shared * (1 + self._iou) > self._iou * (1 - 1e-6) * (a_areas + b_areas))
            i, j, shared = i[near], j[near], shared[near]
            if a.corners is not None and b.corners is not None:
                shared = polygon_intersection(a.corners[i], b.corners[j])
            yield i, j, shared

    def _sweep(self, source: _Strips, target: _Strips, first: Array) -> None:
        last = library(first).searchsorted(target.starts, source.ends, side="right")
        self._sweeps.append((source, target, first, last - first))

    def _candidates(self) -> Iterator[tuple[Array, Array]]:
        for source, target, first, counts in self._sweeps:
            xp = library(counts)
            batch = 1 << 13 if xp is np else 1 << 20  # A CPU wants its cache, a GPU few launches.
            totals = counts.cumsum(0)
            marks = batch * xp.arange(1, int(counts.sum()) // batch + 1, device=counts.device)
            for low, high in pairwise([0, *xp.searchsorted(totals, marks).tolist(), len(counts)]):
                own, other = runs(first[low:high], counts[low:high])
                own += low
                # Two boxes may share several strips. They count in the first, which is where one of them begins.
                once = nonzero(source.begins[own] | target.begins[other])
                i, j = source.rows[own[once]], target.rows[other[once]]
                yield (i, j) if source is self._first else (j, i)


@dataclass(frozen=True, eq=False)
class _Strips:
    """One entry for each box in each strip that it reaches, sorted by `starts`: group, strip and x in one integer."""

    rows: Array
    starts: Array
    ends: Array
    begins: Array


def _cut_into_strips(sets: list[Shapes], iou: float) -> list[_Strips]:
    xp = library(sets[0].areas)
    cores = [_cores(shapes, iou) for shapes in sets]
    x1, y1, x2, y2 = xp.concatenate(cores, 1)
    left, top = x1.min(), y1.min()
    step = (x2.max() - left + 1) / (_STEPS - 1)
    # Strips twice the mean height hold each box 1.5 times on average, whatever the mix of sizes.
    height = xp.maximum(2 * (y2 - y1).mean(), (y2.max() - top + 1) / (_STEPS - 1))
    cut = []
    for shapes, (x1, y1, x2, y2) in zip(sets, cores, strict=True):
        first, last = (cast((y - top) / height, xp.int64) for y in (y1, y2))
        start, end = (cast((x - left) / step, xp.int64) for x in (x1, x2))
        rows, strip = runs(first, last - first + 1)
        starts = (shapes.groups[rows] * _STEPS + strip) * _STEPS + start[rows]
        order = xp.argsort(starts)
        rows, starts = rows[order], starts[order]
        cut.append(_Strips(rows, starts, starts + (end - start)[rows], strip[order] == first[rows]))
    return cut


def _cores(shapes: Shapes, iou: float) -> Array:
    """(4, N) sides. Horizontal boxes with an IoU of t still touch when both shrink by a factor (1 - t) / (1 + t)."""
    xp = library(shapes.areas)
    margin = iou / (1 + iou) * 0.999 if shapes.corners is None else 0.0
    x1, y1, x2, y2 = shapes.sides
    dx, dy = margin * (x2 - x1), margin * (y2 - y1)
    x1, y1 = x1 + dx, y1 + dy
    return xp.stack([x1, y1, xp.maximum(x2 - dx, x1), xp.maximum(y2 - dy, y1)]).clip(-_FARTHEST, _FARTHEST)
