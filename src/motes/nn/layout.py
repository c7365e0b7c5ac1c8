"""Rearrangements of (B, C, H, W) maps that keep their memory layout and precision.

Their one-line equivalents in torch turn a channels-last tensor, or its gradient, into a channels-first one, or half
precision into float32, and every later layer pays for it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def is_channels_last(x: Tensor) -> bool:
    """Whether a pixel's channels are adjacent in memory. True of a slice of such a map's channels too."""
    return x.stride(1) == 1


def channel_range(x: Tensor, start: int, stop: int) -> Tensor:
    """`x[:, start:stop]`, whose gradient is laid out as `x` is."""
    if is_channels_last(x):
        return x.permute(0, 2, 3, 1)[..., start:stop].permute(0, 3, 1, 2)
    return x[:, start:stop]


def upsample(x: Tensor) -> Tensor:
    """Repeat each pixel 2x2 times."""
    if x.is_cuda and torch.is_autocast_enabled("cuda"):
        with torch.autocast("cuda", enabled=False):  # CUDA's autocast would make the copy in float32.
            return F.interpolate(x, scale_factor=2.0)
    return F.interpolate(x, scale_factor=2.0)


def local_mean(x: Tensor, side: int, stride: int) -> Tensor:
    """The mean of the pixels in each window of an odd `side`, without counting those outside the map.

    The padding is explicit, because some releases of torch get the gradient of a padded `avg_pool2d` wrong on
    channels-last CUDA maps (pytorch#188344).
    """
    padded = (F.pad(maps, (side // 2,) * 4) for maps in (x, torch.ones_like(x[:1, :1])))
    values, inside = (F.avg_pool2d(maps, side, stride) for maps in padded)
    return values / inside


def pad_to_even(x: Tensor) -> Tensor:
    """Add a last row or column of zeros to an odd side."""
    rows, columns = x.shape[2] % 2, x.shape[3] % 2
    # During an export the sides are symbols, and a test of their parity would fix it for good.
    if isinstance(rows + columns, int) and rows + columns == 0:
        return x
    return F.pad(x, (0, columns, 0, rows))


def crop_like(x: Tensor, original: Tensor) -> Tensor:
    """Undo `pad_to_even(original)`."""
    rows, columns = x.shape[2] - original.shape[2], x.shape[3] - original.shape[3]
    if isinstance(rows + columns, int) and rows + columns == 0:
        return x
    return x.narrow(2, 0, original.shape[2]).narrow(3, 0, original.shape[3])


def to_phases(x: Tensor) -> Tensor:
    """(B, C, 2H, 2W) to (B, 4C, H, W), as `pixel_unshuffle`: each channel's 2x2 blocks become four channels."""
    if not is_channels_last(x):
        return F.pixel_unshuffle(x, 2)
    blocks = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
    return blocks.permute(0, 1, 3, 5, 2, 4).flatten(3).permute(0, 3, 1, 2)


def from_phases(x: Tensor) -> Tensor:
    """(B, 4C, H, W) to (B, C, 2H, 2W), as `pixel_shuffle`."""
    if not is_channels_last(x):
        return F.pixel_shuffle(x, 2)
    blocks = x.permute(0, 2, 3, 1).unflatten(3, (-1, 2, 2)).permute(0, 1, 4, 2, 5, 3).contiguous()
    return blocks.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
