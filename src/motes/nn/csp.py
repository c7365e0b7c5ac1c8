"""The cross-stage partial stage of YOLO networks, and light blocks to put inside it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.conv import ConvNorm
from motes.nn.derived import Normalised
from motes.nn.layout import channel_range


class CSP(nn.Module):
    """A 1x1 convolution to two halves, `block` on the second, and a 1x1 convolution of all three.

    A half has `expansion` x `outputs` channels, and `block` builds a module that keeps that width. Several input maps
    are read as their concatenation, of `inputs` channels. With more `depth` the blocks form a chain, and the last
    convolution reads every one of them. Without `bypass` there is no first half.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        block: Callable[[int], nn.Module],
        expansion: float = 0.25,
        depth: int = 1,
        bypass: bool = True,
    ) -> None:
        super().__init__()
        half = int(expansion * outputs)
        self.bypassed, self.entering = half * bypass, half * (1 + bypass)
        self.split = Normalised(_JoiningConv(inputs, self.entering, 1, bias=False), self.entering)
        self.block = block(half)
        self.deeper = nn.ModuleList(block(half) for _ in range(depth - 1))
        self.merge = ConvNorm(self.entering + depth * half, outputs)

    def forward(self, *maps: Tensor) -> Tensor:
        halves = self.split(maps)
        parts = [halves, self.block(channel_range(halves, self.bypassed, self.entering) if self.bypassed else halves)]
        for block in self.deeper:
            parts.append(block(parts[-1]))
        return self.merge(torch.cat(parts, 1))


class Faster(nn.Module):
    """FasterNet's block: a 3x3 convolution of the first quarter of the channels, then a 2x MLP, added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.expand = Normalised(_PartialConv(channels, 2 * channels), 2 * channels)
        self.reduce = nn.Conv2d(2 * channels, channels, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.reduce(self.expand(x))


class Deep(nn.Module):
    """Two half-width branches, one through two of `block`, merged by a 1x1 convolution."""

    def __init__(self, channels: int, block: Callable[[int], nn.Module] = Faster) -> None:
        super().__init__()
        half = channels // 2
        self.enter = ConvNorm(channels, half)
        self.blocks = nn.Sequential(block(half), block(half))
        self.bypass = ConvNorm(channels, half)
        self.merge = ConvNorm(2 * half, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.blocks(self.enter(x)), self.bypass(x)], 1))


class _JoiningConv(nn.Conv2d):
    """A 1x1 convolution of concatenated maps. Adding its narrow outputs moves less memory than joining wide inputs."""

    def forward(self, maps: tuple[Tensor, ...]) -> Tensor:  # type: ignore[override]
        weights = self.weight.split([x.shape[1] for x in maps], 1)
        total = F.conv2d(maps[0], weights[0], self.bias)
        for x, weight in zip(maps[1:], weights[1:], strict=True):
            total = total + F.conv2d(x, weight)
        return total


class _PartialConv(nn.Conv2d):
    """A 3x3 convolution of the first quarter of the channels and a 1x1 of all, as one dense 3x3 convolution.

    That saves a slice, a concatenation and a convolution of 5 to 15 channels, too few for tensor cores. The two
    factors stay apart after folding, since their product has seven times as many weights.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1, bias=False)
        quarter = max(1, inputs // 4)
        self.partial = nn.Conv2d(quarter, quarter, 3, bias=False).weight

    def forward(self, x: Tensor) -> Tensor:
        quarter = len(self.partial)
        spatial = (self.weight[:, :quarter, None] * self.partial).sum(1)
        kernel = torch.cat([spatial, F.pad(self.weight[:, quarter:], (1, 1, 1, 1))], 1)
        return F.conv2d(x, kernel, self.bias, padding=1)
