"""The one view of pixels that training and prediction share, whatever file they come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

MAX_BANDS = 16


class Window(NamedTuple):
    """A rectangle of whole pixels inside a picture."""

    left: int
    top: int
    width: int
    height: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and columns, to index an array with."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class Georeference:
    """Where a raster lies on Earth.

    Attributes:
        transform: a, b, c, d, e, f, which put the pixel position (x, y) at (a x + b y + c, d x + e y + f).
        crs: the coordinate system, as WKT.
        resolution: the side of a pixel on the ground, in metres.
    """

    transform: tuple[float, float, float, float, float, float]
    crs: str
    resolution: float


def map_matrix(georeference: Georeference | None) -> np.ndarray:
    """(3, 3), from pixels to the map. What is drawn over a plain image is in its pixels."""
    return np.array([*georeference.transform, 0, 0, 1]).reshape(3, 3) if georeference else np.eye(3)


class Pixels(NamedTuple):
    """A block of a picture. It may be a view of the picture's own memory: copy it before changing it.

    Attributes:
        values: (height, width, bands), colour as RGB. Always finite, and 0 where not valid.
        valid: (height, width), true where there is data. None if there is data everywhere.
    """

    values: np.ndarray
    valid: np.ndarray | None = None


class ImageReader(ABC):
    """An upright image. Opening reads only the header, and `read` may be called from several threads.

    Attributes:
        name: what messages call it.
        bands: the number of bands, alpha aside.
        dtype: of the values that `read` gives: uint8, uint16 or float32.
        full_scale: the value of white: 255, 4,095 for 12 bits, 65,535 for 16, 32,767 for signed 16, and 1 for floats.
    """

    name: str
    width: int
    height: int
    bands: int
    dtype: np.dtype
    full_scale: float
    georeference: Georeference | None = None

    @abstractmethod
    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        """Decode `window` (default: all), averaged down to `size` (width, height) if given. Raises ImageError."""

    def close(self) -> None:  # noqa: B027 - pictures in memory hold nothing
        """Let go of open files and decoded pixels."""

    def _inside(self, window: Window | None) -> Window:
        """`window`, checked, or else the whole picture."""
        left, top, width, height = window or (0, 0, self.width, self.height)
        if not (0 <= left < left + width <= self.width and 0 <= top < top + height <= self.height):
            raise ValueError(f"{window} is not inside {self.name}, which is {self.width} x {self.height}")
        return Window(left, top, width, height)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
