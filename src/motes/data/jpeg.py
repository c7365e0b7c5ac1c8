"""The fast JPEG decoders. Each gives None for a file that it cannot vouch for, which Pillow then decodes."""

import functools
import logging
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

END_OF_IMAGE = b"\xff\xd9"
# libjpeg only warns of these, and invents the missing pixels. Its other warnings are about harmless camera quirks.
_LOST_PIXELS = ("premature end", "bad huffman code", "bad arithmetic code", "instead of rst")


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


def decode_on_device(data: bytes, bands: int, device: "torch.device") -> "torch.Tensor | None":
    """(bands, H, W) uint8 as stored, ready for use on the current stream. It does not notice missing data."""
    import torch

    try:
        from torchvision.io import ImageReadMode, decode_jpeg

        encoded = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        mode = ImageReadMode.GRAY if bands == 1 else ImageReadMode.RGB
        if device.type != "cuda":
            return decode_jpeg(encoded, mode)
        # nvJPEG writes on a stream of its own, so its output must not be memory that queued kernels still use.
        stream = _allocation_stream(device)
        with torch.cuda.stream(stream):
            values = decode_jpeg(encoded, mode, device)
        stream.synchronize()
        values.record_stream(torch.cuda.current_stream(device))
    except (ImportError, RuntimeError) as error:
        logger.debug("decoding on the CPU, because %s failed: %s", device, error)
        return None
    return values


@functools.cache
def _allocation_stream(device: "torch.device") -> "torch.cuda.Stream":
    import torch

    return torch.cuda.Stream(device)
