"""Labels that were drawn on a photo as it is stored, before the rotation that its EXIF tag asks for."""

from collections.abc import Mapping

import numpy as np

from motes.io.images import open_image
from motes.io.pixels import Orientation


def read_orientation(file: str) -> Orientation:
    with open_image(file) as image:
        return image.orientation


def make_upright(points: np.ndarray, orientation: Orientation, size: tuple[int, int]) -> np.ndarray:
    """(..., 2) points in stored pixels as points of the upright image, which has this `size`."""
    matrix = np.linalg.inv(orientation.to_stored(*size))
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def drawn_upright(reaches: Mapping[int, tuple[np.ndarray, tuple[int, int]]]) -> set[int]:
    """Of images whose labels state the stored size, those that were nonetheless labelled upright.

    Some tools state the stored size but show the upright image. A box that fits only one of the two shapes tells
    which. If all such boxes fit the upright one, the tool is taken to have shown every image so.

    Args:
        reaches: for each image, the largest x and y of its boxes, and its upright size.
    """
    upright = {image for image, (reach, size) in reaches.items() if (reach <= np.add(size, 1)).all()}
    stored = {image for image, (reach, size) in reaches.items() if (reach <= np.add(size[::-1], 1)).all()}
    return set(reaches) if upright - stored and not stored - upright else upright - stored
