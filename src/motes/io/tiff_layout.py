"""What the pages of a TIFF are: channels, pyramid levels, separate images, or extras such as a slide's label.

tifffile knows the metadata of OME-TIFF, ImageJ and slide scanners. Pages that no metadata explains are separate images.
"""

import logging
import math
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from motes.io.tiff import NOT_IN_GDAL
from motes.utils.errors import ImageError

TIFFFILE_ERRORS = (OSError, ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, struct.error)
_EXTRAS = re.compile(r"(label|macro|thumbnail|overview)( image)?", re.I)
_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "nm": 1e-9} | dict.fromkeys(("µm", "μm", "um", "micron", r"\u00B5m"), 1e-6)
# Cameras and editors write a resolution for printing. One finer than this comes from a microscope.
_COARSEST_MICROSCOPE_METRES = 10e-6

# What tifffile warns of either does not matter here or becomes an ImageError.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Level(NamedTuple):
    """One resolution of an image: its stored width and height, and the byte offset of each channel's page.

    An offset of None is the file's first page, which GDAL opens together with its mask and overviews.
    """

    size: tuple[int, int]
    offsets: tuple[int | None, ...]


class TiffImage(NamedTuple):
    """One image, from its full resolution down. `pixel_size` is in metres."""

    levels: tuple[Level, ...]
    in_gdal: bool
    pixel_size: float | None


class Layout(NamedTuple):
    """The file's separate images, and its number of `extras`. There are no images if tifffile cannot read the file."""

    images: tuple[TiffImage, ...] = ()
    extras: int = 0


def read_layout(path: Path) -> Layout:
    """Raises ImageError if pages are missing."""
    status = path.stat()
    return _read_layout(path, status.st_ino, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=64)  # Or opening each page of a long stack would read all headers again.
def _read_layout(path: Path, *_version: int) -> Layout:
    from tifffile import TiffFile

    # An OME-TIFF may name other files, but each file of a folder is read on its own.
    with suppress(*TIFFFILE_ERRORS), path.open("rb") as stream, TiffFile(stream, _multifile=False) as file:
        _check_complete(file, path)
        kept = {index: series for index, series in enumerate(file.series) if not _is_extra(series)}
        images = (image for index, series in kept.items() for image in _images(series, _pixel_size(file, index)))
        masks = sum(series.keyframe.is_mask for series in file.series)
        return Layout(tuple(images), len(file.series) - len(kept) - masks)
    return Layout()


def _check_complete(file: Any, path: Path) -> None:
    """tifffile stops quietly at a damaged link between pages, and skips tags that lie beyond the end of the file."""
    handle, form = file.filehandle, file.tiff
    handle.seek(file.pages.next_page_offset)
    ends_well = handle.read(form.offsetsize) == bytes(form.offsetsize)
    handle.seek(file.pages.first.offset)
    lost_tags = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))[0] - len(file.pages.first.tags)
    if not ends_well or (lost_tags and len(file.pages) > 1 and not file.pages.first.description):
        raise ImageError(f"{path}: the file is truncated or damaged, and pages or their metadata are missing")
    stated = (file.imagej_metadata or {}).get("images", 0)
    if stated > len(file.pages):
        raise ImageError(
            f"{path} has headers for {len(file.pages)} of its {stated} pages. If it is an ImageJ stack of over 4 GB, "
            "export it as OME-TIFF; otherwise it is truncated"
        )


def _is_extra(series: Any) -> bool:
    page = series.keyframe
    return bool(_EXTRAS.fullmatch(series.name) or page.is_mask or (page.is_reduced and page.index))


def _images(series: Any, pixel_size: float | None) -> Iterator[TiffImage]:
    page = series.keyframe
    in_gdal = page.compression not in NOT_IN_GDAL
    first = page.offset if page.index == 0 else None
    # GDAL finds the first page's overviews itself if they are flagged as such.
    has_overviews = first and in_gdal and len(series) == 1 and not page.subifds
    levels = [x for x in series.levels if x is series or not (has_overviews and x.keyframe.is_reduced)]
    sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in levels]
    for offsets in zip(*map(_offsets_by_image, levels), strict=True):
        own = (tuple(None if offset == first else offset for offset in channels) for channels in offsets)
        yield TiffImage(tuple(map(Level, sizes, own, strict=True)), in_gdal, pixel_size)


def _offsets_by_image(series: Any) -> list[list[int]]:
    """For each time point, focal plane and so on, the pages of its channels."""
    offsets = np.array([series[index].offset for index in range(len(series))])
    axes = {at: axis for at, axis in enumerate(series.axes) if axis not in "YXS"}
    shape = [series.shape[at] for at in axes]
    if "C" not in axes.values() or math.prod(shape) != len(offsets):
        return offsets[:, None].tolist()
    channel_axis = list(axes.values()).index("C")
    return np.moveaxis(offsets.reshape(shape), channel_axis, -1).reshape(-1, shape[channel_axis]).tolist()


def _pixel_size(file: Any, series: int) -> float | None:
    """In metres, from OME's, Aperio's or ImageJ's metadata, or else from the resolution tags."""
    page = file.series[series].keyframe
    with suppress(ElementTree.ParseError, *TIFFFILE_ERRORS):
        if file.is_ome:
            pixels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")[series].attrib
            size = float(pixels["PhysicalSizeX"]) * _METRES[pixels.get("PhysicalSizeXUnit", "µm")]
        elif found := re.search(r"\|MPP = ([\d.]+)", page.description):
            size = float(found[1]) * 1e-6
        elif file.is_imagej:
            size = _METRES[file.imagej_metadata["unit"]] / page.resolution[0]
        elif page.resolutionunit != 3 or (size := 1e-2 / page.resolution[0]) > _COARSEST_MICROSCOPE_METRES:
            return None
        return size if 0 < size < math.inf else None
    return None
