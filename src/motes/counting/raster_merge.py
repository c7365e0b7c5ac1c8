"""The objects of several rasters on one map, each of them once."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import rasterio.crs
import rasterio.features
import shapely
from shapely.geometry import shape

from motes.counting.zones import reprojected
from motes.io.crs import on_map, reproject
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.io.reader import Georeference, ImageReader, map_matrix

if TYPE_CHECKING:
    from motes.flights.flight import Flight

logger = logging.getLogger(__name__)

# In pixels, in a direction that no side is likely to have. It takes a centre off a boundary, always to the same side.
_NUDGE = (1e-3, 0.618e-3)
_SEAM_PIXELS = 1.0
_MASK_SIDE = 4096
_SMALLEST_GAP_CELLS = 16
_SAME_PLACE = 2 / 3
_WORTH_TELLING = 0.01


@dataclass(frozen=True, eq=False)
class Sheet:
    """One raster's result in a map's coordinates.

    Attributes:
        ground: the Shapely polygon in which the raster has data.
        centres: (N, 2) of the objects.
        reach: (N, 2) half the width and height of each box, and a little more, so that one at an edge crosses it.
        sightings: (N,) how many images detected each.
    """

    name: str
    folder: str
    ground: Any
    centres: np.ndarray
    reach: np.ndarray
    labels: np.ndarray
    sightings: np.ndarray

    @classmethod
    def of(cls, prediction: Prediction, crs: str) -> Self:
        """Reads the raster again, for its gaps. Raises ValueError if it has no place in `crs`."""
        place, boxes = prediction.georeference, prediction.detections.boxes.astype(float)
        assert place and prediction.path
        with open_image(prediction.path) as image:
            ground = placed(_with_data(image), place, crs)
        probes = np.divide(prediction.size, 2) + np.array([(0, 0), (1, 0), (0, 1)])
        points = np.vstack([probes, prediction.detections.centres + _NUDGE])
        points = reproject(on_map(points, place.transform), place.crs, crs)
        reach = ((boxes[:, 2:] - boxes[:, :2]) / 2 + _SEAM_PIXELS) @ np.abs(points[1:3] - points[0])
        shapely.prepare(ground)
        folder = prediction.path.parent.as_posix()
        return cls(
            prediction.name, folder, ground, points[3:], reach, prediction.detections.labels, np.ones(len(boxes), int)
        )

    @classmethod
    def of_flight(cls, flight: Flight, crs: str) -> Self:
        """A flight counts as one raster, which is named after its first photo."""
        first, objects = flight.photos[0], flight.objects
        assert first.path and objects.sightings is not None
        shapely.prepare(ground := reprojected(flight.area_seen, flight.crs, crs).buffer(0))
        centres = reproject(objects.centres, flight.crs, crs) if len(objects) else objects.centres
        name = f"flight from {first.name}"
        return cls(name, first.path.parent.as_posix(), ground, centres, 0 * centres, objects.labels, objects.sightings)


class Mosaic(NamedTuple):
    """Polygons that do not overlap and together are the ground seen, and its objects, as in a `Sheet`."""

    grounds: list[Any]
    centres: np.ndarray
    labels: np.ndarray
    sightings: np.ndarray


def placed(outline: Any, place: Georeference, crs: str) -> Any:
    """A polygon in a raster's pixels, in `crs`. Raises ValueError."""
    moved = reprojected(shapely.transform(outline, lambda points: on_map(points, place.transform)), place.crs, crs)
    if moved.bounds[2] - moved.bounds[0] > 180 and rasterio.crs.CRS.from_user_input(crs).is_geographic:
        raise ValueError("it spans the antimeridian: save the zones in a projected system")
    return moved if moved.is_valid else moved.buffer(0)


def _with_data(image: ImageReader) -> Any:
    """In pixels. Specks are no gaps: where black marks no data, deep shadows are full of them."""
    shrink = min(1, _MASK_SIDE / max(image.width, image.height))
    size = max(1, round(image.width * shrink)), max(1, round(image.height * shrink))
    if (valid := image.read(size=size).valid) is None or valid.size <= _SMALLEST_GAP_CELLS:
        return shapely.box(0, 0, image.width, image.height)
    mask = rasterio.features.sieve(valid.astype(np.uint8), _SMALLEST_GAP_CELLS)
    cells = shapely.MultiPolygon([shape(part) for part, _ in rasterio.features.shapes(mask, mask > 0)])
    return shapely.transform(cells, lambda points: points * (image.width, image.height) / size)


def surveys(sheets: Sequence[Sheet]) -> dict[str, list[Sheet]]:
    """Named groups in which no place is shown twice: all sheets, or else each folder's, or else each on its own."""
    folders = defaultdict(list)
    for sheet in sheets:
        folders[sheet.folder].append(sheet)
    repeat = _overlap(_grounds(sheets), _SAME_PLACE)
    if not repeat and len(folders) > 1:  # Two dates may be cut into tiles differently.
        whole = {folder: shapely.union_all([sheet.ground for sheet in members]) for folder, members in folders.items()}
        repeat = _overlap(whole, _SAME_PLACE)
    if not repeat:
        return {"all": list(sheets)} if sheets else {}
    logger.warning("%s and %s show the same place, so each survey is counted on its own", *repeat)
    groups: dict[str, list[Sheet]] = {}
    for folder, members in folders.items():
        repeated = _overlap(_grounds(members), _SAME_PLACE)
        groups |= {sheet.name: [sheet] for sheet in members} if repeated else {folder: members}
    return groups


def _grounds(sheets: Sequence[Sheet]) -> dict[str, Any]:
    return {sheet.name: sheet.ground for sheet in sheets}


def _overlap(grounds: dict[str, Any], share: float) -> tuple[str, str] | None:
    """The names of the first two polygons that have more than `share` of the smaller one in common."""
    names, index = list(grounds), shapely.STRtree(list(grounds.values()))
    for position, ground in enumerate(index.geometries):
        for row in sorted(index.query(ground)):
            other = index.geometries[row]
            if row > position and ground.intersection(other).area > share * min(ground.area, other.area):
                return names[position], names[row]
    return None


def join(sheets: Sequence[Sheet]) -> Mosaic:
    """Ground that several sheets show belongs to the first. The pieces of an object on a seam become one again."""
    grounds, kept, wholes = _divide(sheets)
    centres, labels, sightings = (
        [getattr(sheet, column)[rows] for sheet, rows in zip(sheets, kept, strict=True)]
        for column in ("centres", "labels", "sightings")
    )
    for group in wholes:
        corners = np.reshape([piece.bounds for piece in group], (-1, 2))
        centres.append((corners.min(axis=0) + corners.max(axis=0)) / 2)
        labels.append(np.array([group[0].label]))
        sightings.append(np.array([sum(sheets[piece.sheet].sightings[piece.row] for piece in group)]))
    return Mosaic(grounds, np.vstack(centres), np.concatenate(labels), np.concatenate(sightings))


def without_repeats(predictions: list[Prediction]) -> list[Prediction]:
    """The predictions with one box for each object that several rasters show, by the rules of `surveys` and `join`."""
    rasters = [x for x in predictions if x.georeference and x.path and x.frame is None]
    if len(rasters) < 2:
        return predictions
    first = rasters[0].georeference
    assert first
    outlines = {}
    for raster in rasters:
        assert raster.georeference
        with suppress(ValueError):  # It lies too far from the first to share a coordinate system.
            outlines[raster] = placed(shapely.box(-1, -1, *np.add(raster.size, 1)), raster.georeference, first.crs)
    index = shapely.STRtree(list(outlines.values()))
    # Only rasters that touch another need to be read again for their gaps.
    touching = [raster for raster, outline in outlines.items() if len(index.query(outline, "intersects")) > 1]
    by_sheet = {Sheet.of(raster, first.crs): raster for raster in touching}
    merged: dict[Prediction, Prediction] = {}
    for sheets in surveys([sheet for sheet in by_sheet if not sheet.ground.is_empty]).values():
        members = [by_sheet[sheet] for sheet in sheets]
        merged |= zip(members, _merged(members, *_divide(sheets)[1:]), strict=True)
    if repeats := sum(len(old.detections) - len(new.detections) for old, new in merged.items()):
        logger.info("the map leaves out %d boxes of objects or ground that another raster shows too", repeats)
    return [merged.get(prediction, prediction) for prediction in predictions]


def _merged(rasters: Sequence[Prediction], kept: list[np.ndarray], wholes: list[list[_Piece]]) -> Iterator[Prediction]:
    """The largest piece of an object on a seam stands for it. A horizontal box grows to hold the other pieces."""
    boxes = [raster.detections.boxes.copy() for raster in rasters]
    for group in wholes:
        largest = max(group, key=lambda piece: np.prod(piece.bounds[2:] - piece.bounds[:2]))
        kept[largest.sheet][largest.row], home = True, rasters[largest.sheet]
        if home.detections.corners is None:
            points = np.vstack([_corners_in(home, rasters[piece.sheet], piece.row) for piece in group])
            boxes[largest.sheet][largest.row] = *points.min(axis=0), *points.max(axis=0)
    for raster, own, rows in zip(rasters, boxes, kept, strict=True):
        yield replace(raster, detections=replace(raster.detections, boxes=own)[rows])


def _corners_in(home: Prediction, raster: Prediction, row: int) -> np.ndarray:
    """The (4, 2) corners of one of `raster`'s boxes, in the pixels of `home`."""
    assert home.georeference and raster.georeference
    corners = on_map(raster.detections.boxes[row][[[0, 1], [2, 1], [2, 3], [0, 3]]], raster.georeference.transform)
    corners = reproject(corners, raster.georeference.crs, home.georeference.crs)
    return on_map(corners, tuple(np.linalg.inv(map_matrix(home.georeference))[:2].flat))


def _divide(sheets: Sequence[Sheet]) -> tuple[list[Any], list[np.ndarray], list[list[_Piece]]]:
    """Each sheet's own ground, a mask of its objects that are on no seam, and the pieces of each object on a seam."""
    if overlap := _overlap(_grounds(sheets), _WORTH_TELLING):
        logger.warning("%s and %s overlap: ground that several rasters show is counted in the first alone", *overlap)
    index = shapely.STRtree([sheet.ground for sheet in sheets])
    grounds, kept, pieces = [], [], []
    for position, sheet in enumerate(sheets):
        near = index.query(sheet.ground.envelope.buffer(sheet.reach.max(initial=0)))
        earlier, later = (
            shapely.union_all(index.geometries[near[rows]]) for rows in (near < position, near > position)
        )
        ground = sheet.ground if earlier.is_empty else sheet.ground.difference(earlier)
        foreign = earlier if later.is_empty else earlier.union(later.difference(sheet.ground))
        shapely.prepare([earlier, ground, foreign])
        owned, on_seam = ~shapely.intersects_xy(earlier, sheet.centres), np.zeros(len(sheet.labels), bool)
        if not foreign.is_empty:
            bounds = np.hstack([sheet.centres - sheet.reach, sheet.centres + sheet.reach])
            boxes = shapely.box(*bounds.T)
            on_seam = shapely.intersects(foreign, boxes) & shapely.intersects(ground, boxes)
            pieces += [
                _Piece(position, row, sheet.labels[row], bounds[row], owned[row])
                for row in np.flatnonzero(on_seam).tolist()
            ]
        grounds.append(ground)
        kept.append(owned & ~on_seam)
    return grounds, kept, [group for group in _wholes(pieces) if any(piece.owned for piece in group)]


class _Piece(NamedTuple):
    """A box on a seam. It is `owned` unless its centre lies on an earlier sheet."""

    sheet: int
    row: int
    label: int
    bounds: np.ndarray
    owned: bool


def _wholes(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    """Group pieces of one class that meet along half a side or more: best fits first, and one from a sheet at most."""
    bounds = np.reshape([piece.bounds for piece in pieces], (-1, 4))
    boxes, sides = shapely.box(*bounds.T), bounds[:, 2:] - bounds[:, :2]
    first, second = shapely.STRtree(boxes).query(boxes)
    common = np.minimum(bounds[first, 2:], bounds[second, 2:]) - np.maximum(bounds[first, :2], bounds[second, :2])
    fits = common / np.minimum(sides[first], sides[second])
    groups = [[row] for row in range(len(pieces))]
    for pair in np.argsort(-fits.sum(axis=1), kind="stable"):
        both = groups[first[pair]] + groups[second[pair]]
        alike = len({pieces[row].label for row in both}) == 1 and fits[pair].max() >= 0.5
        if alike and len({pieces[row].sheet for row in both}) == len(both):
            for row in both:
                groups[row] = both
    return [[pieces[row] for row in group] for leader, group in enumerate(groups) if group[0] == leader]
