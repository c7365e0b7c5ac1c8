"""Self-attention over a feature map, as YOLO11 and YOLO12 use it on their coarse levels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.conv import ConvNorm
from motes.nn.csp import CSP
from motes.nn.layout import channel_range


class C2PSA(nn.Module):
    """Half of the channels pass residual attention and a residual 2x MLP, `depth` times. It keeps the shape."""

    def __init__(self, channels: int, depth: int = 1) -> None:
        super().__init__()
        self.half_width = half = channels // 2
        self.split = ConvNorm(channels, 2 * half)
        self.attention, self.expand, self.reduce = Transformer(Attention(half)).children()
        self.deeper = nn.Sequential(*(Transformer(Attention(half)) for _ in range(depth - 1)))
        self.merge = ConvNorm(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        halves, half = self.split(x), self.half_width
        y = self.deeper(_transform(self, channel_range(halves, half, 2 * half)))
        return self.merge(torch.cat([channel_range(halves, 0, half), y], 1))


class AreaStage(CSP):
    """YOLO12's R-ELAN stage: `depth` pairs of transformers at half the width. It keeps the shape.

    Cells attend within `areas` equal strips of rows, so H x W must be a multiple of that. The `scaled` form, for large
    networks, has a narrower MLP and adds a learned fraction of its result to its input.
    """

    def __init__(self, channels: int, depth: int, areas: int, scaled: bool = False) -> None:
        def pair(width: int) -> nn.Module:
            attentions = (Attention(width, head_width=32, key_fraction=1, kernel=7, areas=areas) for _ in range(2))
            return nn.Sequential(*(Transformer(attention, 1.2 if scaled else 2) for attention in attentions))

        super().__init__(channels, channels, pair, 0.5, depth, bypass=False)
        self.share = nn.Parameter(torch.full((channels,), 0.01)) if scaled else None

    def forward(self, *maps: Tensor) -> Tensor:
        y = super().forward(*maps)
        return y if self.share is None else maps[0] + self.share[:, None, None].to(y.dtype) * y


class Attention(nn.Module):
    """Heads of at least `head_width` channels, with keys of `key_fraction` of that, within each of `areas` strips.

    A depthwise convolution of the values, of side `kernel`, gives positions.
    """

    def __init__(
        self, channels: int, head_width: int = 64, key_fraction: float = 0.5, kernel: int = 3, areas: int = 1
    ) -> None:
        super().__init__()
        self.channels, self.areas = channels, areas
        self.heads = max(heads for heads in range(1, max(1, channels // head_width) + 1) if channels % heads == 0)
        self.value_width = channels // self.heads
        self.key_width = int(key_fraction * self.value_width)
        self.project = ConvNorm(channels, channels + 2 * self.heads * self.key_width, activate=False)
        self.position = ConvNorm(channels, channels, kernel, groups=channels, activate=False)
        self.restore = ConvNorm(channels, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        widths = [self.key_width, self.key_width, self.value_width]
        tokens = self.project(x).permute(0, 2, 3, 1).reshape(x.shape[0] * self.areas, -1, self.heads, sum(widths))
        query, key, value = tokens.transpose(1, 2).split(widths, 3)
        if self.key_width < self.value_width:
            # The fused kernels, whose memory is linear in the cells, want keys as wide as values.
            query, key = (F.pad(term, (0, self.value_width - self.key_width)) for term in (query, key))
        attended = F.scaled_dot_product_attention(query, key, value, scale=self.key_width**-0.5)
        return self.restore(_as_map(attended, x) + self.position(_as_map(value, x)))


class Transformer(nn.Module):
    """Residual `attention`, then a residual MLP through `expansion` times the channels."""

    def __init__(self, attention: Attention, expansion: float = 2) -> None:
        super().__init__()
        channels, hidden = attention.channels, int(expansion * attention.channels)
        self.attention = attention
        self.expand = ConvNorm(channels, hidden)
        self.reduce = ConvNorm(hidden, channels, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return _transform(self, x)


def _transform(layers: C2PSA | Transformer, x: Tensor) -> Tensor:
    x = x + layers.attention(x)
    return x + layers.reduce(layers.expand(x))


def _as_map(tokens: Tensor, like: Tensor) -> Tensor:
    """(B x areas, heads, H x W / areas, C / heads) to (B, C, H, W)."""
    batch, channels, height, width = like.shape
    return tokens.transpose(1, 2).reshape(batch, height, width, channels).permute(0, 3, 1, 2)
