"""The ground that each of a survey's rasters or photos answers for, and its division into zones."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from motes.counting.raster_merge import Sheet, join, surveys
from motes.counting.zones import Zones, reprojected
from motes.flights.rectangles import as_rectangles
from motes.io.area import polygons_of
from motes.io.prediction import Prediction
from motes.io.reader import Georeference, map_matrix
from motes.survey.frame import Region
from motes.utils.errors import MotesError

if TYPE_CHECKING:
    from motes.flights.flight import Flight

logger = logging.getLogger(__name__)

# Neighbours that were drawn by hand overlap a little.
_TOLERATED_OVERLAP = 0.01


def ground_regions(rasters: Sequence[Prediction], flights: Sequence[Flight], zones: Zones | None) -> list[Region]:
    """The ground of flights, and of georeferenced rasters without their no-data. An overlap belongs to the first."""
    places = [prediction.georeference for prediction in rasters if prediction.georeference]
    crs = zones.crs if zones else places[0].crs if places else flights[0].crs
    try:
        sheets = [Sheet.of(raster, crs) for raster in rasters] + [Sheet.of_flight(flight, crs) for flight in flights]
    except ValueError as error:
        raise MotesError(f"the images cannot be put on one map: {error}") from error
    if len(surveys([sheet for sheet in sheets if not sheet.ground.is_empty])) > 1:
        raise MotesError("the images show the same place on more than one occasion: sample each date on its own")
    if zones:
        _check_apart(zones)
    grounds, regions = join(sheets).grounds, []
    for raster, place, ground in zip(rasters, places, grounds, strict=False):
        regions += [
            Region(raster, _in_pixels(x, crs, place), zone, place.resolution) for zone, x in _cut(ground, zones)
        ]
    for flight, ground in zip(flights, grounds[len(rasters) :], strict=True):
        regions += _flight_regions(flight, ground, crs, zones)
    regions = [region for region in regions if not zones or region.area.area >= 1]
    seen = {region.zone for region in regions}
    if zones and (unseen := [name for name in zones.names if name not in seen]):
        logger.warning("%d zones are on no image, such as %s: they get no estimate", len(unseen), unseen[0])
    return regions


def _cut(ground: Any, zones: Zones | None) -> list[tuple[str | None, Any]]:
    """The part of `ground` in each zone that it meets."""
    if not zones:
        return [(None, ground)]
    rows = np.sort(zones.index.query(ground, "intersects")).tolist()
    return [(zones.names[zone], ground.intersection(zones.shapes[zone])) for zone in rows]


def _flight_regions(flight: Flight, ground: Any, crs: str, zones: Zones | None) -> Iterator[Region]:
    """Each photo answers for rectangles around the part of `ground`, in `crs`, that lies nearest to its centre."""

    def in_flight(shape: Any) -> Any:
        return reprojected(shapely.MultiPolygon(polygons_of(shape)), crs, flight.crs).buffer(0)

    parts = [(zone, in_flight(part)) for zone, part in _cut(ground, zones)]
    index = shapely.STRtree([part for _, part in parts])
    for photo, share in enumerate(shapely.buffer(shapely.intersection(flight.shares(), in_flight(ground)), 0)):
        pixels, footprint = flight.in_pixels(photo, share), flight.footprints[photo]
        boxes = as_rectangles(pixels)
        for row in np.sort(index.query(footprint, "intersects")).tolist() if boxes else ():
            zone, part = parts[row]
            whole = not zones or part.contains(footprint)
            areas = boxes if whole else shapely.intersection(boxes, flight.in_pixels(photo, part & footprint))
            resolution = (share.area / pixels.area) ** 0.5
            yield from (Region(flight.photos[photo], area, zone, resolution) for area in shapely.buffer(areas, 0))


def _check_apart(zones: Zones) -> None:
    first, second = zones.index.query(zones.shapes, "intersects")
    first, second = first[first < second], second[first < second]
    areas, shared = shapely.area(zones.shapes), shapely.intersection(zones.shapes[first], zones.shapes[second])
    for pair in np.flatnonzero(shapely.area(shared) > _TOLERATED_OVERLAP * np.minimum(areas[first], areas[second])):
        names = f"{zones.names[first[pair]]} and {zones.names[second[pair]]}"
        raise MotesError(f"the zones {names} overlap, so a total would count ground twice: sample them apart")


def _in_pixels(shape: Any, crs: str, place: Georeference) -> Any:
    to_pixels = np.linalg.inv(map_matrix(place))[:2]
    mapped = reprojected(shapely.MultiPolygon(polygons_of(shape)), crs, place.crs)
    moved = shapely.transform(mapped, lambda points: points @ to_pixels[:, :2].T + to_pixels[:, 2])
    # Reprojecting adds points along straight sides, which rounding to whole pixels would turn into steps.
    return shapely.simplify(moved if moved.is_valid else moved.buffer(0), 0.05)
