"""PP-PicoDet (Yu et al. 2021) in its second form: LCNet, a depthwise neck, and a head that aligns scores with boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.families.common import STAGE_STRIDES, PathAggregation, Readout, ReplaceableBackbone, check_stages
from motes.models.one_stage.loss import LossConfig
from motes.models.one_stage.network import OneStageConfig
from motes.models.plugins import ALL_PLUGINS, Plugins
from motes.models.registry import Family
from motes.nn import ConvNorm

_BACKBONES = ("lcnet_035", "lcnet_050", "lcnet_075", "lcnet_100", "lcnet_150", "lcnet_200")
# timm cuts the stage at stride 16 in two. These are the groups that end each stage, and their first unstrided blocks.
_STAGES = {4: (1, 1), 8: (2, 1), 16: (4, 0), 32: (5, 1)}
# A score of 1% before it is aligned.
_PRIOR_LOGIT = -4.6


class PicoBody(nn.Module):
    """LCNet and LCPAN, whose fourth level is the sum of its coarsest input and output, each halved."""

    strides = (8, 16, 32, 64)

    def __init__(self, bands: int, config: PicoDetConfig) -> None:
        super().__init__()
        _offer_lcnet_200()
        width, plugins = config.neck_width, config.plugins
        self.backbone = ReplaceableBackbone(config.backbone, bands)
        for stride, channels in zip(STAGE_STRIDES, self.backbone.widths, strict=True):
            if plugins.wdg and stride in config.wdg_strides:
                group, first = _STAGES[stride]
                self.backbone.replace_with_wdg(self.backbone.layers.blocks[group], first, channels)
        self.project = nn.ModuleList(_hard_swish(channels, width) for channels in self.backbone.widths[1:])
        self.neck = PathAggregation(
            lateral=(nn.Identity() for _ in range(2)),
            enhance=(nn.Identity() for _ in range(2)),
            top_down=(_fusion(width) for _ in range(2)),
            shrink=(_separable(width, width, 2) for _ in range(2)),
            bottom_up=(_fusion(width) for _ in range(2)),
        )
        self.top_before, self.top_after = _separable(width, width, 2), _separable(width, width, 2)
        self.enhance = nn.ModuleList(plugins.enhancer(width) for _ in self.strides)
        self.widths = (width,) * len(self.strides)

    def forward(self, images: Tensor) -> list[Tensor]:
        before = [project(x) for project, x in zip(self.project, self.backbone(images)[1:], strict=True)]
        after = self.neck(before)
        after.append(self.top_before(before[-1]) + self.top_after(after[-1]))
        return [enhance(x) for enhance, x in zip(self.enhance, after, strict=True)]


class PicoHead(Readout):
    """On each level one tower for classes and boxes. A score is the geometric mean of the class's and the cell's."""

    def __init__(self, levels: int, config: PicoDetConfig, classes: int, box_channels: int, box_bias: float) -> None:
        width = config.neck_width
        super().__init__(levels, width, classes, _PRIOR_LOGIT, box_channels, box_bias)
        self.towers = nn.ModuleList(
            nn.Sequential(*(_separable(width, width) for _ in range(config.head_depth))) for _ in range(levels)
        )
        self.attention = nn.ModuleList(_ChannelAttention(width) for _ in range(levels))
        self.alignment = nn.ModuleList(
            nn.Sequential(_hard_swish(width, width, 5, groups=width), nn.Conv2d(width, 1, 1)) for _ in range(levels)
        )
        self.gate = config.plugins.gate(width)

    def maps(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        maps = []
        for level, x in enumerate(features):
            x = self.towers[level](x)
            codes = self.attention[level](x)
            logits = geometric_mean(self.classifiers[level](codes), self.alignment[level](x))
            maps.append((logits, self.gate(codes) if level == 0 else codes))
        return maps


def geometric_mean(first: Tensor, second: Tensor) -> Tensor:
    """The logit, in float32, of the geometric mean of two logits' probabilities."""
    # The last term keeps the mean below 1, where its logit would be infinite.
    logarithm = (F.softplus(-first.float()) + F.softplus(-second.float())) / -2 - 1e-4
    return logarithm - torch.log(1 - logarithm.exp())


class _ChannelAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Conv2d(width, width, 1)
        self.mix = _hard_swish(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(x * self.weigh(x.mean((2, 3), keepdim=True)).sigmoid())


def _hard_swish(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(ConvNorm(inputs, outputs, kernel, stride, groups, activate=False), nn.Hardswish(inplace=True))


def _separable(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(_hard_swish(inputs, inputs, 5, stride, groups=inputs), _hard_swish(inputs, outputs))


def _fusion(width: int) -> nn.Module:
    return nn.Sequential(_separable(2 * width, 2 * width), _separable(2 * width, width))


def _offer_lcnet_200() -> None:
    """timm can make an LCNet of any width, but names none wider than 1.5. This one, like that, has no weights."""
    import timm

    def lcnet_200(**options: Any) -> nn.Module:
        return timm.models.mobilenetv3._gen_lcnet("lcnet_150", 2.0, **options)

    if not timm.is_model("lcnet_200"):
        timm.models.register_model(lcnet_200)


@dataclass(frozen=True)
class PicoDetConfig:
    """The defaults are PicoDet-S.

    Attributes:
        backbone: An LCNet, whose name gives its width in percent.
        neck_width: The channels of the neck and the head.
        head_depth: The separable convolutions in each level's tower.
        wdg_strides: The stages of the backbone whose unstrided blocks `wdg` replaces.
    """

    backbone: str = "lcnet_075"
    neck_width: int = 96
    head_depth: int = 2
    plugins: Plugins = field(default_factory=Plugins)
    wdg_strides: tuple[int, ...] = (4, 8)

    def __post_init__(self) -> None:
        if self.backbone not in _BACKBONES:
            raise ValueError(f"backbone must be one of {', '.join(_BACKBONES)}")
        if not (8 <= self.neck_width <= 1024 and 1 <= self.head_depth <= 16):
            raise ValueError("neck_width must be from 8 to 1,024, and head_depth from 1 to 16")
        check_stages(self.wdg_strides)

    def body(self, bands: int) -> PicoBody:
        return PicoBody(bands, self)

    def head(self, body: PicoBody, classes: int, box_channels: int, box_bias: float) -> PicoHead:
        return PicoHead(len(body.strides), self, classes, box_channels, box_bias)


_SIZES = {"picodet-s": PicoDetConfig(), "picodet-l": PicoDetConfig("lcnet_200", 160, 4)}
_LOSS = LossConfig(assigner="atss", top_k=13, score_power=1.0, class_loss="varifocal", box_weight=2.5, coder_weight=0.5)
PRESETS = {
    name + suffix: OneStageConfig(replace(config, plugins=plugins), bins=8, loss=_LOSS)
    for name, config in _SIZES.items()
    for suffix, plugins in (("", Plugins()), ("-der", ALL_PLUGINS))
}
# DERNet's Table 17, with the SGD settings of PicoDet's authors and their learning rate scaled to this batch.
RECIPES: dict[str, dict[str, object]] = {
    name: {
        "imgsz": side,
        "batch": 12,
        "epochs": 300,
        "optimizer": "sgd",
        "lr": 0.015,
        "momentum": 0.9,
        "weight_decay": 4e-5,
        "warmup": 0.01,
        "schedule": "cosine",
        "scale_jitter": 1.5,
        "mosaic": 0.0,
        "focus": 0.0,
    }
    for name, side in (("picodet-s", 416), ("picodet-l", 640))
}
FAMILY = Family("picodet", PicoDetConfig, PRESETS, RECIPES)
