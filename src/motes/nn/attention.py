"""Self-attention over a feature map, as YOLO11 uses it on its coarsest level."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.layout import channel_range
from motes.nn.plain import ConvNorm


class C2PSA(nn.Module):
    """Half of the channels pass residual attention and a residual 2x MLP. It keeps the shape, (B, channels, H, W)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.half_width = half = channels // 2
        self.split = ConvNorm(channels, 2 * half)
        self.attention = _Attention(half)
        self.expand = ConvNorm(half, 2 * half)
        self.reduce = ConvNorm(2 * half, half, activate=False)
        self.merge = ConvNorm(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        halves, half = self.split(x), self.half_width
        y = channel_range(halves, half, 2 * half)
        y = y + self.attention(y)
        y = y + self.reduce(self.expand(y))
        return self.merge(torch.cat([channel_range(halves, 0, half), y], 1))


class _Attention(nn.Module):
    """Heads of at least 64 channels with keys of half that. A depthwise 3x3 of the values gives positions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(heads for heads in range(1, max(1, channels // 64) + 1) if channels % heads == 0)
        self.value_width = channels // self.heads
        self.key_width = self.value_width // 2
        self.project = ConvNorm(channels, channels + 2 * self.heads * self.key_width, activate=False)
        self.position = ConvNorm(channels, channels, 3, groups=channels, activate=False)
        self.restore = ConvNorm(channels, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.project(x).permute(0, 2, 3, 1).flatten(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
        query, key, value = tokens.split([self.key_width, self.key_width, self.value_width], 3)
        # The fused kernels, whose memory is linear in the cells, want keys as wide as values.
        query, key = (F.pad(term, (0, self.value_width - self.key_width)) for term in (query, key))
        attended = F.scaled_dot_product_attention(query, key, value, scale=self.key_width**-0.5)
        return self.restore(_as_map(attended, x) + self.position(_as_map(value, x)))


def _as_map(tokens: Tensor, like: Tensor) -> Tensor:
    """(B, heads, H x W, C / heads) to (B, C, H, W)."""
    batch, channels, height, width = like.shape
    return tokens.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)
