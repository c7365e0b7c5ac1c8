"""Which photos belong to a flight, and a first guess at their cameras."""

import itertools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from motes.flights.camera import Camera, camera_rotation
from motes.flights.config import MIN_HEIGHT_METRES, FlightConfig
from motes.flights.tags import Tags, focal_from_35mm, read_tags
from motes.io.images import open_image
from motes.io.reader import Georeference
from motes.io.video import is_video
from motes.utils.errors import ImageError

logger = logging.getLogger(__name__)

_METRES_A_DEGREE = 111_000
_MAX_PAUSE = timedelta(hours=3)
_MAX_JUMP_DEGREES = 0.2


class TaggedPhoto(NamedTuple):
    """A photo that can be placed. Its camera stands above the origin, and its yaw is from true north."""

    path: Path
    tags: Tags
    camera: Camera

    def rough_place(self) -> Georeference:
        """A square in degrees that holds the ground shown, as the one pixel of a raster."""
        metres = float(abs(self.camera.to_ground(self.camera.outline())).max())
        north = metres / _METRES_A_DEGREE
        east = north / math.cos(math.radians(self.tags.latitude))
        transform = 2 * east, 0, self.tags.longitude - east, 0, -2 * north, self.tags.latitude + north
        return Georeference(transform, "EPSG:4326", 2 * metres)


class Unplaced(NamedTuple):
    """Why a photo cannot be placed. `aerial` says whether its tags are nevertheless those of a drone."""

    reason: str
    aerial: bool = False


NO_POSITION = Unplaced("it has no georeference or GPS position")
type Tagged = Mapping[Path, TaggedPhoto | Unplaced]


def tagged_photos(paths: Iterable[Path | None], config: FlightConfig) -> Tagged:
    """What the tags say of each image file. Videos are left out, and so are unreadable files, for others to name."""
    tagged = {}
    for path in paths:
        if config.merge and path and not is_video(path):
            with suppress(ImageError):
                tagged[path] = tagged_photo(path, config)
    return tagged


def is_flight(tagged: Tagged, least: int = 2) -> bool:
    """Whether `least` photos can be placed. If not, drone photos that lack a tag get a warning."""
    if sum(isinstance(photo, TaggedPhoto) for photo in tagged.values()) >= least:
        return True
    aerial = [(path, state) for path, state in tagged.items() if isinstance(state, Unplaced) and state.aerial]
    if len(aerial) > 1:
        logger.warning(
            "%d drone photos cannot be placed, so an object in several is counted in each. For example, %s: %s",
            *(len(aerial), aerial[0][0].name, aerial[0][1].reason),
        )
    return False


def tagged_photo(path: Path, config: FlightConfig) -> TaggedPhoto | Unplaced:
    """Raises ImageError if the file cannot be read."""
    if (tags := read_tags(path)) is None:
        return NO_POSITION
    with open_image(path) as reader:
        size = reader.width, reader.height
        if reader.georeference:
            return Unplaced("it is a georeferenced raster")
    aerial = tags.rotation is not None or tags.height is not None
    height = config.height or tags.height
    if config.ground_elevation is not None:
        if tags.altitude is None:
            return Unplaced("it has no GPS altitude (give `height`)", aerial)
        height = tags.altitude - config.ground_elevation
    if height is None:
        return Unplaced("its tags give no height above the ground (give `height` or `ground_elevation`)", aerial)
    if height < MIN_HEIGHT_METRES:
        return Unplaced(f"its height above the ground is {height:.1f} m (give `height` if that is wrong)", aerial)
    focal = focal_from_35mm(config.focal_35mm, size) if config.focal_35mm else tags.focal
    if not focal or not 0.2 < focal < 100:
        return Unplaced("its tags give no usable focal length (give `focal_35mm`)", aerial)
    rotation = tags.rotation
    if rotation is None or config.pitch is not None:
        yaw = tags.heading or 0 if rotation is None else math.degrees(math.atan2(-rotation[0, 1], rotation[0, 0]))
        rotation = camera_rotation(yaw, config.pitch or -90, 0)
    camera = Camera(np.array([0, 0, height]), rotation, focal * max(size), size)
    if not camera.sees_ground(np.divide(size, 2)):
        return Unplaced("it looks at the horizon (give `pitch` if that is wrong)", aerial)
    return TaggedPhoto(path, tags, camera)


def split_into_flights(photos: Sequence[TaggedPhoto]) -> list[list[TaggedPhoto]]:
    """In the order of taking. A pause of hours, or a jump of some 20 km, starts another flight."""
    ordered = sorted(photos, key=lambda photo: photo.tags.time or datetime.min)
    flights = [[photo] for photo in ordered[:1]]
    for before, photo in itertools.pairwise(ordered):
        old, new = before.tags, photo.tags
        east = math.remainder(new.longitude - old.longitude, 360) * math.cos(math.radians(new.latitude))
        paused = old.time and new.time and new.time - old.time > _MAX_PAUSE
        if paused or math.hypot(east, new.latitude - old.latitude) > _MAX_JUMP_DEGREES:
            flights.append([])
        flights[-1].append(photo)
    return flights
