"""Rectangles that stand for a polygon, since a patch that a person counts is a box."""

from typing import Any

import numpy as np
import shapely

# The fraction of a polygon that its rectangle may miss, before the polygon is halved.
_MAX_MISSED = 0.08
_MAX_HALVINGS = 3


def as_rectangles(polygon: Any, halvings: int = _MAX_HALVINGS) -> list[Any]:
    """Boxes on whole pixels that cover about the same place, and the same area: they gain as much as they miss."""
    if polygon.area < 1:
        return []
    bounds = np.array(polygon.bounds)
    width, height = size = bounds[2:] - bounds[:2]
    # Each side of the bounding box moves in by as much as the polygon leaves that side bare.
    strips = np.tile(bounds, (4, 1))
    strips[range(4), [2, 3, 0, 1]] = bounds + 0.05 * np.r_[size, -size]
    strips = shapely.box(*strips.T)
    bare = 1.001 - shapely.area(shapely.intersection(strips, polygon)) / shapely.area(strips)
    across, down = bare[:2] + bare[2:]
    fraction = np.roots([across * down, -across - down, 1 - polygon.area / (width * height)]).real.min()
    box = shapely.box(*np.round(bounds + fraction * bare * np.r_[size, -size]))
    if not halvings or polygon.difference(box).area <= _MAX_MISSED * polygon.area:
        return [box] * (box.area > 0)
    axis, halves = int(height > width), np.tile(bounds, (2, 1))
    halves[0, axis + 2] = halves[1, axis] = round(bounds[axis] + size[axis] / 2)
    parts = shapely.buffer(shapely.intersection(shapely.box(*halves.T), polygon), 0)
    return [box for part in parts for box in as_rectangles(part, halvings - 1)]
