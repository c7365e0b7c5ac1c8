"""The elevation of the ground, from the tie points."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from motes.flights.adjustment import Observations, ground_of
from motes.flights.camera import Camera

_NEIGHBOURS = 9
_USUAL_SLOPE = 0.05
# Rays that meet at a smaller angle, in radians, say little about elevation.
_MIN_PARALLAX = 0.04
_MAX_MISFIT = 2.5


class Terrain:
    """Elevations in metres above the average ground. With no points, the ground is level."""

    def __init__(self, points: np.ndarray, ceiling: float) -> None:
        """From (P, 3) points. Those near `ceiling`, the height of the lowest camera, are false matches."""
        points = points[points[:, 2] < 0.8 * ceiling]
        self._elevations, self._index = points[:, 2], KDTree(points[:, :2])

    @classmethod
    def triangulate(cls, cameras: Sequence[Camera], seen: Observations) -> Self:
        """Each point lies where its rays pass closest to each other."""
        positions = np.array([camera.position for camera in cameras])[seen.photos]
        ground = ground_of(cameras, seen)
        slopes = (ground - positions[:, :2]) / positions[:, 2:]
        views = np.bincount(seen.points)
        mean_ground, mean_slope = (seen.total(values) / views[:, None] for values in (ground, slopes))
        ground, slopes = ground - mean_ground[seen.points], slopes - mean_slope[seen.points]
        spread = seen.total((slopes**2).sum(axis=1))
        elevations = seen.total((ground * slopes).sum(axis=1)) / np.maximum(spread, 1e-12)
        metres = seen.noise * positions[:, 2] / np.array([camera.focal for camera in cameras])[seen.photos]
        misfits = seen.total(np.linalg.norm(ground - elevations[seen.points, None] * slopes, axis=1) / metres) / views
        sound = (spread > _MIN_PARALLAX**2) & (misfits < _MAX_MISFIT)
        points = np.column_stack([mean_ground - elevations[:, None] * mean_slope, elevations])
        return cls(points[sound], min(camera.height for camera in cameras))

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (N,) elevations of (N, 2) places, and their standard errors, which are large among trees."""
        if len(self._elevations) < _NEIGHBOURS:
            return np.zeros(len(places)), np.zeros(len(places))
        distances, rows = self._index.query(places, _NEIGHBOURS)
        near = np.sort(self._elevations[rows], axis=1)
        return near[:, _NEIGHBOURS // 2], np.hypot((near[:, -2] - near[:, 1]) / 2, _USUAL_SLOPE * distances[:, 2])

    def hit(self, camera: Camera, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) points at which the rays of (N, 2) pixels meet the ground, and their elevations' errors."""
        slopes, elevations = camera.slopes(pixels), np.zeros(len(pixels))
        for _ in range(3):
            elevations, errors = self.at(camera.position[:2] + slopes * (camera.height - elevations)[:, None])
        places = camera.position[:2] + slopes * (camera.height - elevations)[:, None]
        return np.column_stack([places, elevations]), errors
