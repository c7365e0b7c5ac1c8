"""DecoupleNet (Lu et al. 2024), a light backbone for remote sensing whose blocks treat parts of a map differently."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.conv import ConvNorm
from motes.nn.derived import DerivedConv
from motes.nn.layout import channel_range, crop_like, local_mean
from motes.nn.norms import batch_norm

_STRIP = 9
_HEADS = 4


def _conv_relu(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, outputs, kernel, groups=groups, activate=False), nn.ReLU(inplace=True))


def _blurred_maximum(x: Tensor, stride: int) -> Tensor:
    """Blurring before subsampling keeps a small object's response the same wherever it falls between the samples."""
    return local_mean(F.max_pool2d(x, 3, 1, 1), 3, stride)


class Strips(DerivedConv):
    """Depthwise strips, 9 cells long and 3 wide, along both axes and both diagonals, added up into one kernel."""

    def __init__(self, channels: int) -> None:
        super().__init__(padding=_STRIP // 2 + 1, groups=channels)
        self.strips = nn.Parameter(torch.randn(channels, 4, 3, _STRIP) / (4 * 3 * _STRIP) ** 0.5)

    def kernel(self) -> Tensor:
        level, upright, falling, rising = self.strips.unbind(1)
        diagonals = _laid(falling, 1) + _laid(rising, -1)
        return (_laid(level, 0) + _laid(upright, 0).transpose(1, 2) + diagonals)[:, None]


def _laid(strips: Tensor, slope: int) -> Tensor:
    """(C, 3, 9) strips through the middle of (C, 11, 11) kernels, falling by `slope` rows a column."""
    tops = [_STRIP // 2 + slope * (column - _STRIP // 2) for column in range(_STRIP)]
    columns = [F.pad(strips[..., column], (top, _STRIP - 1 - top)) for column, top in enumerate(tops)]
    return F.pad(torch.stack(columns, 2), (1, 1))


class MediumRange(nn.Module):
    """A ghost convolution, gated by strips on a map of a third the size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.primary = _conv_relu(channels, channels // 2)
        self.cheap = _conv_relu(channels // 2, channels // 2, 3, channels // 2)
        self.gate = Strips(channels)

    def forward(self, x: Tensor) -> Tensor:
        gate = F.interpolate(self.gate(_blurred_maximum(x, 3)).sigmoid(), scale_factor=3.0).to(x.dtype)
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], 1) * crop_like(gate, x)


class GlobalAttention(nn.Module):
    """Self-attention over the whole map, added to it and normalised."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.inputs = nn.Linear(channels, 3 * channels, bias=False)
        self.output = nn.Linear(channels, channels)
        self.norm = batch_norm(channels)

    def forward(self, x: Tensor) -> Tensor:
        cells = x.permute(0, 2, 3, 1)
        parts = self.inputs(cells).reshape(x.shape[0], -1, 3, _HEADS, self.output.in_features // _HEADS)
        attended = F.scaled_dot_product_attention(*(parts[:, :, part].transpose(1, 2) for part in range(3)))
        return self.norm(x + self.output(attended.transpose(1, 2).reshape_as(cells)).permute(0, 3, 1, 2))


class Block(nn.Module):
    """A 3x3 on a quarter of the channels and `MediumRange` on another, then a residual MLP on all.

    The other half is left as it is or, with `attend`, sees the whole map.
    """

    def __init__(self, channels: int, attend: bool) -> None:
        super().__init__()
        self._quarter = quarter = channels // 4
        self.near = nn.Conv2d(quarter, quarter, 3, padding=1, bias=False)
        self.medium = MediumRange(quarter)
        self.far = GlobalAttention(2 * quarter) if attend else nn.Identity()
        self.mlp = nn.Sequential(_conv_relu(channels, 2 * channels), nn.Conv2d(2 * channels, channels, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        near, medium, far = (
            channel_range(x, a * self._quarter, b * self._quarter) for a, b in ((0, 1), (1, 2), (2, 4))
        )
        return x + self.mlp(torch.cat([self.near(near), self.medium(medium), self.far(far)], 1))


class Downsampling(nn.Module):
    """Halves the size and doubles the width, by a strided depthwise convolution beside a blurred maximum."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self._width = width = 2 * inputs
        self.widen = nn.Conv2d(inputs, width, 3, padding=1, groups=inputs)
        self.mix = nn.Conv2d(width // 4, width // 4, 3, padding=1, bias=False)
        self.strided = nn.Sequential(nn.Conv2d(width, width, 3, 2, 1, groups=width), nn.GELU(), batch_norm(width))
        self.pooled = batch_norm(width)
        self.fuse = nn.Conv2d(2 * width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x, mixed = self.widen(x), self._width // 4
        x = torch.cat([self.mix(channel_range(x, 0, mixed)), channel_range(x, mixed, self._width)], 1)
        return self.fuse(torch.cat([self.strided(x), self.pooled(_blurred_maximum(x, 2))], 1))


class DecoupleNet(nn.Module):
    """Maps images to maps at strides 4 to 32, and has their `widths`, which double from `first`. By default, D2."""

    def __init__(self, bands: int, first: int = 64, depths: Sequence[int] = (1, 6, 6, 2)) -> None:
        super().__init__()
        self.widths = tuple(first << stage for stage in range(4))
        stem = nn.Sequential(nn.Conv2d(bands, first, 4, 4, bias=False), batch_norm(first))
        self.stages = nn.ModuleList(
            nn.Sequential(
                Downsampling(width // 2) if stage else stem, *(Block(width, stage == 3) for _ in range(depth))
            )
            for stage, (width, depth) in enumerate(zip(self.widths, depths, strict=True))
        )
        self.norms = nn.ModuleList(map(batch_norm, self.widths))

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = images, []
        for stage, norm in zip(self.stages, self.norms, strict=True):
            x = stage(x)
            maps.append(norm(x))
        return maps
