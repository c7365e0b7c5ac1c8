"""Fast paths for JPEG. Each returns None for an unusual file, which Pillow then reads."""

import functools
import io
import logging
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from motes.utils.device_errors import unless_out_of_memory
from motes.utils.fast_paths import GPU_DECODING

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

SIGNATURE = b"\xff\xd8\xff"
END_OF_IMAGE = b"\xff\xd9"
_FRAMES, _SCAN, _APP1 = (0xFFC0, 0xFFC1, 0xFFC2), 0xFFDA, 0xFFE1
# libjpeg only warns of these, and invents the missing pixels. Its other warnings are about harmless camera quirks.
_LOST_PIXELS = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")


class Header(NamedTuple):
    """The stored width and height, the EXIF block, where the size is in the file, and the header's length in bytes."""

    size: tuple[int, int]
    exif: bytes
    size_position: int
    length: int


def read_header(file: BinaryIO) -> Header | None:
    """This skips the tables, on which Pillow spends most of its time."""
    size, exif, position, size_position = None, b"", 2, 0
    while len(start := _read_at(file, position, 10)) == 10:
        marker, length, _, height, width = struct.unpack_from(">HHBHH", start)
        if marker == _SCAN:
            return Header(size, exif, size_position, position + 2 + length) if size and all(size) else None
        if not 0xFFC0 <= marker < 0xFFFF or length < 2:
            break
        if marker in _FRAMES:
            size, size_position = (width, height), position + 5
        elif marker == _APP1 and start[4:] == b"Exif\0\0":
            exif = exif or _read_at(file, position + 4, length - 2)
        position += 2 + length
    return None


def _read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def decode_on_cpu(data: bytes, bands: int, size: tuple[int, int]) -> np.ndarray | None:
    """(H, W, bands) uint8 as stored. `size` is the stored size divided by 1, 2, 4 or 8. Raises OSError if damaged."""
    if min(size) <= 8:  # Several scales give a few pixels the same size, and libjpeg would pick the coarsest.
        return None
    try:
        import simplejpeg

        colours = "GRAY" if bands == 1 else "RGB"
        return simplejpeg.decode_jpeg(data, colours, min_width=size[0], min_height=size[1], strict=True)
    except ImportError:
        return None
    except ValueError as error:
        if any(symptom in str(error).lower() for symptom in _LOST_PIXELS):
            raise OSError(str(error)) from error
        return None


def decode_on_device(files: Sequence[bytes], bands: int, device: torch.device) -> list[torch.Tensor] | None:
    """Each (bands, H, W) uint8 as stored, ready for use on the current stream. It does not notice missing data."""
    if not (GPU_DECODING.is_wanted() and _decoder_works(bands, device, key=bands)):
        return None
    try:
        return _decode_with_torchcodec(files, bands, device)
    except RuntimeError as error:
        logger.debug("decoding on the CPU, because %s failed: %s", device, error)
    _decoder_works(bands, device, key=None)  # The fault is in one of these files, unless a known one now fails too.
    return None


def _decoder_works(bands: int, device: torch.device, key: int | None) -> bool:
    def fast() -> list[torch.Tensor]:
        return _decode_with_torchcodec(_trial_files(bands), bands, device)

    def plain() -> list[torch.Tensor]:
        import torch

        images = (np.atleast_3d(Image.open(io.BytesIO(file))) for file in _trial_files(bands))
        return [torch.tensor(image).permute(2, 0, 1) for image in images]

    return bool(unless_out_of_memory(lambda: GPU_DECODING.proves(device, fast, plain, 0.03, key)))


def _trial_files(bands: int) -> list[bytes]:
    """Smooth pictures, on which decoders agree although they enlarge the colour planes in different ways."""
    rows, columns, band = np.ogrid[:90, :150, :bands]
    image = Image.fromarray((128 + 100 * np.sin(rows / 13 + columns / 21 + 2 * band)).astype(np.uint8).squeeze())
    files = [io.BytesIO(), io.BytesIO()]
    for file, subsampling in zip(files, ("4:2:0", "4:4:4"), strict=True):
        image.save(file, "JPEG", quality=90, subsampling=subsampling if bands > 1 else -1)
    return [file.getvalue() for file in files]


def _decode_with_torchcodec(files: Sequence[bytes], bands: int, device: torch.device) -> list[torch.Tensor]:
    import torch
    from torchcodec.decoders import decode_jpeg

    def decode() -> list[torch.Tensor]:
        return list(decode_jpeg(list(files), mode="GRAY" if bands == 1 else "RGB", device=device))

    if device.type != "cuda":
        return decode()
    # nvJPEG writes on a stream of its own, so its output must not be memory that queued kernels still use.
    stream = _allocation_stream(device)
    with torch.cuda.stream(stream):
        decoded = decode()
    stream.synchronize()
    user = torch.cuda.current_stream(device)
    for values in decoded:
        values.record_stream(user)
    return decoded


@functools.cache
def _allocation_stream(device: torch.device) -> torch.cuda.Stream:
    import torch

    return torch.cuda.Stream(device)
