"""A pinhole camera above the ground, in metres east, north and up."""

import math
from dataclasses import dataclass

import numpy as np

# Farther from straight down, a pixel covers so much ground that nothing can be placed.
MAX_OFF_NADIR_DEGREES = 72.0
_POINTS_A_SIDE = 8


def camera_rotation(yaw: float, pitch: float, roll: float) -> np.ndarray:
    """(3, 3) from east, north, up to the image's right, down and forward.

    The angles are a gimbal's, in degrees: yaw clockwise from north, pitch -90 for straight down, roll clockwise.
    """
    (sin_yaw, sin_pitch, sin_roll), (cos_yaw, cos_pitch, cos_roll) = (
        function(np.radians([yaw, pitch, roll])) for function in (np.sin, np.cos)
    )
    forward = np.array([sin_yaw * cos_pitch, cos_yaw * cos_pitch, sin_pitch])
    right = np.array([cos_yaw, -sin_yaw, 0])
    down = np.cross(forward, right)
    return np.array([cos_roll * right + sin_roll * down, cos_roll * down - sin_roll * right, forward])


def turned(rotation: np.ndarray, radians: float) -> np.ndarray:
    """A camera's rotation after it turns anticlockwise, as seen on the map."""
    sin, cos = math.sin(radians), math.cos(radians)
    return rotation @ np.array([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)])


@dataclass(frozen=True, eq=False)
class Camera:
    """Where a photo was taken from, and through what lens.

    Attributes:
        position: (3,) east, north and up, in metres. The average ground is at height 0.
        rotation: (3, 3), as from `camera_rotation`.
        focal: the focal length in pixels.
        size: the photo's width and height in pixels.
        distortion: k, such that a pixel at r half-diagonals from the centre belongs at r (1 + k r²).
    """

    position: np.ndarray
    rotation: np.ndarray
    focal: float
    size: tuple[int, int]
    distortion: float = 0.0

    @property
    def height(self) -> float:
        return float(self.position[2])

    def slopes(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) metres east and north that each pixel's ray travels as it falls one metre.

        A ray that is too near the horizon is lowered to `MAX_OFF_NADIR_DEGREES`.
        """
        offsets = pixels - np.divide(self.size, 2)
        offsets = offsets * self._stretch(offsets)
        rays = offsets @ self.rotation[:2] + self.focal * self.rotation[2]
        least_fall = np.linalg.norm(rays[..., :2], axis=-1) / math.tan(math.radians(MAX_OFF_NADIR_DEGREES))
        return np.asarray(rays[..., :2] / np.maximum(np.maximum(-rays[..., 2], least_fall), 1e-9)[..., None])

    def to_ground(self, pixels: np.ndarray, elevation: np.ndarray | float = 0.0) -> np.ndarray:
        """(..., 2) east and north of pixels that show the ground at `elevation` metres."""
        return np.asarray(self.position[:2] + self.slopes(pixels) * np.expand_dims(self.height - elevation, -1))

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """(..., 2) pixels of (..., 3) points. NaN for points behind the camera or far outside its view."""
        rays = (points - self.position) @ self.rotation.T
        ideal = offsets = self.focal * rays[..., :2] / np.where(rays[..., 2:] > 0, rays[..., 2:], np.nan)
        ideal[np.linalg.norm(ideal, axis=-1) > math.hypot(*self.size)] = np.nan
        for _ in range(8):
            offsets = ideal / np.clip(self._stretch(offsets), 0.5, 2)
        return np.asarray(offsets + np.divide(self.size, 2))

    def sees_ground(self, pixels: np.ndarray) -> np.ndarray:
        """(...,) whether each pixel's ray is steep enough to be placed."""
        limit = math.tan(math.radians(MAX_OFF_NADIR_DEGREES))
        return np.asarray(np.linalg.norm(self.slopes(pixels), axis=-1) < limit * (1 - 1e-9))

    def outline(self) -> np.ndarray:
        """(N, 2) pixels around the photo's edge."""
        corners = np.multiply([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)], self.size)
        return np.linspace(corners[:-1], corners[1:], _POINTS_A_SIDE, endpoint=False, axis=1).reshape(-1, 2)

    def _stretch(self, offsets: np.ndarray) -> np.ndarray:
        return np.asarray(1 + self.distortion * (offsets**2).sum(-1, keepdims=True) * 4 / math.hypot(*self.size) ** 2)
