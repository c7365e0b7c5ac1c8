"""Finding and opening images."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from motes.io import jpeg, tiff
from motes.io.arrays import ArrayReader, array_pixels
from motes.io.photo import MAX_PHOTO_PIXELS, PARSERS, Photo, exif_turn, pillow_reader
from motes.io.reader import ImageReader
from motes.utils.errors import ImageError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".jp2"})
# A folder with this file holds drawings of results, which a search of the folders above it passes over.
DRAWINGS_MARK = ".motes-drawings"
_JPEG_2000 = b"\0\0\0\x0cjP  "
_NUMBER = re.compile(r"([0-9]+)")


def open_image(source: str | os.PathLike[str] | np.ndarray | Image.Image) -> ImageReader:
    """Open a file, an RGB array or a Pillow image. A file's content decides how it is read. Raises ImageError."""
    if isinstance(source, np.ndarray):
        return ArrayReader(array_pixels(source), "array")
    if isinstance(source, Image.Image):
        return pillow_reader(source)
    if not isinstance(source, str | os.PathLike):
        raise ImageError(f"expected a path, a NumPy array or a Pillow image, got {type(source).__name__}")
    with local_file(source) as (file, signature):
        return _open_file(source, file, signature)


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The upright width and height, from the header alone. Raises ImageError."""
    with local_file(path) as (file, signature):
        if signature.startswith(jpeg.SIGNATURE) and (header := jpeg.read_header(file)):
            (width, height), exif = header
            if width * height <= MAX_PHOTO_PIXELS:
                return exif_turn(exif).size(width, height)
        if signature.startswith(tiff.SIGNATURES):
            size, turn = tiff.read_layout(file)
            if size and not turn.swap:
                return size
        with _open_file(path, file, signature) as picture:
            return picture.width, picture.height


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of an image, and not of a hidden file."""
    return has_suffix(path, IMAGE_SUFFIXES)


def has_suffix(path: str | os.PathLike[str], suffixes: frozenset[str]) -> bool:
    """Whether a file is not hidden and has one of the lower-case `suffixes`, in any case."""
    stem, suffix = os.path.splitext(os.path.basename(path))  # noqa: PTH119, PTH122 - several times faster than Path
    return suffix.lower() in suffixes and not stem.startswith(".")


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image below `folder` that is not hidden, in natural order: 2.jpg before 10.jpg."""
    return list(_walk(Path(folder), frozenset()))


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts names without regard to case, and the numbers in them by value."""
    return [int(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(name.casefold()))], name


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):  # A link that leads back up.
        return
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    if ancestors and (folder / DRAWINGS_MARK).exists():
        return
    for entry in sorted(visible, key=lambda entry: natural_key(entry.name)):
        # A link to itself makes the entry's own test raise, and that of a Path say no.
        if (folder / entry.name if entry.is_symlink() else entry).is_dir():
            yield from _walk(folder / entry.name, ancestors | {real})
        elif is_image(entry.name):
            yield folder / entry.name


@contextmanager
def local_file(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, bytes]]:
    """An open local file, and its first bytes. Raises ImageError."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116 - opening a pipe would wait for ever
            raise ImageError(f"{path}: not a file")
        with open(path, "rb") as file:  # noqa: PTH123
            if not (signature := file.peek(16)[:16]):
                raise ImageError(f"{path}: the file is empty")
            yield file, signature
    except OSError as error:
        hint = "; Motes reads only local files" if re.match(r"\w\w+:/|/vsi", str(path)) else ""
        raise ImageError(f"{path}: {error.strerror}{hint}") from error


def _open_file(source: str | os.PathLike[str], file: BinaryIO, signature: bytes) -> ImageReader:
    path = source if isinstance(source, Path) else Path(source)
    for start, parser in PARSERS.items():
        if signature.startswith(start):
            return Photo(path, file, parser)
    if signature.startswith((*tiff.SIGNATURES, _JPEG_2000)):
        from motes.io.raster import Raster

        if signature.startswith(_JPEG_2000):
            return Raster(path, "JP2OpenJPEG")
        return Raster(path, "GTiff", tiff.read_layout(file)[1])
    if signature.startswith(b"<VRTDataset"):
        raise ImageError(f"{path}: a VRT can point at the network; convert it with `gdal_translate -of COG`")
    raise ImageError(f"{path}: not a JPEG, PNG, TIFF, JPEG 2000, BMP or WebP image")
