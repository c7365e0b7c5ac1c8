"""The settings for survey flights. This module loads no heavy library, because the command line reads it."""

from dataclasses import dataclass

from motes.utils.arguments import checked
from motes.utils.errors import MotesError

MIN_HEIGHT_METRES = 1.0


@checked
@dataclass(frozen=True, kw_only=True)
class FlightConfig:
    """How to place the photos of a survey flight. A value that is given replaces the photos' tags.

    Attributes:
        height: metres above the ground.
        ground_elevation: metres above sea level, which turns each photo's GPS altitude into a height.
        pitch: degrees from the horizon, -90 for straight down. That is assumed where the tags give none.
        focal_35mm: the 35 mm equivalent focal length, in millimetres.
        min_sightings: keep objects that this many photos detect, or all that had them in view if those are fewer.
            By default an object is dropped if implausibly many photos missed it.
        merge: false treats drone photos like any others: each on its own, and not on a map.
    """

    height: float | None = None
    ground_elevation: float | None = None
    pitch: float | None = None
    focal_35mm: float | None = None
    min_sightings: int | None = None
    merge: bool = True

    def __post_init__(self) -> None:
        limits = {
            "height": (self.height, MIN_HEIGHT_METRES, 20_000),
            "ground_elevation": (self.ground_elevation, -500, 9_000),
            "pitch": (self.pitch, -90, -20),
            "focal_35mm": (self.focal_35mm, 8, 2_000),
            "min_sightings": (self.min_sightings, 1, 1_000),
        }
        for name, (value, low, high) in limits.items():
            if value is not None and not low <= value <= high:
                raise MotesError(f"`{name}` must be from {low:g} to {high:g}, not {value:g}")
        if self.height is not None and self.ground_elevation is not None:
            raise MotesError("give `height` or `ground_elevation`, not both")
