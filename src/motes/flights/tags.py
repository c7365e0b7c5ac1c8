"""Where a photo was taken from, according to its EXIF and XMP tags."""

import math
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from motes.flights.camera import camera_rotation
from motes.io import tiff
from motes.io.images import local_file
from motes.io.photo import PILLOW_ERRORS, parser_for

# A number, as an attribute or as an element's text. Cameras write XMP that is not always well-formed XML.
_XMP_NUMBER = re.compile(rb"""[<\s]([\w-]{1,40}:\w{1,40})\s?(?:=\s?["']|>)\s*([-+]?[\d.]+(?:/[\d.]+)?)\s*["'<]""")
_HEIGHTS = ("Camera:AboveGroundAltitude", "drone-dji:RelativeAltitude", "drone:RelativeAltitude")
# The names of yaw, pitch and roll for DJI, Autel, Parrot and Skydio.
_GIMBALS = ("drone-dji:Gimbal{}Degree", "drone:Gimbal{}Degree", "drone-parrot:Camera{}Degree", "drone-skydio:{}")
_AXES = ("Yaw", "Pitch", "Roll")
_MILLIMETRES_A_UNIT = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
_QUARTER_TURNS = {6: 1, 3: 2, 8: 3}


@dataclass(frozen=True, eq=False)
class Tags:
    """What a photo states about its camera. None stands for a missing tag.

    Attributes:
        longitude, latitude: WGS 84 degrees.
        altitude: metres above sea level.
        height: metres above the ground, or above the take-off point.
        rotation: (3, 3), as from `camera_rotation`, for the upright photo.
        heading: degrees clockwise from north, for photos that state no more than that.
        focal: the focal length, as a fraction of the photo's longer side.
        model: the camera's name.
    """

    longitude: float
    latitude: float
    altitude: float | None = None
    height: float | None = None
    rotation: np.ndarray | None = None
    heading: float | None = None
    focal: float | None = None
    model: str = ""
    time: datetime | None = None


def read_tags(path: Path) -> Tags | None:
    """The tags of a photo, or None if it has no GPS position. Raises ImageError if the file cannot be opened."""
    unreadable = suppress(*PILLOW_ERRORS, Image.DecompressionBombError)
    with local_file(path) as (file, signature), unreadable, warnings.catch_warnings(action="ignore"):
        is_tiff = signature.startswith(tiff.SIGNATURES)
        if parser := TiffImagePlugin.TiffImageFile if is_tiff else parser_for(signature, path):
            header = parser(file)
            # The base class's method, since that of a PNG decodes all the pixels.
            return _parse(Image.Image.getexif(header), header.info.get("xmp") or b"", header.size)
    return None


def focal_from_35mm(millimetres: float, size: tuple[int, int]) -> float:
    """A focal length as a fraction of the longer side. Photos wider than 3:2 are taken to be crops of the sensor."""
    aspect = max(min(size) / max(size), 2 / 3)
    return millimetres / math.hypot(36, 24) * math.hypot(1, aspect)


def _parse(exif: Image.Exif, xmp: bytes, size: tuple[int, int]) -> Tags | None:
    gps = exif.get_ifd(ExifTags.IFD.GPSInfo)
    longitude = _degrees(gps.get(ExifTags.GPS.GPSLongitude), gps.get(ExifTags.GPS.GPSLongitudeRef))
    latitude = _degrees(gps.get(ExifTags.GPS.GPSLatitude), gps.get(ExifTags.GPS.GPSLatitudeRef))
    # A receiver without a fix writes zeros.
    if (
        longitude is None
        or latitude is None
        or abs(longitude) > 180
        or abs(latitude) > 90
        or longitude == latitude == 0
    ):
        return None
    altitude = _number(gps.get(ExifTags.GPS.GPSAltitude))
    if altitude and gps.get(ExifTags.GPS.GPSAltitudeRef) in (1, b"\x01"):
        altitude = -altitude
    numbers, details = _xmp_numbers(xmp), exif.get_ifd(ExifTags.IFD.Exif)
    rotation = _rotation(numbers)
    if rotation is not None:
        for _ in range(_QUARTER_TURNS.get(exif.get(ExifTags.Base.Orientation, 1), 0)):
            rotation = np.array([-rotation[1], rotation[0], rotation[2]])
    time = None
    with suppress(ValueError):
        time = datetime.strptime(str(details.get(ExifTags.Base.DateTimeOriginal))[:19], "%Y:%m:%d %H:%M:%S")
    return Tags(
        longitude,
        latitude,
        altitude,
        next((numbers[name] for name in _HEIGHTS if name in numbers), None),
        rotation,
        _number(gps.get(ExifTags.GPS.GPSImgDirection)),
        _focal(details, size),
        str(exif.get(ExifTags.Base.Model, "")),
        time,
    )


def _xmp_numbers(xmp: bytes) -> dict[str, float]:
    # Skydio gives several frames of reference the same children, so only those of the camera's are read.
    before, _, after = xmp.partition(b"drone-skydio:CameraOrientationNED")
    numbers: dict[str, float] = {}
    for name, text in _XMP_NUMBER.findall(after) + _XMP_NUMBER.findall(before.replace(b"drone-skydio:", b"")):
        numerator, _, denominator = text.partition(b"/")
        with suppress(ValueError, ZeroDivisionError):
            if (value := _number(float(numerator) / float(denominator or 1))) is not None:
                numbers.setdefault(name.decode(), value)
    return numbers


def _rotation(numbers: Mapping[str, float]) -> np.ndarray | None:
    for pattern in _GIMBALS:
        yaw, pitch, roll = (numbers.get(pattern.format(axis)) for axis in _AXES)
        # Some models write three zeros in place of the angles.
        if yaw is not None and pitch is not None and (yaw or pitch or roll):
            return camera_rotation(yaw, pitch, roll or 0)
    yaw, pitch, roll = (numbers.get(f"Camera:{axis}") for axis in _AXES)
    if yaw is None or pitch is None:
        return None
    # Pix4D's tags give the attitude of a body that carries the camera looking down, with the photo's top in front.
    right, down, forward = camera_rotation(yaw, pitch, roll or 0)
    return np.array([right, -forward, down])


def _focal(details: Mapping[int, Any], size: tuple[int, int]) -> float | None:
    if equivalent := _number(details.get(ExifTags.Base.FocalLengthIn35mmFilm)):
        return focal_from_35mm(equivalent, size)
    millimetres = _number(details.get(ExifTags.Base.FocalLength))
    pixels_a_unit = _number(details.get(ExifTags.Base.FocalPlaneXResolution))
    unit = _MILLIMETRES_A_UNIT.get(details.get(ExifTags.Base.FocalPlaneResolutionUnit, 2))
    if not (millimetres and pixels_a_unit and unit):
        return None
    # The resolution is the sensor's, and the photo may have been shrunk since.
    sides = (_number(details.get(tag)) or 0 for tag in (ExifTags.Base.ExifImageWidth, ExifTags.Base.ExifImageHeight))
    return millimetres * pixels_a_unit / unit / (max(sides) or max(size))


def _degrees(parts: Any, hemisphere: Any) -> float | None:
    """From degrees, minutes and seconds."""
    if not isinstance(parts, tuple):
        return None
    degrees = _number(sum(float(part) / 60**place for place, part in enumerate(parts)))
    return -degrees if degrees and str(hemisphere).upper().startswith(("S", "W")) else degrees


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        if math.isfinite(number := float(value)):
            return number
    return None
