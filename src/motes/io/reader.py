"""The interface through which training and prediction read pixels, whatever file they come from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from motes.utils.errors import ImageError
from motes.utils.ledger import Ledger

if TYPE_CHECKING:
    from motes.io.pixels import Orientation

MAX_BANDS = 16


class Window(NamedTuple):
    """A rectangle of whole pixels inside an image."""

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
    """The (3, 3) matrix from pixels to map coordinates. Without a georeference, the map is in pixels too."""
    return np.array([*georeference.transform, 0, 0, 1]).reshape(3, 3) if georeference else np.eye(3)


class Pixels(NamedTuple):
    """A block of an image. It may be a view of the reader's own memory, so copy it before changing it.

    Attributes:
        values: (height, width, bands), colour as RGB. Always finite, and 0 where not valid.
        valid: (height, width), true where there is data. None if there is data everywhere.
    """

    values: np.ndarray
    valid: np.ndarray | None = None


class ImageReader(ABC):
    """An open image, rotated upright. Pixels are decoded on `read`, which several threads may call at once.

    Attributes:
        name: what messages call it.
        bands: the number of channels. An alpha channel is not counted: it becomes `Pixels.valid`.
        dtype: of the values that `read` returns: uint8, uint16 or float32.
        full_scale: the value of white: 255, 4,095 for 12 bits, 65,535 for 16, 32,767 for signed 16, and 1 for floats.
        orientation: the rotation and mirroring that made the stored pixels upright.
        pixel_size: the side of a pixel in metres, if a microscope recorded it.
        block_pixels: the size of the tiles or strips, which are decoded whole and may be larger than the image.
        alpha_is_data: the image is RGB with a fourth band, such as near-infrared, that the file tags as alpha.
    """

    name: str
    width: int
    height: int
    bands: int
    dtype: np.dtype
    full_scale: float
    orientation: Orientation
    pixel_size: float | None = None
    block_pixels = 0
    alpha_is_data = False

    @property
    def georeference(self) -> Georeference | None:
        """Where the image lies on Earth, if its file or the files beside it say so."""
        return None

    def resolution(self, gsd: float | None = None) -> float | None:
        """Metres a pixel: from the georeference, or else the `gsd` that the user gave, or else the `pixel_size`."""
        return self.georeference.resolution if self.georeference else gsd or self.pixel_size

    @abstractmethod
    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        """Decode `window` (default: all), averaged down to `size` (width, height) if given. Raises ImageError."""

    def account(self, ledger: Ledger) -> None:  # noqa: B027 - most images have nothing to record
        """Record the parts of the file that are not read, or that are read in one of several possible ways."""

    def close(self) -> None:  # noqa: B027 - images in memory hold nothing
        """Release open files and decoded pixels."""

    def _inside(self, window: Window | None) -> Window:
        """`window`, checked, or else the whole image."""
        left, top, width, height = window or (0, 0, self.width, self.height)
        if not (0 <= left < left + width <= self.width and 0 <= top < top + height <= self.height):
            raise ValueError(f"{window} is not inside {self.name}, which is {self.width} x {self.height}")
        return Window(left, top, width, height)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ReaderView(ImageReader):
    """A reader that has the properties of another, and closes it."""

    def __init__(self, image: ImageReader) -> None:
        self._image = image
        self.name, self.width, self.height, self.orientation = image.name, image.width, image.height, image.orientation
        self.bands, self.dtype, self.full_scale = image.bands, image.dtype, image.full_scale
        self.pixel_size, self.block_pixels, self.alpha_is_data = (
            image.pixel_size,
            image.block_pixels,
            image.alpha_is_data,
        )

    @property
    def georeference(self) -> Georeference | None:
        return self._image.georeference

    def account(self, ledger: Ledger) -> None:
        self._image.account(ledger)

    def close(self) -> None:
        self._image.close()


def check_band_count(image: ImageReader) -> None:
    if image.bands > MAX_BANDS:
        raise ImageError(f"{image.name}: {image.bands} bands is over the limit of {MAX_BANDS}")
