"""The Deformable and Dilated Feature Fusion Module, and the encoders that are built from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.conv import ConvNorm
from motes.nn.d2fm.taps import fuse_taps
from motes.nn.layout import channel_range
from motes.nn.norms import SharedConvNorm

_FIRST_DILATION = 2.0


@dataclass(frozen=True)
class D2FMConfig:
    """Which encoder of the D2FM paper stands between a neck and its head.

    Attributes:
        d2fm: the HierarchyEncoder, the GroupEncoder, or neither.
        d2fm_width: the channels that every level is brought to.
        d2fm_fusion: how the shifted taps meet the dilated ones (the paper's Table 6).
        d2fm_dilation: a fixed dilation in cells, in place of the learnt one (Table 7).
        d2fm_residual: add the result to the input, starting from zero. The paper replaces the input, which would
            leave a trained head with features that it cannot read.
    """

    d2fm: Literal["none", "hierarchy", "group"] = "none"
    d2fm_width: int = 128
    d2fm_fusion: Literal["attention", "addition"] = "attention"
    d2fm_dilation: float | None = None
    d2fm_residual: bool = False

    def __post_init__(self) -> None:
        if self.d2fm not in ("none", "hierarchy", "group") or self.d2fm_fusion not in ("attention", "addition"):
            raise ValueError("d2fm must be none, hierarchy or group, and d2fm_fusion attention or addition")
        if self.d2fm_width not in range(16, 1025, 8):
            raise ValueError("d2fm_width must be a multiple of 8 from 16 to 1,024")
        if self.d2fm_dilation is not None and not 0 < self.d2fm_dilation <= 64:
            raise ValueError("d2fm_dilation must be above 0 and at most 64")


HIERARCHY = D2FMConfig("hierarchy")


class D2FM(nn.Module):
    """One encoder that all levels of a pyramid share, between convolutions of each level's own (section 3.4).

    A list of (B, width, H, W) maps, one for each of `widths`, becomes a list of the same shapes. If `options` name no
    encoder, the module has no weights and changes nothing.
    """

    def __init__(self, widths: Sequence[int], options: D2FMConfig = HIERARCHY) -> None:
        super().__init__()
        self.encoder: nn.Module | None = None
        self.residual = options.d2fm_residual
        if options.d2fm != "none":
            inner = options.d2fm_width
            self.enter = nn.ModuleList(nn.Sequential(ConvNorm(c, inner), ConvNorm(inner, inner, 3)) for c in widths)
            self.encoder = (_Hierarchy if options.d2fm == "hierarchy" else _Group)(options, len(widths))
            self.leave = nn.ModuleList(nn.Sequential(ConvNorm(inner, inner, 3), ConvNorm(inner, c)) for c in widths)
            for leave in self.leave if self.residual else ():
                nn.init.zeros_(leave.get_parameter("1.norm.weight"))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        if self.encoder is None:
            return list(maps)
        layers = enumerate(zip(maps, self.enter, self.leave, strict=True))
        encoded = [leave(self.encoder(enter(x), level)) for level, (x, enter, leave) in layers]
        return [x + y for x, y in zip(maps, encoded, strict=True)] if self.residual else encoded


class D2FMConv(nn.Conv2d):
    """One block (Eq. 3 to 8): a 3x3 convolution whose taps spread, shift and attend to each other at every pixel.

    It keeps the shape, (B, channels, H, W), and has no norm or activation. `dilation` fixes the spread, and without
    `attend` the shifted taps are added to the dilated ones.
    """

    def __init__(self, channels: int, *, dilation: float | None = None, attend: bool = True) -> None:
        super().__init__(channels, channels, 3, bias=False)
        self.fixed, self.attend = dilation, attend
        self.refine = nn.Conv2d(channels, channels, 1, bias=False)
        # Under random keys each tap attends to all nine alike, and the block would start as a blur.
        nn.init.dirac_(self.refine.weight)
        self.shift = nn.Parameter(torch.zeros(2, channels))
        if dilation is None:
            self.spread = nn.Parameter(torch.zeros(1, channels))
            self.spread_bias = nn.Parameter(torch.full((1,), _FIRST_DILATION))

    def dilations(self, x: Tensor) -> Tensor:
        """Eq. 3: the distance in cells from each pixel to its taps, (B, 1, H, W)."""
        precise = torch.promote_types(x.dtype, torch.float32)
        if self.fixed is not None:
            return torch.full_like(x[:, :1], self.fixed, dtype=precise)
        return _narrowed(x, self.spread).to(precise) + self.spread_bias

    def forward(self, x: Tensor) -> Tensor:
        y = fuse_taps(x, self.refine(x), _narrowed(x, self.shift), self.dilations(x), self.weight, self.attend)
        return y if self.bias is None else y + self.bias[:, None, None].to(y.dtype)


def dilation_maps(network: nn.Module, *inputs: object) -> list[Tensor]:
    """Run `network(*inputs)`, and give the dilations in its `D2FM`: (B, blocks, H, W) for each level, in cells.

    Block 0 is the widest. The list is empty if the network has no such encoder.
    """
    encoder = next((x for x in network.modules() if isinstance(x, D2FM) and x.encoder is not None), None)
    if encoder is None:
        return []
    seen: list[Tensor] = []
    hooks = [
        block.register_forward_pre_hook(lambda block, given: seen.append(cast(D2FMConv, block).dilations(*given)))
        for block in encoder.modules()
        if isinstance(block, D2FMConv)
    ]
    try:
        with torch.no_grad():
            network(*inputs)
    finally:
        for hook in hooks:
            hook.remove()
    blocks = len(seen) // len(encoder.enter)
    return [torch.cat(seen[first : first + blocks], 1) for first in range(0, len(seen), blocks)]


class _Hierarchy(nn.Module):
    """A half, a quarter and an eighth of the channels pass one, two and three blocks. The last eighth passes none."""

    def __init__(self, options: D2FMConfig, levels: int) -> None:
        super().__init__()
        width = options.d2fm_width
        self.bounds = (0, width // 2, width * 3 // 4, width * 7 // 8, width)
        self.branches = nn.ModuleList(_Chain(*_blocks(width >> depth, depth, options, levels)) for depth in (1, 2, 3))
        self.merge = _pointwise(width, width, levels)

    def forward(self, x: Tensor, level: int) -> Tensor:
        *parts, rest = (channel_range(x, *self.bounds[i : i + 2]) for i in range(4))
        parts = [branch(part, level) for branch, part in zip(self.branches, parts, strict=True)]
        return self.merge(torch.cat([*parts, rest], 1), level)


class _Group(nn.Module):
    """Three branches of the full width, each a 1x1 convolution and two blocks."""

    def __init__(self, options: D2FMConfig, levels: int) -> None:
        super().__init__()
        width = options.d2fm_width
        self.branches = nn.ModuleList(
            _Chain(_pointwise(width, width, levels), *_blocks(width, 2, options, levels)) for _ in range(3)
        )
        self.merge = _pointwise(3 * width, width, levels)

    def forward(self, x: Tensor, level: int) -> Tensor:
        return self.merge(torch.cat([branch(x, level) for branch in self.branches], 1), level)


class _Chain(nn.Sequential):
    def forward(self, x: Tensor, level: int) -> Tensor:  # type: ignore[override]
        for layer in self:
            x = layer(x, level)
        return x


def _blocks(channels: int, count: int, options: D2FMConfig, levels: int) -> list[nn.Module]:
    dilation, attend = options.d2fm_dilation, options.d2fm_fusion == "attention"
    return [SharedConvNorm(D2FMConv(channels, dilation=dilation, attend=attend), levels) for _ in range(count)]


def _pointwise(inputs: int, outputs: int, levels: int) -> nn.Module:
    return SharedConvNorm(nn.Conv2d(inputs, outputs, 1, bias=False), levels)


def _narrowed(x: Tensor, matrix: Tensor) -> Tensor:
    """A 1x1 convolution to one or two channels, which the libraries' convolutions are slow at."""
    return F.linear(x.permute(0, 2, 3, 1), matrix).permute(0, 3, 1, 2)
