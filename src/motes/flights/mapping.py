"""From the predictions for a folder of photos to flights on a map."""

import logging
from collections.abc import Iterable, Iterator
from copy import replace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from motes.flights.config import FlightConfig
from motes.flights.flight import Flight, map_flight
from motes.flights.planning import Tagged, TaggedPhoto, Unplaced, split_into_flights, tagged_photos
from motes.io.prediction import Prediction
from motes.io.reader import Georeference
from motes.utils.progress import progress_bar

logger = logging.getLogger(__name__)

_NAMES_SHOWN = 5


@dataclass(frozen=True, eq=False)
class FlightMap:
    """What `map_flights` found.

    Attributes:
        predictions: all that were given, in their order. `detections.objects` has the ids, or 0 for none.
        unplaced: by name, why each image that is no georeferenced raster has no place on the map.
    """

    flights: list[Flight]
    predictions: list[Prediction]
    unplaced: dict[str, str]

    @property
    def count(self) -> int:
        """The number of distinct objects."""
        return sum(len(flight.objects) for flight in self.flights)

    def on_map(self) -> Iterator[Prediction]:
        """Each object once, as georeferenced predictions that are named after the photos of their best sightings.

        Rasters among `predictions` follow, with each box as an object of its own.
        """
        for flight in self.flights:
            place, order = Georeference((1, 0, 0, 0, 1, 0), flight.crs, 1), np.argsort(flight.best_photos, stable=True)
            starts = np.searchsorted(flight.best_photos[order], np.arange(1, len(flight.photos)))
            for position, (photo, rows) in enumerate(zip(flight.photos, np.split(order, starts), strict=True)):
                area_seen = None if position else flight.area_seen
                yield replace(photo, detections=flight.objects[rows], georeference=place, area_seen=area_seen)
        count = self.count
        for raster in self.predictions:
            if raster.georeference:
                ones = np.ones(len(raster.detections), np.int64)
                found = replace(raster.detections, objects=count + ones.cumsum(), sightings=ones, views=ones)
                count += len(found)
                yield replace(raster, detections=found)

    def __str__(self) -> str:
        photos = [photo for flight in self.flights for photo in flight.photos]
        ids = np.hstack([[], *(photo.detections.columns()["objects"] for photo in photos)])
        hectares = sum(flight.area_seen.area for flight in self.flights) / 1e4
        text = f"{self.count} distinct object{'s' * (self.count != 1)} from {np.count_nonzero(ids)} sightings"
        text += f" in {len(photos)} photo{'s' * (len(photos) != 1)} of {hectares:.3g} ha"
        text += f", in {len(self.flights)} flights that are counted apart" * (len(self.flights) > 1)
        left_out = int(np.count_nonzero(ids == 0))
        return text + f"; {left_out} more left out, as unconfirmed or too near the horizon" * (left_out > 0)


def map_flights(predictions: Iterable[Prediction], config: FlightConfig | None = None) -> FlightMap:
    """Place drone photos on a map by their tags and their overlap, and merge the sightings of each object.

    Args:
        predictions: as from `Detector.stream`. The photos are read again from their paths.
        config: gives what the tags lack.
    """
    predictions, config = list(predictions), config or FlightConfig()
    paths = (prediction.path for prediction in predictions if not prediction.georeference)
    return map_tagged(predictions, tagged_photos(paths, config), config)


def map_tagged(predictions: list[Prediction], tagged: Tagged, config: FlightConfig) -> FlightMap:
    """`map_flights`, for photos whose tags have been read."""
    by_path = {x.path: x for x in predictions if x.path and isinstance(tagged.get(x.path), TaggedPhoto)}
    photos = [photo for path in by_path if isinstance(photo := tagged[path], TaggedPhoto)]
    flights: list[Flight] = []
    done, first_id = 0, 1
    with progress_bar("placing") as update:
        for members in split_into_flights(photos):

            def progress(fraction: float, done: int = done, size: int = len(members)) -> None:
                update((done + fraction * size) / len(photos), None, f"{len(photos)} photos")

            results = [by_path[photo.path].distinct() for photo in members]
            if flight := map_flight(members, results, config, first_id, progress):
                flights.append(flight)
                first_id += len(flight.objects)
                _warn_of_loose_photos(flight)
            done += len(members)
    placed = {photo.path: photo for flight in flights for photo in flight.photos}
    unplaced = {}
    for prediction in predictions:
        if prediction.path not in placed and not prediction.georeference:
            state = tagged.get(prediction.path or Path(), Unplaced("its tags were not read"))
            no_heading = "its tags give no heading, and it matches no other photo"
            unplaced[prediction.name] = state.reason if isinstance(state, Unplaced) else no_heading
    return FlightMap(flights, [placed.get(x.path) or _without_ids(x) for x in predictions], unplaced)


def _without_ids(prediction: Prediction) -> Prediction:
    found = prediction.detections
    return replace(prediction, detections=replace(found, objects=np.zeros(len(found), np.int64)))


def _warn_of_loose_photos(flight: Flight) -> None:
    """Name the photos that overlap others, but could not be matched to the larger group of them."""
    blocks, footprints = flight.placement.blocks, flight.footprints
    first, second = shapely.STRtree(footprints).query(footprints)
    sizes = np.bincount(blocks)[blocks]
    smaller = (blocks[first] != blocks[second]) & (sizes[first] <= sizes[second])
    first, second = first[smaller], second[smaller]
    shared = shapely.area(shapely.intersection(footprints[first], footprints[second]))
    if names := [flight.photos[row].name for row in np.unique(first[shared > 0.1 * shapely.area(footprints[first])])]:
        logger.warning(
            "%d of %d photos could not be matched to all that they overlap (%s%s). GPS alone relates them, so objects "
            "within about 10 m of each other may be confused or counted twice there",
            *(len(names), len(blocks), ", ".join(names[:_NAMES_SHOWN]), ", ..." * (len(names) > _NAMES_SHOWN)),
        )
