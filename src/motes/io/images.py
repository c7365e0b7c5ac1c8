"""Finding and opening images."""

import functools
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from motes.io import jpeg, tiff
from motes.io.arrays import ArrayReader, array_pixels
from motes.io.photo import MAX_PHOTO_PIXELS, Photo, exif_orientation, parser_for, pillow_reader
from motes.io.reader import ImageReader
from motes.utils.errors import ImageError
from motes.utils.ledger import Ledger
from motes.utils.manifest import MANIFEST_NAME, own_outputs

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".avif", ".heic", ".heif", ".hif"}
    | {".tif", ".tiff", ".btf", ".tf2", ".tf8", ".svs", ".jp2"}
)
DRAWINGS_MARK = ".motes-drawings"
# These identify a training run, and a folder of drawings from before outputs had a manifest.
OUTPUT_FOLDER_MARKS = frozenset({"state.safetensors", DRAWINGS_MARK})
_OWN_OUTPUT = "output of Motes, which is read only if it is named"
_SKIPPED = {
    "mp4 mov avi mkv m4v webm mpg mpeg mts m2ts ts wmv flv 3gp": "a video is read only if it is named itself",
    "dng cr2 cr3 nef nrw arw orf rw2 raf pef iiq raw": "camera raw files are not read: export them as TIFF or JPEG",
    "czi nd2 lif lsm ndpi scn bif qptiff oib oir vsi ims mrxs dcm": "this format is not read: export it as OME-TIFF",
    "vrt ecw sid img ntf nitf hdf nc": "this raster format is not read: convert it with `gdal_translate -of COG`",
    "gif jxl psd tga exr ppm pgm pbm pnm fits": "this image format is not read: save it as PNG or TIFF",
    "zip tar tgz gz 7z rar": "archives are not read: unpack them",
}
_JPEG_2000 = b"\0\0\0\x0cjP  "
_SIGNATURE_BYTES = 64
_NUMBER = re.compile(r"([0-9]+)")


def open_image(source: str | os.PathLike[str] | np.ndarray | Image.Image, page: int = 1) -> ImageReader:
    """Open a file, an RGB array or a Pillow image. A file's content decides how it is read. Raises ImageError.

    Args:
        page: which of the separate images in a TIFF to open, from 1 to `count_pages`.
    """
    if isinstance(source, np.ndarray):
        return ArrayReader(array_pixels(source), "array")
    if isinstance(source, Image.Image):
        return pillow_reader(source)
    if not isinstance(source, str | os.PathLike):
        raise ImageError(f"expected a path, a NumPy array or a Pillow image, got {type(source).__name__}")
    if page != 1 and not 1 <= page <= (count := count_pages(source)):
        raise ImageError(f"{Path(source)} has no page {page}, only 1 to {count}")
    with local_file(source) as (file, signature):
        return _open_file(Path(source), file, signature, page)


def count_pages(path: str | os.PathLike[str], ledger: Ledger | None = None) -> int:
    """How many separate images a file holds. Only a TIFF can hold more than one. Raises ImageError.

    Pages that are channels or pyramid levels belong to their image. Those that are not read go into `ledger`.
    """
    with local_file(path) as (file, signature):
        if not signature.startswith(tiff.SIGNATURES) or tiff.read_header(file).is_plain:
            return 1
        from motes.io.tiff_layout import read_layout

        images, extras = read_layout(Path(path))
    if ledger and extras:
        ledger.not_needed(path, "a thumbnail, or a slide's label or overview", "page", extras)
    return max(1, len(images))


def image_size(path: str | os.PathLike[str], ledger: Ledger | None = None) -> tuple[int, int]:
    """The upright width and height of the file's first image, usually from the header alone. Raises ImageError.

    The file's other images, which a dataset cannot use, go into `ledger`.
    """
    with local_file(path) as (file, signature):
        if signature.startswith(jpeg.SIGNATURE) and (photo := jpeg.read_header(file)):
            if math.prod(photo.size) <= MAX_PHOTO_PIXELS:
                return exif_orientation(photo.exif).size(*photo.size)
        elif signature.startswith(tiff.SIGNATURES):
            size, orientation, is_plain = tiff.read_header(file)
            if not is_plain:
                from motes.io.tiff_layout import read_layout

                if images := read_layout(Path(path)).images:
                    size = images[0].levels[0].size
                if ledger and (others := count_pages(path, ledger) - 1):
                    ledger.leave_out(path, "labels apply to the first image of a stack only", "page", others)
            if size and not orientation.swap:
                return size
        with _open_file(Path(path), file, signature) as image:
            return image.width, image.height


def is_image(path: str | os.PathLike[str]) -> bool:
    """Whether the name is that of an image, and not of a hidden file."""
    return has_suffix(path, IMAGE_SUFFIXES)


def has_suffix(path: str | os.PathLike[str], suffixes: frozenset[str]) -> bool:
    """Whether a file is not hidden and has one of the lower-case `suffixes`, in any case."""
    stem, suffix = os.path.splitext(os.path.basename(path))  # noqa: PTH119, PTH122 - several times faster than Path
    return suffix.lower() in suffixes and not stem.startswith(".")


def find_images(folder: str | os.PathLike[str], ledger: Ledger | None = None) -> list[Path]:
    """Every image below `folder`, in natural order: 2.jpg before 10.jpg.

    Hidden files and Motes' own results are skipped. `ledger` gets the reason for each file or folder that is skipped.
    """
    return list(_walk(Path(folder), frozenset(), set(), ledger or Ledger()))


def without_own_outputs(files: Iterable[Path], root: Path, ledger: Ledger) -> Iterator[Path]:
    """The `files`, which lie below `root`, without the results that a search of `root` would skip."""

    @functools.cache
    def results_in(folder: Path) -> set[Path]:
        return {folder / name for name in own_outputs(folder, named=folder == root)}

    for file in files:
        if any(file in results_in(folder) for folder in file.parents if folder.is_relative_to(root)):
            ledger.not_needed(file, _OWN_OUTPUT)
        else:
            yield file


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts names without regard to case, and the numbers in them by value."""
    return [int(part) if i % 2 else part for i, part in enumerate(_NUMBER.split(name.casefold()))], name


def _walk(folder: Path, ancestors: frozenset[Path], results: set[Path], ledger: Ledger) -> Iterator[Path]:
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        ledger.not_needed(folder, "a link to a folder above it", "folder")
        return
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    if ancestors and not OUTPUT_FOLDER_MARKS.isdisjoint(entries):
        ledger.not_needed(folder, _OWN_OUTPUT, "folder")
        return
    if MANIFEST_NAME in entries:
        results.update(folder / name for name in own_outputs(folder, named=not ancestors))
    for name in sorted(entries, key=natural_key):
        path, entry = folder / name, entries[name]
        if name.startswith("."):
            if is_image(f"image{name}") and not name.startswith("._"):  # macOS keeps a file's attributes in ._NAME.
                ledger.not_needed(path, "hidden")
        # A link to itself makes the entry's own test raise, while that of a Path returns False.
        elif (path if entry.is_symlink() else entry).is_dir():
            yield from _walk(path, ancestors | {real}, results, ledger)
        elif results and path in results:
            ledger.not_needed(path, _OWN_OUTPUT)
        elif is_image(name):
            yield path
        elif reason := why_not_an_image(name):
            ledger.leave_out(path, reason)
        else:
            ledger.not_needed(path, "not an image")


def why_not_an_image(name: str) -> str | None:
    """What to tell a user about a file that holds pixels, by its suffix, but that a search for images skips."""
    suffix = name.rpartition(".")[2].lower()
    return next((reason for suffixes, reason in _SKIPPED.items() if suffix in suffixes.split()), None)


@contextmanager
def local_file(path: str | os.PathLike[str]) -> Iterator[tuple[BinaryIO, bytes]]:
    """An open local file, and its first bytes. Raises ImageError."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # noqa: PTH116 - opening a pipe would wait for ever
            raise ImageError(f"{path}: not a file")
        with open(path, "rb") as file:  # noqa: PTH123
            if not (signature := file.peek(_SIGNATURE_BYTES)[:_SIGNATURE_BYTES]):
                raise ImageError(f"{path}: the file is empty")
            yield file, signature
    except OSError as error:
        hint = "; Motes reads only local files" if re.match(r"\w\w+:/|/vsi", str(path)) else ""
        raise ImageError(f"{path}: {error.strerror}{hint}") from error


def _open_file(path: Path, file: BinaryIO, signature: bytes, page: int = 1) -> ImageReader:
    if parser := parser_for(signature, path):
        return Photo(path, file, parser)
    if signature.startswith(tiff.SIGNATURES):
        return tiff.open_tiff(path, file, page)
    if signature.startswith(_JPEG_2000):
        from motes.io.raster import Raster

        return Raster(path, "JP2OpenJPEG")
    if signature.startswith(b"<VRTDataset"):
        raise ImageError(f"{path}: a VRT can point at the network; convert it with `gdal_translate -of COG`")
    raise ImageError(f"{path}: not a JPEG, PNG, TIFF, JPEG 2000, BMP, WebP, AVIF or HEIC image")
