"""The ground that each of a survey's rasters answers for, and its division into zones."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import shapely

from motes.counting.raster_merge import Sheet, join, surveys
from motes.counting.zones import Zones, reprojected
from motes.io.area import polygons_of
from motes.io.prediction import Prediction
from motes.io.reader import Georeference, map_matrix
from motes.survey.frame import Region
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

# Neighbours that were drawn by hand overlap a little.
_TOLERATED_OVERLAP = 0.01


def raster_regions(predictions: Sequence[Prediction], zones: Zones | None) -> Iterator[Region]:
    """The ground of georeferenced rasters without their no-data. Where they overlap, it belongs to the first."""
    places = [prediction.georeference for prediction in predictions if prediction.georeference]
    crs = zones.crs if zones else places[0].crs
    try:
        sheets = [Sheet.of(prediction, crs) for prediction in predictions]
    except ValueError as error:
        raise MotesError(f"the rasters cannot be put on one map: {error}") from error
    if len(surveys([sheet for sheet in sheets if not sheet.ground.is_empty])) > 1:
        raise MotesError("the rasters show the same place more than once: sample each date on its own")
    if zones:
        _check_apart(zones)
    seen = set()
    for prediction, place, ground in zip(predictions, places, join(sheets).grounds, strict=True):
        if not zones:
            yield Region(prediction, _in_pixels(ground, crs, place), None, place.resolution)
            continue
        for zone in np.sort(zones.index.query(ground, "intersects")).tolist():
            if (area := _in_pixels(ground.intersection(zones.shapes[zone]), crs, place)).area >= 1:
                seen.add(zones.names[zone])
                yield Region(prediction, area, zones.names[zone], place.resolution)
    if zones and (unseen := [name for name in zones.names if name not in seen]):
        logger.warning("%d zones are on no raster, such as %s: they get no estimate", len(unseen), unseen[0])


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
