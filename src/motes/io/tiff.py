"""What a TIFF's header says, without the cost of loading GDAL."""

from contextlib import suppress
from typing import BinaryIO

from PIL import ExifTags, TiffImagePlugin

from motes.io.photo import PILLOW_ERRORS
from motes.io.pixels import Turn

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_layout(file: BinaryIO) -> tuple[tuple[int, int] | None, Turn]:
    """The stored width and height (None if they cannot be told) and the orientation, which GDAL ignores."""
    with suppress(*PILLOW_ERRORS, KeyError, OverflowError, MemoryError):
        file.seek(0)
        start = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
        if tags.next < file.seek(0, 2):
            file.seek(tags.next)
            tags.load(file)
        size = int(tags[ExifTags.Base.ImageWidth]), int(tags[ExifTags.Base.ImageLength])
        return size, Turn.from_orientation(tags.get(ExifTags.Base.Orientation))
    return None, Turn()
