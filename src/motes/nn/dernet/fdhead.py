"""The Frequency-Driven Head (DERNet, section 3.4)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.dernet.difference import DEConv
from motes.nn.dernet.haar import haar_dwt
from motes.nn.layout import channel_range
from motes.nn.norms import GroupNorm, SharedConvNorm

NORM_GROUPS = 16


class SpectralHaarGate(nn.Module):
    """Amplifies the first `gated` channels of each image by their high-frequency energy (Eq. 12).

    It keeps the shape, (B, channels, H, W). `gated` defaults to a quarter of the channels, rounded down to a
    multiple of 8, but no fewer than 8.
    """

    def __init__(self, channels: int, gated: int | None = None) -> None:
        super().__init__()
        self.gated = min(channels, max(8, channels // 32 * 8)) if gated is None else gated
        if not 0 < self.gated <= channels:
            raise ValueError(f"cannot gate {self.gated} of {channels} channels")
        hidden = max(1, self.gated // 8)
        self.band_logits = nn.Parameter(torch.zeros(3))
        self.squeeze = nn.Linear(self.gated, hidden)
        self.excite = nn.Linear(hidden, self.gated)
        self.strength = nn.Parameter(torch.full((1,), 0.5))

    def forward(self, x: Tensor) -> Tensor:
        _, high = haar_dwt(channel_range(x, 0, self.gated))
        energy = (high.abs().mean((2, 3)).unflatten(1, (3, -1)) * self.band_logits.softmax(0)[:, None]).sum(1)
        gate = self.excite(F.silu(self.squeeze(energy))).sigmoid()
        # A gain of one on the other channels costs less than splitting the map and joining it again.
        gain = 1 + F.pad(self.strength * gate, (0, x.shape[1] - self.gated))
        return x * gain[..., None, None].to(x.dtype)


class FDHead(nn.Module):
    """A detection head that all levels share, with a `SpectralHaarGate` on the finest level's boxes (Eq. 11 to 13).

    `widths` are the channels of the input levels, finest first, and `hidden` is a multiple of 16. Each cell gets
    `box_channels` box logits, by default 16 bins for each of four sides, whose biases start at `box_bias`.
    """

    def __init__(
        self, widths: Sequence[int], hidden: int, classes: int, box_channels: int = 64, box_bias: float = 1.0
    ) -> None:
        super().__init__()
        levels = len(widths)
        self.align = nn.ModuleList(_group_normed(nn.Conv2d(width, hidden, 1, bias=False), hidden) for width in widths)
        self.detail = _group_normed(DEConv(hidden, hidden), hidden)
        self.depthwise = SharedConvNorm(nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden, bias=False), levels)
        self.pointwise = SharedConvNorm(nn.Conv2d(hidden, hidden, 1, bias=False), levels)
        self.gate = SpectralHaarGate(hidden)
        self.classify = nn.Conv2d(hidden, classes, 1)
        self.box = nn.Linear(hidden, box_channels)
        self.box_scales = nn.Parameter(torch.ones(levels))
        # Boxes that start alike are assigned by place, not by chance, and settle much sooner.
        nn.init.normal_(self.box.weight, std=0.01)
        nn.init.constant_(self.box.bias, box_bias)
        # The prior is five objects among 40 x 40 cells.
        nn.init.constant_(self.classify.get_parameter("bias"), math.log(5 / classes / 1600))

    def forward(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """For each level, box logits (B, box_channels, H, W) and class logits (B, classes, H, W)."""
        return [
            (self.regress(level, codes.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), logits)
            for level, (logits, codes) in enumerate(self.maps(features))
        ]

    def maps(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """For each level, class logits (B, classes, H, W) and the codes (B, hidden, H, W) that `regress` reads."""
        maps = []
        for level, (align, x) in enumerate(zip(self.align, features, strict=True)):
            x = self.pointwise(self.depthwise(self.detail(align(x)), level), level)
            maps.append((self.classify(x), self.gate(x) if level == 0 else x))
        return maps

    def regress(self, level: int, codes: Tensor) -> Tensor:
        """Box logits (..., box_channels) from the codes (..., hidden) of any cells of one level, in their precision."""
        weight, bias = (term.to(codes.dtype) * self.box_scales[level] for term in (self.box.weight, self.box.bias))
        return F.linear(codes, weight, bias)


def _group_normed(conv: nn.Module, channels: int) -> nn.Module:
    layers = nn.Sequential()
    layers.conv, layers.norm, layers.activation = conv, GroupNorm(NORM_GROUPS, channels), nn.SiLU(inplace=True)
    return layers
