"""Reading only part of an image. An area is a shapely geometry in the pixels of that image."""

import math
from typing import Any

import numpy as np

from motes.io.images import open_image
from motes.io.pixels import masked
from motes.io.reader import ImageReader, Pixels, ReaderView, Window


class AreaReader(ReaderView):
    """An image that holds data only inside `area`. What lies wholly outside is never decoded."""

    def __init__(self, image: ImageReader, area: Any) -> None:
        super().__init__(image)
        self._area = area

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        from rasterio import Affine
        from rasterio.features import geometry_mask

        left, top, width, height = window = self._inside(window)
        columns, rows = size or (width, height)
        shown = _shown(self._area, window)
        if not shown.area:
            return Pixels(np.zeros((rows, columns, self.bands), self.dtype), np.zeros((rows, columns), bool))
        values, valid = self._image.read(window, size)
        to_image = Affine(width / columns, 0, left, 0, height / rows, top)
        inside = geometry_mask(polygons_of(shown), (rows, columns), to_image, invert=True)
        return masked(values.copy(), inside if valid is None else inside & valid)


def open_within(source: Any, area: Any | None, page: int = 1) -> ImageReader:
    """`open_image`, limited to `area` if there is one."""
    image = open_image(source, page)
    return image if area is None else AreaReader(image, area)


def extent(area: Any | None, size: tuple[int, int]) -> Window:
    """The whole pixels around `area`, which is inside an image of `size`, or else all of the image."""
    left, top, right, bottom = (0, 0, *size) if area is None else area.bounds
    left, top = math.floor(left), math.floor(top)
    return Window(left, top, min(math.ceil(right), size[0]) - left, min(math.ceil(bottom), size[1]) - top)


def overlaps(area: Any | None, window: Window) -> bool:
    return area is None or bool(_shown(area, window).area)


def _shown(area: Any, window: Window) -> Any:
    import shapely

    left, top, width, height = window
    return shapely.intersection(area, shapely.box(left, top, left + width, top + height))


def polygons_of(shape: Any) -> list[Any]:
    """Without the lines and points that cutting can leave."""
    import shapely

    return [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area]
