"""Photos: files that decode in one piece."""

import io
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from motes.io import jpeg
from motes.io.arrays import ArrayReader, array_pixels
from motes.io.pixels import Orientation, crop, masked, resize
from motes.io.reader import Georeference, ImageReader, Pixels, Window
from motes.io.sidecars import sidecars
from motes.utils.errors import ImageError, MotesError, import_extra
from motes.utils.ledger import Ledger

if TYPE_CHECKING:
    import torch

MAX_PHOTO_PIXELS = 600_000_000

type Parser = type[ImageFile.ImageFile]


class _LargeJpegFile(JpegImagePlugin.JpegImageFile):
    """Pillow's JPEG parser applies the process-wide pixel limit itself, so it is shown a header of one pixel."""

    def _open(self) -> None:
        file = cast(BinaryIO, self.fp)
        if (header := jpeg.read_header(file)) is None:
            file.seek(0)
            super()._open()
            return
        file.seek(0)
        start = bytearray(file.read(header.length))
        start[header.size_position : header.size_position + 4] = b"\0\1\0\1"
        self.fp = io.BytesIO(start)
        super()._open()
        self.fp, self._size = file, header.size


# Called directly, because `Image.open` enforces a process-wide pixel limit that belongs to the host program.
_PARSERS: dict[bytes, Parser] = {
    jpeg.SIGNATURE: _LargeJpegFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}
_AVIF_BRANDS, _HEIC_BRANDS = (b"avif", b"avis"), (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1")
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error)
_STRIP_PIXELS = 1 << 16


def parser_for(signature: bytes, name: object) -> Parser | None:
    """Pillow's parser for a file that starts with `signature`, or None if it is not a photo."""
    if signature[4:8] != b"ftyp":
        return next((parser for start, parser in _PARSERS.items() if signature.startswith(start)), None)
    brands = signature[8 : int.from_bytes(signature[:4])]
    if any(brand in brands for brand in _AVIF_BRANDS):
        return AvifImagePlugin.AvifImageFile
    if not any(brand in brands for brand in _HEIC_BRANDS):
        return None
    try:
        return cast(Parser, import_extra("pi_heif", "heic").HeifImageFile)
    except MotesError as error:
        raise ImageError(f"{name} is a HEIC photo, and {error}") from error


class Photo(ImageReader):
    """A JPEG, PNG, BMP, WebP, AVIF or HEIC file. The first `read` decodes it, and later ones return views."""

    def __init__(self, path: Path, file: BinaryIO, parser: Parser) -> None:
        self.name, self._path, self._parser = str(path), path, parser
        self._lock = threading.Lock()
        self._pixels: Pixels | None = None
        with _naming(self.name):
            file.seek(0)
            header = parser(file)
        if header.width * header.height > MAX_PHOTO_PIXELS:
            raise ImageError(
                f"{path}: {header.width:,} x {header.height:,} pixels is over the limit of "
                f"{MAX_PHOTO_PIXELS // 10**6} megapixels for a photo; save it as a tiled TIFF"
            )
        self.orientation = exif_orientation(header.info.get("exif"))
        self.width, self.height = self.orientation.size(*header.size)
        # Grey or YCbCr, which every decoder reads alike.
        coded_colour = header.mode == "RGB" and header.info.get("adobe_transform") != 0
        self._plain_jpeg = header.format == "JPEG" and (header.mode == "L" or coded_colour)
        self._header_length, self._format = file.tell(), str(header.format)
        self._frames = getattr(header, "n_frames", 1)
        stored_mode = str(header.tile[0].args) if header.format == "PNG" and header.tile else header.mode
        self.bands = 1 if stored_mode.startswith("LA") else _bands_of(header)
        self.dtype = np.dtype(np.uint16 if ";16" in stored_mode else np.uint8)
        # Pillow would drop the low byte of these.
        self._needs_gdal = self.dtype == np.uint16 and (header.mode != "I;16" or header.has_transparency_data)
        self.full_scale = 65535.0 if self.dtype == np.uint16 else 255.0

    @cached_property
    def georeference(self) -> Georeference | None:
        if self._format not in ("JPEG", "PNG", "BMP", "WEBP") or not sidecars(self._path):
            return None
        from motes.io.raster import georeference_from_sidecars

        return georeference_from_sidecars(self._path, self._format, self)

    def account(self, ledger: Ledger) -> None:
        if self._frames > 1:
            ledger.leave_out(self.name, "only one frame of an animation or burst is read", "frame", self._frames - 1)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        window = self._inside(window)
        with self._lock:
            if self._pixels is None:
                whole = (window.width, window.height) == (self.width, self.height)
                if size and whole and (reduction := self._reduction(size)) > 1:
                    return resize(self._decode(reduction), size)
                self._pixels = self._decode()
            pixels = self._pixels
        return resize(crop(pixels, window), size)

    def whole_jpeg(self) -> bytes | None:
        """The file, if it is a complete JPEG that every decoder reads alike.

        Its EXIF block is hidden, because only some decoders apply the orientation. `upright` does that afterwards.
        """
        with suppress(OSError):
            # The search starts after the header, where a thumbnail has an end marker of its own.
            if self._plain_jpeg and (data := self._path.read_bytes()).rfind(jpeg.END_OF_IMAGE, self._header_length) > 0:
                return data[: self._header_length].replace(b"Exif\0\0", bytes(6)) + data[self._header_length :]
        return None

    def upright(self, values: torch.Tensor) -> torch.Tensor:
        """From (bands, H, W) as stored."""
        values = values.transpose(1, 2) if self.orientation.swap else values
        mirrored = [axis for axis, mirror in ((1, self.orientation.mirror_y), (2, self.orientation.mirror_x)) if mirror]
        return values.flip(mirrored) if mirrored else values

    def close(self) -> None:
        self._pixels = None

    def _reduction(self, size: tuple[int, int]) -> int:
        """How many times smaller a JPEG can be decoded on the way to `size`, with no shift and no added blur."""
        for factor in (8, 4, 2) if self._plain_jpeg else ():
            spare = min(self.width / size[0], self.height / size[1]) / factor
            if self.width % factor == self.height % factor == 0 and (spare == 1 or spare >= 1.5):
                return factor
        return 1

    def _decode(self, reduction: int = 1) -> Pixels:
        if self._needs_gdal:
            from motes.io.raster import Raster

            with Raster(self._path, "PNG") as raster:
                return self.orientation.apply(raster.read())
        size = self.orientation.size(self.width // reduction, self.height // reduction)
        with _naming(self.name):
            data = self._path.read_bytes()
            values = jpeg.decode_on_cpu(data, self.bands, size) if self._plain_jpeg else None
            if values is not None:
                return self.orientation.apply(Pixels(values))
            image = self._parser(io.BytesIO(data))
            image.draft(None, size)
            return self.orientation.apply(_pixels_of(image))


def read_together(images: Sequence[ImageReader], device: torch.device) -> list[torch.Tensor | None]:
    """Images of one band count as (bands, height, width) uint8, decoded on `device`. None means: use `read`."""
    files = {x: data for x in images if isinstance(x, Photo) and (data := x.whole_jpeg())}
    decoded = jpeg.decode_on_device(list(files.values()), images[0].bands, device) if files else None
    found: dict[ImageReader, torch.Tensor] = {
        x: x.upright(values) for x, values in zip(files, decoded or (), strict=False)
    }
    return [found.get(image) for image in images]


def pillow_reader(image: Image.Image) -> ImageReader:
    """The upright pixels of a Pillow image."""
    name = str(getattr(image, "filename", "") or "image")
    if not image.width * image.height:
        raise ImageError(f"{name}: it has no pixels")
    with _naming(name):
        pixels = _pixels_of(image)
    return ArrayReader(exif_orientation(image.info.get("exif")).apply(pixels), name)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError as error:
        raise ImageError(f"{name}: it has too many pixels for its format; save it as a tiled TIFF") from error
    except (*PILLOW_ERRORS, RuntimeError) as error:  # The AVIF and HEIC decoders raise RuntimeError.
        cause = getattr(error, "strerror", None) or f"the file is truncated or damaged ({error})"
        raise ImageError(f"{name}: {cause}") from error


def exif_orientation(block: bytes | None) -> Orientation:
    """Not through `getexif`, which decodes a whole PNG. Broken EXIF counts as upright, as in any viewer."""
    if block:
        with suppress(*PILLOW_ERRORS):
            exif = Image.Exif()
            exif.load(block)
            return Orientation.from_tag(exif.get(ExifTags.Base.Orientation))
    return Orientation()


def _bands_of(image: Image.Image) -> int:
    return 1 if image.mode in ("1", "L", "LA", "I;16") else 3


def _pixels_of(image: Image.Image) -> Pixels:
    """Grey or RGB, converted in strips: they stay in the CPU's cache, and no whole copy is made on the way."""
    image.load()
    if image.mode.startswith(("I", "F")):
        return array_pixels(np.asarray(image))
    bands = _bands_of(image)
    values = np.empty((image.height, image.width, bands), np.uint8)
    valid = np.empty(values.shape[:2], bool) if image.has_transparency_data else None
    mode = ("L" if bands == 1 else "RGB") + ("" if valid is None else "A")
    step = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, step):
        strip = image.crop((0, top, image.width, min(top + step, image.height)))
        strip = strip if strip.mode == mode else strip.convert(mode)
        if valid is not None:
            valid[top : top + step] = np.asarray(strip.getchannel("A"))
            strip = strip.convert(mode[:-1])
        values[top : top + step] = np.atleast_3d(np.asarray(strip))
    return masked(values, valid)
