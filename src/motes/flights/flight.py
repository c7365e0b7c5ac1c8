"""One flight's photos and objects on a map."""

import math
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from motes.datasets.parsing.boxes import box_corners
from motes.flights.adjustment import HEADING_DEGREES, TILT_DEGREES, Guess
from motes.flights.camera import Camera, turned
from motes.flights.config import FlightConfig
from motes.flights.merging import Merged, Sightings, confirmed, merge, sightings_of
from motes.flights.placing import Placement, place
from motes.flights.planning import TaggedPhoto
from motes.geometry.detections import Detections
from motes.io.crs import WGS84, reproject
from motes.io.prediction import Prediction

_UNKNOWN_HEADING_DEGREES = 180.0
_UNKNOWN_TILT_DEGREES = 10.0


@dataclass(frozen=True, eq=False)
class Flight:
    """Photos that were taken together, and each object that they show, once.

    Attributes:
        crs: the UTM zone that all coordinates are in.
        photos: N, in the order of taking. `detections.objects` holds each box's object id, or 0 if it has none.
        footprints: (N,) the Shapely polygon of ground that each photo shows.
        objects: O, with `boxes` and `corners` in metres east and north, and with `objects`, `sightings` and `views`.
            The class has the highest sum of scores over the sightings, and the score is their mean.
        best_photos: (O,) the position in `photos` of each object's best sighting, which gives its outline.
    """

    crs: str
    photos: list[Prediction]
    placement: Placement
    footprints: np.ndarray
    objects: Detections
    best_photos: np.ndarray

    @cached_property
    def area_seen(self) -> Any:
        """The Shapely polygon of all the ground that the photos show."""
        return shapely.union_all(self.footprints)

    def shares(self) -> np.ndarray:
        """(N,) for each photo, a polygon that it shows. Together they cover `area_seen` and do not overlap.

        Ground belongs to the photo whose centre is nearest or, if that does not show it, to the first that does.
        """
        cameras = self.placement.cameras
        centres = np.array([camera.to_ground(np.divide(camera.size, 2)) for camera in cameras])
        centres += 1e-4 * np.random.default_rng(0).random(centres.shape)  # Two photos may share a centre.
        cells = shapely.voronoi_polygons(shapely.multipoints(centres), extend_to=self.area_seen, ordered=True)
        cells = shapely.get_parts(cells) if len(cameras) > 1 else self.footprints
        shares, index = shapely.intersection(cells, self.footprints), shapely.STRtree(self.footprints)
        for rest in shapely.difference(shapely.intersection(cells, self.area_seen), self.footprints):
            for photo in np.sort(index.query(rest, "intersects")):
                shares[photo] = shares[photo].union(rest.intersection(self.footprints[photo]))
                rest = rest.difference(self.footprints[photo])
        return np.asarray(shapely.buffer(shares, 0))

    def in_pixels(self, photo: int, ground: Any) -> Any:
        """A polygon within a photo's footprint, in that photo's pixels."""
        camera = self.placement.cameras[photo]
        ground = shapely.segmentize(ground.buffer(0), camera.height / 10)
        places = shapely.get_coordinates(ground)
        pixels = camera.to_pixels(np.column_stack([places, self.placement.terrain.at(places)[0]]))
        return _polygonal(shapely.set_coordinates(ground, np.clip(np.nan_to_num(pixels), 0, camera.size)))


def map_flight(
    photos: Sequence[TaggedPhoto],
    predictions: Sequence[Prediction],
    config: FlightConfig,
    first_id: int,
    progress: Callable[[float], None],
) -> Flight | None:
    """Place `photos`, and merge the boxes of their `predictions` into objects that are numbered from `first_id`.

    A photo that states no heading and matches no other is left out. None if that leaves no photo.
    """
    crs, guesses = _guesses(photos)
    boxes = [prediction.detections.boxes for prediction in predictions]
    placement = place(guesses, [photo.path for photo in photos], boxes, progress)
    matched = np.bincount(placement.blocks)[placement.blocks] > 1
    rows = np.flatnonzero(matched | [guess.heading_error < _UNKNOWN_HEADING_DEGREES for guess in guesses]).tolist()
    if not rows:
        return None
    cameras, predictions = [placement.cameras[row] for row in rows], [predictions[row] for row in rows]
    placement = Placement(cameras, placement.blocks[rows], placement.noise[rows], placement.terrain)
    outlines = (placement.terrain.hit(camera, camera.outline())[0][:, :2] for camera in cameras)
    footprints = np.array([_polygonal(shapely.Polygon(outline)) for outline in outlines], object)

    # Boxes near the horizon have no place.
    each = [prediction.detections for prediction in predictions]
    near = [camera.sees_ground(found.centres) for camera, found in zip(cameras, each, strict=True)]
    placed = [found[rows] for found, rows in zip(each, near, strict=True)]
    seen = sightings_of(placement, [found.boxes.astype(float) for found in placed])
    merged = merge(placement, seen, footprints)
    objects, best = _describe(merged, seen, placed, cameras)
    assert objects.sightings is not None
    if config.min_sightings is None:
        real = confirmed(objects.sightings, merged.views)
    else:
        real = objects.sightings >= np.minimum(config.min_sightings, merged.views)
    ids = np.where(real, first_id - 1 + np.cumsum(real), 0)

    column = np.zeros(sum(map(len, each)), np.int64)
    column[np.hstack(near)] = ids[merged.objects]
    parts = zip(predictions, np.split(column, np.cumsum([len(found) for found in each])[:-1]), strict=True)
    numbered = [replace(photo, detections=replace(photo.detections, objects=part)) for photo, part in parts]
    return Flight(crs, numbered, placement, footprints, replace(objects, objects=ids)[real], seen.photos[best[real]])


def _describe(
    merged: Merged, seen: Sightings, placed: Sequence[Detections], cameras: Sequence[Camera]
) -> tuple[Detections, np.ndarray]:
    """The objects on the map, from each photo's boxes, and the (O,) best sighting of each."""
    found, count = Detections.concatenate(placed), len(merged.points)
    votes = np.zeros((count, found.labels.max(initial=0) + 1))
    np.add.at(votes, (merged.objects, found.labels), found.scores)
    labels, sightings = votes.argmax(axis=1), np.bincount(merged.objects, minlength=count)
    order = np.lexsort((-found.scores, seen.cut, found.labels != labels[merged.objects], merged.objects))
    best = order[np.searchsorted(merged.objects[order], np.arange(count))]

    pixels = (box_corners(part.boxes) if part.corners is None else part.corners for part in placed)
    slopes = np.vstack([camera.slopes(corners) for camera, corners in zip(cameras, pixels, strict=True)])[best]
    heights = np.array([camera.height for camera in cameras])[seen.photos[best]] - merged.points[:, 2]
    corners = merged.points[:, None, :2] + (slopes - slopes.mean(axis=1, keepdims=True)) * heights[:, None, None]
    boxes, scores = np.hstack([corners.min(axis=1), corners.max(axis=1)]), votes.sum(axis=1) / sightings
    objects = replace(found[best], boxes=boxes, scores=scores, labels=labels, corners=corners)
    return replace(objects, sightings=sightings, views=merged.views), best


def _guesses(photos: Sequence[TaggedPhoto]) -> tuple[str, list[Guess]]:
    """The flight's UTM zone, and the cameras in it."""
    degrees = np.array([(photo.tags.longitude, photo.tags.latitude) for photo in photos])
    longitude, latitude = degrees[len(degrees) // 2]
    crs = f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60}"
    places = reproject(degrees, WGS84, crs)
    # The grid's north is up to three degrees from true north.
    souths = reproject(degrees - (0, 1e-5), WGS84, crs) - places
    lenses: dict[object, int] = {}
    guesses = []
    for (_, tags, camera), (east, north), south in zip(photos, places, souths, strict=True):
        rotation = turned(camera.rotation, math.atan2(south[0], -south[1]))
        guesses.append(
            Guess(
                replace(camera, position=np.array([east, north, camera.height]), rotation=rotation),
                _UNKNOWN_HEADING_DEGREES if tags.rotation is None and tags.heading is None else HEADING_DEGREES,
                _UNKNOWN_TILT_DEGREES if tags.rotation is None else TILT_DEGREES,
                lenses.setdefault((tags.model, round(camera.focal), max(camera.size)), len(lenses)),
            )
        )
    return crs, guesses


def _polygonal(shape: Any) -> Any:
    """All the ground that an outline encloses, even where relief makes it cross itself."""
    return shapely.make_valid(shape, method="structure", keep_collapsed=False)
