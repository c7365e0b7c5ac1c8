"""Wavelet-transform convolution (DERNet, Eq. 10 and Algorithm 4)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.derived import DerivedConv
from motes.nn.dernet.haar import haar_butterfly
from motes.nn.layout import crop_like, from_phases, pad_to_even, to_phases, upsample


class WTConv(nn.Module):
    """A depthwise convolution, plus depthwise convolutions of the Haar bands on `levels` levels.

    It keeps the shape, (B, channels, H, W). `kernel` is odd.
    """

    def __init__(self, channels: int, kernel: int = 3, levels: int = 1) -> None:
        super().__init__()
        if kernel < 1 or kernel % 2 == 0 or levels < 1:
            raise ValueError(f"WTConv needs an odd kernel and at least one level, not {kernel} and {levels}")
        self.levels = nn.ModuleList((_Level if level else _FirstLevel)(channels, kernel) for level in range(levels))

    def forward(self, x: Tensor) -> Tensor:
        return self._from_level(x, 0)

    def _from_level(self, x: Tensor, level: int) -> Tensor:
        even = pad_to_even(x)
        y = from_phases(self.levels[level](to_phases(even)))
        if level + 1 < len(self.levels):
            # LL is twice a block's mean and comes back halved. Deeper levels are linear, so the factors cancel.
            y = y + upsample(self._from_level(F.avg_pool2d(even, 2), level + 1))
        return crop_like(y, x)


class _Level(DerivedConv):
    """Transform, depthwise convolution, scale and inverse, as one convolution among each channel's four phases."""

    mixing: Tensor

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(padding=kernel // 2, groups=channels)
        self.bands = nn.Conv2d(4 * channels, 4 * channels, kernel, groups=4 * channels, bias=False)
        self.band_scale = nn.Parameter(torch.full((4 * channels,), 0.1))
        haar = torch.stack(haar_butterfly(*torch.eye(4)))
        # What phase q gives phase p by way of band b.
        self.register_buffer("mixing", torch.einsum("bp,bq->bpq", haar, haar), persistent=False)

    def kernel(self) -> Tensor:
        bands = (self.bands.weight * self.band_scale[:, None, None, None]).unflatten(0, (-1, 4))
        return (bands[:, :, None] * self.mixing[..., None, None]).sum(1).flatten(0, 1)


class _FirstLevel(_Level):
    """The finest level, whose kernel takes in the base convolution as well."""

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__(channels, kernel)
        self.base = nn.Conv2d(channels, channels, kernel, groups=channels)
        self.base_scale = nn.Parameter(torch.ones(channels))

    def kernel(self) -> Tensor:
        base, reach = self.base.weight * self.base_scale[:, None, None, None], self.padding
        # Each output phase sees the base kernel at its own place in a window of twice the side.
        placed = [F.pad(base, (reach + x, reach + 1 - x, reach + y, reach + 1 - y)) for y in (0, 1) for x in (0, 1)]
        return super().kernel() + F.pixel_unshuffle(torch.stack(placed, 1).flatten(0, 1), 2)

    def offset(self) -> Tensor:
        return (self.base.get_parameter("bias") * self.base_scale)[:, None].expand(-1, 4).flatten()
