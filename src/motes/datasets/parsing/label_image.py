"""An image that labels refer to, and the size of the objects that points mark on it."""

from pathlib import Path
from typing import NamedTuple

from motes.datasets.label_options import LabelOptions, Length
from motes.datasets.parsing.boxes import MAX_COORDINATE
from motes.io.images import open_image
from motes.utils.errors import MotesError


class LabelImage(NamedTuple):
    split: str | None
    path: Path
    size: tuple[int, int] | None
    readable: bool
    label_file: str | None
    source_id: int | str | None


def point_side(image: LabelImage, name: str, options: LabelOptions) -> float:
    """The side, in pixels, of the square that stands for a point of the class `name`."""
    given = options.point_size_of(name)
    if given is None and options.point_size:
        raise MotesError(f"`point_size` has no size for the class {name!r}: add {name}=SIZE, or *=SIZE for the rest")
    if given is None:
        how = "pass `point_size` with an object's width, in pixels (12) or on the ground (1.5m)"
        raise MotesError(f"{image.label_file} holds points, which have no size: {how}")
    side, on_ground = Length.parse(given)
    if on_ground:
        resolution = options.gsd
        if image.readable:
            with open_image(image.path) as reader:
                resolution = reader.resolution(resolution)
        elif not resolution:  # Nothing will be learnt from this image, and it has been named.
            return 1
        if not resolution:
            raise MotesError(f"{image.path} has no georeference: pass `gsd`, or give `point_size` in pixels")
        side /= resolution
    if not 1 <= side <= max(image.size or [MAX_COORDINATE]):
        hint = "" if on_ground or side >= 1 else f": for metres, write {side:g}m"
        raise MotesError(f"`point_size={given}` is {side:.3g} pixels on {image.path}, which no object can be{hint}")
    return side
