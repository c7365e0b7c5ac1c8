"""Objects counted by zone and class, with their density on the ground that was seen."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from motes.counting.counts import CountTable, Extent
from motes.counting.raster_merge import Mosaic, Sheet, join, placed, surveys
from motes.counting.zones import Zones
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError

if TYPE_CHECKING:
    from motes.flights.flight import Flight

logger = logging.getLogger(__name__)

_COVERAGE_DECIMALS = 4


class _Seen(NamedTuple):
    survey: str
    hectares: float
    by_class: list[int]
    sightings: int


def zones_over(file: Path, field: str | None, layer: str | None, rasters: Sequence[Extent]) -> Zones:
    """The zones of a file, once it is clear that they can be counted in `rasters`."""
    zones = Zones.read(file, field, layer, {place.crs for _, _, place in rasters})
    outlines = []
    for name, size, place in rasters:
        try:
            outlines.append(placed(shapely.box(0, 0, *size), place, zones.crs))
        except ValueError as error:
            raise MotesError(f"{name} has no place in the coordinate system of {file} ({error})") from error
    if not zones.index.query(outlines, "intersects").size:
        spans = (", ".join(f"{edge:.7g}" for edge in shapely.total_bounds(each)) for each in (zones.shapes, outlines))
        where = "the zones span {} and the rasters {}".format(*spans)
        raise MotesError(f"no zone of {file} lies on a raster: in its coordinate system, {where}")
    return zones


def counted_in_zones(
    predictions: Iterable[Prediction], zones: Zones, table: CountTable, flights: Sequence[Flight] = ()
) -> Iterator[Prediction]:
    """Pass predictions through, and after the last write a row for each zone and each survey that shows it.

    Those without a georeference are the photos of `flights`, whose distinct objects are counted in their place.
    """
    sheets = [Sheet.of_flight(flight, zones.crs) for flight in flights]
    for prediction in predictions:
        sheets += [Sheet.of(prediction, zones.crs)] if prediction.georeference else []
        yield prediction
    groups = surveys([sheet for sheet in sheets if not sheet.ground.is_empty])
    rows: list[list[_Seen]] = [[] for _ in zones.names]
    for survey, members in groups.items():
        mosaic = join(members)
        counts = zones.count(mosaic.centres, mosaic.labels, len(table.classes))[:, table.labels]
        repeated = mosaic.centres.repeat(mosaic.sightings * bool(flights), axis=0)
        sightings = zones.count(repeated, np.zeros(len(repeated), int), 1)[:, 0].tolist()
        seen = _hectares_seen(zones, mosaic)
        # Less is the rounding of a zone's coordinates, which lets it reach over the edge of a raster next to it.
        shown = (seen > 1e-6) & ((seen / zones.hectares > 1e-4) | (seen > 1e-3) | counts.any(axis=1))
        for zone in np.flatnonzero(shown).tolist():
            rows[zone].append(_Seen(survey, float(seen[zone]), counts[zone].tolist(), sightings[zone]))
    _write(table, zones, rows, apart=len(groups) > 1, merged=bool(flights))


def _hectares_seen(zones: Zones, mosaic: Mosaic) -> np.ndarray:
    grounds = np.array(mosaic.grounds, object)
    ground, zone = zones.index.query(grounds, "intersects")
    cut = ~shapely.covers(grounds[ground], zones.shapes[zone])
    hectares = zones.hectares[zone]
    hectares[cut] = zones.measure(shapely.intersection(grounds[ground[cut]], zones.shapes[zone[cut]]))
    return np.minimum(np.bincount(zone, hectares, len(zones.names)), zones.hectares)


def _write(table: CountTable, zones: Zones, rows: list[list[_Seen]], apart: bool, merged: bool) -> None:
    """`rows` holds, for each zone, what each survey that shows it found."""
    columns, partial = ["total", *table.names], set()
    header = ["zone", *["survey"] * apart, "area_ha", "coverage", *columns, *(f"{name}_per_ha" for name in columns)]
    with table.writing(*header, *["sightings"] * merged) as write:
        for zone, (name, area) in enumerate(zip(zones.names, zones.hectares.tolist(), strict=True)):
            if not rows[zone]:
                write(name, *[None] * apart, _figure(area), 0, *[None] * (2 * len(columns) + merged))
            for survey, seen, by_class, sightings in rows[zone]:
                counts, coverage = [sum(by_class), *by_class], round(seen / area, _COVERAGE_DECIMALS)
                densities = (_figure(count / seen) for count in counts)
                write(name, *[survey] * apart, _figure(area), coverage, *counts, *densities, *[sightings] * merged)
                if coverage < 1:
                    partial.add(zone)
    if partial:
        logger.warning(
            "%d of %d zones are only partly on the rasters, such as %s: counts and densities are of the part seen",
            *(len(partial), len(rows), zones.names[min(partial)]),
        )
    if unseen := [name for name, found in zip(zones.names, rows, strict=True) if not found]:
        logger.warning(
            "%d of %d zones are on no raster, such as %s: they have no count", len(unseen), len(rows), unseen[0]
        )


def _figure(value: float) -> float:
    return float(f"{value:.6g}")
