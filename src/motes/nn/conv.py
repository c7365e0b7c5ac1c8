"""Ordinary convolutional blocks."""

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from motes.nn.epilogue import with_skip


class ConvNorm(nn.Module):
    """A bias-free convolution padded to keep the size, BatchNorm and, with `activate`, SiLU."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.activation = nn.SiLU(inplace=True) if activate else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def folded(self) -> nn.Module:
        return nn.Sequential(fuse_conv_bn_eval(self.conv, self.norm), self.activation)


class Residual(nn.Module):
    """Two 3x3 convolutions, through `expansion` x `channels`, added to their input unless `shortcut` is off."""

    def __init__(self, channels: int, expansion: float = 1.0, shortcut: bool = True) -> None:
        super().__init__()
        hidden = int(expansion * channels)
        self.first = ConvNorm(channels, hidden, 3)
        self.second = ConvNorm(hidden, channels, 3)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y = self.first(x)
        return with_skip(self.second, y, x) if self.shortcut else self.second(y)


def linear_as(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply an `nn.Linear` in the precision of `x`, which may be higher than its own."""
    assert isinstance(layer, nn.Linear)
    return nn.functional.linear(x, layer.weight.to(x.dtype), layer.bias.to(x.dtype))


class SPPF(nn.Module):
    """Spatial pyramid pooling: three chained 5x5 maxima, which see 5, 9 and 13 cells, beside their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = ConvNorm(channels, channels // 2)
        self.merge = ConvNorm(channels // 2 * 4, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.reduce(x)]
        for _ in range(3):
            pyramid.append(nn.functional.max_pool2d(pyramid[-1], 5, 1, 2))
        return self.merge(torch.cat(pyramid, 1))
