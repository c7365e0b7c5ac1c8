"""Named polygons on a map, in which to count."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely

from motes.datasets.formats.coco import key
from motes.datasets.parsing.layers import Layer, read_polygons
from motes.io.crs import WGS84, reproject
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

_NAME_FIELDS = ("name", "zone", "plot", "plotid", "id")
_PIECES_AN_OUTLINE = 32
_POINTS_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Zones:
    """Valid Shapely polygons and their names, in the order of their file. They stay in its system, `crs`.

    Reprojecting them would open gaps wherever one zone's corner lies on another's side.
    """

    names: list[str]
    shapes: np.ndarray
    crs: str

    @classmethod
    def read(cls, file: Path, field: str | None, layer: str | None, raster_systems: set[str]) -> Self:
        """A file that states no coordinate system is taken to be in that of the rasters, if they have just one."""
        chosen = read_polygons(file, layer, "zones", "--zone-layer")
        if not chosen.crs and len(raster_systems) != 1:
            raise MotesError(f"{file} states no coordinate system, and the rasters have several: save it with its own")
        blank = shapely.is_missing(chosen.shapes) | shapely.is_empty(chosen.shapes)
        if blank.any():
            logger.warning("%s: left out %d features that have no shape", file, blank.sum())
        rows = np.flatnonzero(~blank).tolist()
        for row in rows:
            if shapely.get_dimensions(shape := chosen.shapes[row]) < 2:
                raise MotesError(f"{file}: feature {row + 1} is a {shape.geom_type}, but zones must be polygons")
        names = _names(file, chosen, rows, field)
        try:
            shapes = np.array([_mended(shape) for shape in chosen.shapes[rows]], object)
            zones = cls(names, shapes, chosen.crs or min(raster_systems))
            areas = zones.hectares
        except (ValueError, shapely.errors.ShapelyError) as error:
            raise MotesError(f"{file}: the zones have no place on Earth in their coordinate system ({error})") from None
        if not (areas > 0).all():
            raise MotesError(f"{file}: feature {rows[areas.argmin()] + 1} has no area")
        return zones

    @cached_property
    def hectares(self) -> np.ndarray:
        """(Z,) areas on the ellipsoid."""
        return self.measure(self.shapes)

    @cached_property
    def index(self) -> shapely.STRtree:
        shapely.prepare(self.shapes)
        return shapely.STRtree(self.shapes)

    def measure(self, shapes: np.ndarray) -> np.ndarray:
        """The hectares of any shapes in `crs`, through an equal-area projection that is centred on them."""
        if not len(points := shapely.get_coordinates(shapes)):
            return np.zeros(len(shapes))
        longitude, latitude = reproject(points[:1], self.crs, WGS84)[0]
        equal_area = f"+proj=laea +lon_0={longitude:.6f} +lat_0={latitude:.6f} +datum=WGS84"
        return np.asarray(shapely.area(reprojected(shapes, self.crs, equal_area))) / 1e4

    def count(self, points: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
        """(Z, classes) counts of (N, 2) points in `crs`. A point counts in every zone that holds it."""
        counts = np.zeros((len(self.shapes), classes), int)
        for start in range(0, len(points), _POINTS_AT_ONCE):
            near, zones = self.index.query(shapely.points(points[start : start + _POINTS_AT_ONCE]))
            inside = shapely.intersects_xy(self.shapes[zones], points[start + near])
            np.add.at(counts, (zones[inside], labels[start + near[inside]]), 1)
        return counts


def reprojected(shapes: Any, source: str, target: str) -> Any:
    """One shape or an array of them in another system, where long sides bend. Raises ValueError."""
    if source == target:
        return shapes
    lengths = shapely.length(shapes)
    fine = shapely.segmentize(shapes, np.where(lengths > 0, lengths / _PIECES_AN_OUTLINE, 1))
    return shapely.transform(fine, lambda points: reproject(points, source, target))


def _names(file: Path, layer: Layer, rows: list[int], field: str | None) -> list[str]:
    """The values of `field` or, by default, of one that tells all features apart. Their numbers are the last resort."""

    def values(name: str) -> list[str]:
        column = (layer.attributes[row].get(name) for row in rows)
        return ["" if value is None or value != value else key(value) for value in column]

    if field is not None:
        if not (name := layer.field(field)):
            raise unknown(f"field of {file.name}", field, layer.fields or ["(it has none)"])
        return values(name)
    # Usual fields for a name, then other texts, then other whole numbers. A measurement names nothing.
    by_type = [
        name for kind in (str, int) for name in layer.fields if type(layer.attributes[rows[0]].get(name)) is kind
    ]
    for name in (*filter(None, map(layer.field, _NAME_FIELDS)), *by_type):
        if len(set(values(name)) - {""}) == len(rows):
            logger.info("zones are named by their field %s", name)
            return values(name)
    logger.info("no field tells all zones apart, so they are numbered: --zone-field picks one")
    return [str(row + 1) for row in rows]


def _mended(shape: Any) -> Any:
    """An outline that crosses itself, or parts that overlap, stand for all the ground that they enclose."""
    if shape.is_valid and "Polygon" in shape.geom_type:
        return shape
    return shapely.union_all(shapely.buffer(shapely.make_valid(shapely.get_parts(shape)), 0))
