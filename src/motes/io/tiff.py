"""Opens a TIFF. Its first header tells whether it is a single plain image, without the cost of loading GDAL."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, TiffImagePlugin

from motes.io.photo import PILLOW_ERRORS
from motes.io.pixels import Orientation
from motes.io.reader import ImageReader

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# JPEG 2000 under its four codes, JPEG XR and JPEG XL, which rasterio's GDAL cannot decode inside a TIFF.
NOT_IN_GDAL = frozenset({33003, 33004, 33005, 34712, 22610, 34934, 50002, 52546})
_DESCRIPTIONS = ("ImageJ=", "Aperio", "<?xml", "<OME")


class Header(NamedTuple):
    """What the first page says.

    Attributes:
        size: the stored width and height, or None if the header cannot be read here.
        orientation: from the tag, which GDAL ignores.
        is_plain: there is no other page, no microscope's metadata, and no compression that GDAL lacks.
    """

    size: tuple[int, int] | None = None
    orientation: Orientation = Orientation()
    is_plain: bool = False


def read_header(file: BinaryIO) -> Header:
    with suppress(*PILLOW_ERRORS, KeyError, OverflowError, MemoryError):
        file.seek(0)
        start = file.read(16)
        tags = TiffImagePlugin.ImageFileDirectory_v2(start if start[2:3] == b"+" else start[:8])
        if tags.next < file.seek(0, 2):
            file.seek(tags.next)
            tags.load(file)
        size = int(tags[ExifTags.Base.ImageWidth]), int(tags[ExifTags.Base.ImageLength])
        described = str(tags.get(ExifTags.Base.ImageDescription)).startswith(_DESCRIPTIONS)
        is_plain = not (tags.next or described or tags.get(ExifTags.Base.Compression) in NOT_IN_GDAL)
        return Header(size, Orientation.from_tag(tags.get(ExifTags.Base.Orientation)), is_plain)
    return Header()


def open_tiff(path: Path, file: BinaryIO, page: int) -> ImageReader:
    """One of the file's separate images, counted from 1."""
    from motes.io.raster import Raster
    from motes.io.tiff_layout import read_layout

    header = read_header(file)
    if header.is_plain or not (images := read_layout(path).images):
        return Raster(path, "GTiff", header.orientation)

    from motes.io.stacks import ChannelStack, Pyramid
    from motes.io.tiff_codecs import CodecTiff

    def open_level(level: int) -> ImageReader:
        channels = [
            Raster(path, "GTiff", header.orientation, offset)
            if image.in_gdal
            else CodecTiff(path, offset, header.orientation)
            for offset in image.levels[level].offsets
        ]
        return channels[0] if len(channels) == 1 else ChannelStack(channels)

    image = images[page - 1]
    factors = [image.levels[0].size[0] / level.size[0] for level in image.levels]
    reader = open_level(0) if len(factors) == 1 else Pyramid(factors, open_level)
    reader.pixel_size = image.pixel_size
    return reader
