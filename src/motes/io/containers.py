"""Tells from a video container's own sizes whether its end is missing, which FFmpeg takes for a shorter video."""

import os
from collections.abc import Callable
from typing import BinaryIO

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_TRANSPORT_PACKET_BYTES = (188, 192, 204)
_HEADER_BYTES = 1 << 16


def is_truncated(path: str | os.PathLike[str], demuxer: str) -> bool:
    """`demuxer` is FFmpeg's name for the container. One that states no sizes never counts as truncated."""
    size, kind = os.stat(path).st_size, demuxer.partition(",")[0]  # noqa: PTH116
    if kind == "mpegts":
        return all(size % packet for packet in _TRANSPORT_PACKET_BYTES)
    with open(path, "rb") as file:  # noqa: PTH123
        return kind in _STATED_BYTES and _STATED_BYTES[kind](file) > size


def _avi_bytes(file: BinaryIO) -> int:
    """A file of over 1 GB is a series of RIFF chunks."""
    end = 0
    while (header := file.read(8)).startswith(b"RIFF") and (length := int.from_bytes(header[4:], "little")) < 2**32 - 1:
        end = file.seek(length, os.SEEK_CUR)
    return end


def _mp4_bytes(file: BinaryIO) -> int:
    """Up to the end of the last box of media data. Cameras append private trailers that are no boxes."""
    start = end = 0
    while len(header := file.read(16)) >= 8:
        length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if not 8 <= length < 2**48:
            break
        start = file.seek(start + length)
        end = start if header[4:8] == b"mdat" else end
    return end


def _asf_bytes(file: BinaryIO) -> int:
    properties = file.read(_HEADER_BYTES).partition(_ASF_FILE_PROPERTIES)[2]
    return int.from_bytes(properties[24:32], "little")


def _matroska_bytes(file: BinaryIO) -> int:
    before, marker, segment = file.read(_HEADER_BYTES).partition(_MATROSKA_SEGMENT)
    if not segment:
        return 0
    # The first set bit gives the number's own length in bytes. All other bits set means that the size is unknown.
    length = 9 - segment[0].bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(segment[:length]) & unknown
    return 0 if size == unknown else len(before) + len(marker) + length + size


_STATED_BYTES: dict[str, Callable[[BinaryIO], int]] = {
    "avi": _avi_bytes,
    "mov": _mp4_bytes,
    "asf": _asf_bytes,
    "matroska": _matroska_bytes,
}
