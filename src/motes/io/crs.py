"""From pixels to coordinates, and to metres on the ground."""

import numpy as np
import rasterio
import rasterio.warp
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from motes.io.reader import Georeference

WGS84 = "EPSG:4326"
# rasterio raises GDAL's own errors as they are, and exports no name for them.
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
_EARTH_CENTRED = "EPSG:4978"


def locate(transform: tuple[float, ...], crs: str, width: int, height: int) -> Georeference | None:
    """The georeference of a raster, with the resolution at its centre. None if that is no place on Earth."""
    a, b, c, d, e, f = transform
    centre = np.array([width / 2, height / 2]) + np.array([(0, 0), (1, 0), (0, 1)])
    try:
        origin, right, below = in_metres(on_map(centre, transform), crs)
    except ValueError:
        return None
    resolution = float(np.linalg.norm(np.cross(right - origin, below - origin)) ** 0.5)
    return Georeference((a, b, c, d, e, f), crs, resolution) if resolution > 0 else None


def on_map(points: np.ndarray, transform: tuple[float, ...]) -> np.ndarray:
    """(..., 2) pixel positions as float64 coordinates of the raster's own system."""
    matrix = np.reshape(transform, (2, 3))
    return points.astype(np.float64) @ matrix[:, :2].T + matrix[:, 2]


def reproject(points: np.ndarray, source: str, target: str) -> np.ndarray:
    """(..., 2) coordinates, east first, in another system. Raises ValueError if they have no place there."""
    return points if source == target else _transform(points, source, target)


def in_metres(points: np.ndarray, crs: str) -> np.ndarray:
    """(..., 2) coordinates as (..., 3) metres from the Earth's centre, where no projection distorts a distance."""
    degrees = reproject(points, crs, WGS84)
    return _transform(np.concatenate([degrees, np.zeros_like(degrees[..., :1])], axis=-1), WGS84, _EARTH_CENTRED)


def _transform(points: np.ndarray, source: str, target: str) -> np.ndarray:
    try:
        with rasterio.Env():
            moved = np.array(rasterio.warp.transform(source, target, *points.reshape(-1, points.shape[-1]).T))
    except GDAL_ERRORS as error:
        raise ValueError("the coordinates cannot be converted") from error
    if not np.isfinite(moved).all():
        raise ValueError("the coordinates are out of range")
    return moved.T.reshape(points.shape)
