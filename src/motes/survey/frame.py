"""The sampling frame: all the ground of a survey, cut into patches that do not overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from motes.geometry.detections import Detections
from motes.io.area import extent, polygons_of
from motes.io.prediction import Prediction
from motes.survey.design import size_measures
from motes.utils.errors import MotesError

MAX_FRAME_PATCHES = 5_000_000
_SIDES = (1024, 768, 512, 384, 256, 192, 128, 96, 64)
# A patch is quick to check if it holds few objects, and if they are neither specks in it nor mostly cut by its edge.
_OBJECTS_PER_PATCH = 10
_MIN_OBJECT_LENGTHS, _MAX_OBJECT_LENGTHS, _ALWAYS_LEGIBLE_SIDE = 4, 24, 256
_DEFAULT_OBJECT_SIZE = 16.0
# With fewer, a default sample would be a large part of the work of counting everything.
_MIN_FRAME_PATCHES = 160


class Region(NamedTuple):
    """Ground that one image alone answers for.

    Attributes:
        area: a Shapely polygon in the image's pixels, or None for the whole image. Detections elsewhere are ignored.
        zone: the zone that it lies in. Either all regions have one or none has.
        resolution: the side of a pixel on the ground in metres, if it is known.
    """

    prediction: Prediction
    area: Any = None
    zone: str | None = None
    resolution: float | None = None


@dataclass(frozen=True, eq=False)
class Frame:
    """N patches, and the M detections that are centred in them.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2 in whole pixels of the source image.
        regions: (N,) the position of each patch's region.
        areas: (N,) in square pixels. It is less than the box's where the edge of a region cuts the patch.
        homes: (M,) each detection's patch.
        side: the nominal side of a patch in pixels.
    """

    boxes: np.ndarray
    regions: np.ndarray
    areas: np.ndarray
    detections: Detections
    homes: np.ndarray
    side: int

    @classmethod
    def over(cls, regions: Sequence[Region], side: int | None = None, at_least: int = 0) -> Self:
        """Cut each region into patches of about `side` pixels. By default, choose a side that gives `at_least`."""
        parts = [_detections_in(region) for region in regions]
        found = Detections.concatenate(parts)
        owners = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        windows = np.array([extent(region.area, region.prediction.size) for region in regions])
        side = side or _convenient_side(windows, found, owners, at_least)
        grid = _Grid(windows, side)
        if grid.size > MAX_FRAME_PATCHES:
            raise MotesError(f"that makes over {MAX_FRAME_PATCHES:,} patches of {side} pixels: raise `patch_size`")
        boxes, homes = grid.boxes(), grid.cells_of(found, owners)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1).astype(float)
        for region, start, end in zip(regions, grid.starts, grid.starts[1:], strict=False):
            if region.area is not None:
                _clip(boxes[start:end], areas[start:end], region.area)
        shown = areas > 0
        inside = shown[homes]
        return cls(
            boxes[shown], grid.owners()[shown], areas[shown], found[inside], (shown.cumsum() - 1)[homes[inside]], side
        )

    def detected(self, labels: Sequence[int] | None = None) -> np.ndarray:
        """(N,) about how many objects the detector sees in each patch, of the classes `labels` or of all."""
        weights = self._weights if labels is None else self._weights * np.isin(self.detections.labels, labels)
        return np.bincount(self.homes, weights, len(self.boxes)).astype(float)

    @cached_property
    def _weights(self) -> np.ndarray:
        return _confidence(self.detections)


def _confidence(found: Detections) -> np.ndarray:
    """Scores, scaled so that a typical one is 1. So any tool's scores will do, and a tail of low ones adds little."""
    scores = found.scores.astype(float).clip(min=0)
    return np.asarray(scores * scores.sum() / ((scores**2).sum() or 1))


def centres(found: Detections) -> np.ndarray:
    return np.asarray((found.boxes[:, :2] + found.boxes[:, 2:]) / 2)


def object_size(found: Detections) -> float:
    """The longer side of a typical detection, in pixels."""
    if not (weights := _confidence(found)).any():
        return _DEFAULT_OBJECT_SIZE
    sides = (found.boxes[:, 2:] - found.boxes[:, :2]).max(1)
    return float(np.quantile(sides, 0.5, weights=weights, method="inverted_cdf"))


def _detections_in(region: Region) -> Detections:
    found = region.prediction.detections.distinct()
    found = Detections(found.boxes.astype(np.float32), found.scores, found.labels, found.classes)
    if region.area is None:
        return found
    import shapely

    # Areas end on whole pixels, so a point just off the middle of a pixel lies in exactly one of two neighbours.
    points = np.floor(centres(found)) + np.array([0.5001, 0.50003])
    return found[shapely.contains_xy(region.area, points)]


class _Grid:
    """Equal cells over each of (R, 4) windows: left, top, width, height. They are numbered through, row by row."""

    def __init__(self, windows: np.ndarray, side: int) -> None:
        self._origins, self._sizes = windows[:, :2], windows[:, 2:]
        self._shapes = (self._sizes / side).round().astype(int).clip(min=1)
        self.starts = np.append(0, self._shapes.prod(1).cumsum())
        self.size = int(self.starts[-1])

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self._shapes)), np.diff(self.starts))

    def boxes(self) -> np.ndarray:
        owners = self.owners()
        origins, sizes, shapes = self._origins[owners], self._sizes[owners], self._shapes[owners]
        rows, columns = np.divmod(np.arange(self.size) - self.starts[owners], shapes[:, 0])
        cells = np.column_stack([columns, rows])
        return np.hstack([origins - (-(cells + end) * sizes // shapes) for end in (0, 1)])

    def cells_of(self, found: Detections, owners: np.ndarray) -> np.ndarray:
        sizes, shapes = self._sizes[owners], self._shapes[owners]
        pixels = (centres(found) - self._origins[owners]).clip(0, sizes - 1).astype(int)
        columns, rows = (pixels * shapes // sizes).T
        return np.asarray(self.starts[owners] + rows * shapes[:, 0] + columns)


def _convenient_side(windows: np.ndarray, found: Detections, owners: np.ndarray, at_least: int) -> int:
    """The largest side at which a patch of the sample is quick to check. Small patches would split clumps."""
    size, weights = object_size(found), _confidence(found)
    for side in (side for side in _SIDES if side <= max(_ALWAYS_LEGIBLE_SIDE, _MAX_OBJECT_LENGTHS * size)):
        grid = _Grid(windows, side)
        counts = np.bincount(grid.cells_of(found, owners), weights, grid.size)
        sampled = np.average(counts, weights=size_measures(counts, np.ones(grid.size)))
        quick = sampled <= _OBJECTS_PER_PATCH and grid.size >= max(at_least, _MIN_FRAME_PATCHES)
        if quick or side <= _MIN_OBJECT_LENGTHS * size:
            break
    return side


def _clip(boxes: np.ndarray, areas: np.ndarray, area: Any) -> None:
    """Shrink, in place, the cells that the edge of `area` cuts. Those outside it get no area."""
    import shapely

    shapely.prepare(area)
    cells = shapely.box(*boxes.T)
    areas[~shapely.intersects(area, cells)] = 0
    for row in np.flatnonzero((areas > 0) & ~shapely.covers(area, cells)):
        piece = piece_of(area, boxes[row])
        areas[row] = piece.area
        if piece.area:
            boxes[row] = [*np.floor(piece.bounds[:2]), *np.ceil(piece.bounds[2:])]


def piece_of(area: Any, box: Sequence[int] | np.ndarray) -> Any:
    """The part of `area` inside a box, as a multipolygon."""
    import shapely

    return shapely.MultiPolygon(polygons_of(shapely.intersection(area, shapely.box(*box))))


def on_whole_pixels(regions: Sequence[Region]) -> list[Region]:
    """Regions with their areas inside their images and rounded to whole pixels, less those that vanish."""

    def rounded(region: Region) -> Region:
        if region.area is None:
            return region
        import shapely

        area = piece_of(shapely.set_precision(region.area, 1), (0, 0, *region.prediction.size))
        return region._replace(area=area)

    return [region for region in map(rounded, regions) if region.area is None or region.area.area]
