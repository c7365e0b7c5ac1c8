"""Detections together with the image that they belong to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from motes.geometry.detections import Detections
from motes.io.reader import Georeference


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result for one image or video frame.

    Attributes:
        name: unique in its run: the file's name, or its path below the folder that was given, with forward slashes.
        size: width and height in pixels.
        path: the file, or None for pixels in memory.
        frame: the position in a video or a TIFF stack, from 1.
        area_seen: for objects that a flight put on a map, a Shapely polygon in the coordinates of their boxes.
        page: which of its file's images this is, for `open_image`.
    """

    name: str
    size: tuple[int, int]
    detections: Detections
    path: Path | None = None
    georeference: Georeference | None = None
    frame: int | None = None
    area_seen: Any = None
    page: int = 1

    def distinct(self) -> Prediction:
        """A copy with one box for each object, as `Detections.distinct` gives."""
        return replace(self, detections=self.detections.distinct())
