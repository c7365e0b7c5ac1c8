"""RTMDet-R2 (Xiang et al. 2023): the rotated RTMDet, with an extra path into its neck and a head that mixes levels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import torch
from torch import Tensor, nn

from motes.models.families.common import STAGE_STRIDES, PathAggregation, Readout, ReplaceableBackbone, check_stages
from motes.models.one_stage.loss import LossConfig
from motes.models.one_stage.network import OneStageConfig
from motes.models.plugins import ALL_PLUGINS, Plugins
from motes.models.registry import Family
from motes.nn import ConvNorm
from motes.nn.layout import upsample
from motes.nn.norms import SharedConvNorm

# The backbones, and the blocks in each stage of their necks.
_NECK_DEPTHS = {"cspnext_tiny": 1, "cspnext_s": 1, "cspnext_m": 2, "cspnext_l": 3, "cspnext_x": 4}
# A score of 1%.
_PRIOR_LOGIT = -4.6


class RTMDetBody(nn.Module):
    """CSPNeXt, a path that carries stride 4 into strides 8 and 16, and the neck."""

    strides = (8, 16, 32)

    def __init__(self, bands: int, config: RTMDetConfig) -> None:
        super().__init__()
        self.backbone = ReplaceableBackbone(config.backbone, bands)
        stages, depth = self.backbone.widths, _NECK_DEPTHS[config.backbone]
        for index, stride in enumerate(STAGE_STRIDES):
            if config.plugins.wdg and stride in config.wdg_strides:
                self.backbone.replace_with_wdg(
                    self.backbone.layers.model.stages[index][-1].blocks, 0, stages[index] // 2
                )
        self.carry = nn.ModuleList(ConvNorm(fine, coarse, 3, 2) for fine, coarse in pairwise(stages[:3]))
        self.absorb = nn.ModuleList(_Stage(2 * width, width, config.path_depth) for width in stages[1:3])
        pairs = list(pairwise(stages[1:]))
        self.neck = PathAggregation(
            lateral=(ConvNorm(coarse, fine) for fine, coarse in pairs),
            enhance=(config.plugins.enhancer(fine) for fine, _ in pairs),
            top_down=(_Stage(2 * fine, fine, depth) for fine, _ in pairs),
            shrink=(ConvNorm(fine, fine, 3, 2) for fine, _ in pairs),
            bottom_up=(_Stage(2 * fine, coarse, depth) for fine, coarse in pairs),
        )
        self.project = nn.ModuleList(ConvNorm(width, stages[1], 3) for width in stages[1:])
        self.widths = (stages[1],) * len(self.strides)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        for fine, (carry, absorb) in enumerate(zip(self.carry, self.absorb, strict=True)):
            maps[fine + 1] = absorb(torch.cat([carry(maps[fine]), maps[fine + 1]], 1))
        return [project(x) for project, x in zip(self.project, self.neck(maps[1:]), strict=True)]


class RTMDetHead(Readout):
    """A class tower and a box tower that three levels share. The middle level reads its neighbours too."""

    def __init__(self, width: int, plugins: Plugins, classes: int, box_channels: int, box_bias: float) -> None:
        super().__init__(3, width, classes, _PRIOR_LOGIT, box_channels, box_bias)
        self.class_tower, self.box_tower = (
            nn.ModuleList(SharedConvNorm(nn.Conv2d(width, width, 3, padding=1, bias=False), 3) for _ in range(2))
            for _ in range(2)
        )
        self.shrink_detail, self.shrink_boxes = ConvNorm(width, width, 3, 2), ConvNorm(width, width, 3, 2)
        self.context = ConvNorm(2 * width, width)
        self.gate = plugins.gate(width)

    def maps(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        fine, middle, coarse = features
        for_boxes = self.shrink_detail(upsample(middle) + fine) + middle + upsample(coarse)
        for_classes = upsample(self.context(torch.cat([coarse, self.shrink_boxes(for_boxes)], 1)))
        maps = []
        for level, (x, codes) in enumerate([(fine, fine), (for_classes, for_boxes), (coarse, coarse)]):
            for class_layer, box_layer in zip(self.class_tower, self.box_tower, strict=True):
                x, codes = class_layer(x, level), box_layer(codes, level)
            maps.append((self.classifiers[level](x), self.gate(codes) if level == 0 else codes))
        return maps


class _Stage(nn.Module):
    """CSPNeXt's stage as necks have it, without shortcuts or attention: half of the channels pass `depth` blocks."""

    def __init__(self, inputs: int, outputs: int, depth: int) -> None:
        super().__init__()
        half = outputs // 2
        blocks = (
            nn.Sequential(ConvNorm(half, half, 3), ConvNorm(half, half, 5, groups=half), ConvNorm(half, half))
            for _ in range(depth)
        )
        self.branches = nn.ModuleList([nn.Sequential(ConvNorm(inputs, half), *blocks), ConvNorm(inputs, half)])
        self.merge = ConvNorm(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([branch(x) for branch in self.branches], 1))


@dataclass(frozen=True)
class RTMDetConfig:
    """The defaults are RTMDet-R2-T.

    Attributes:
        backbone: A CSPNeXt, which sets the widths and depths of the rest.
        path_depth: The blocks in each stage of the extra path.
        wdg_strides: The stages of the backbone whose blocks `wdg` replaces.
    """

    backbone: str = "cspnext_tiny"
    path_depth: int = 6
    plugins: Plugins = field(default_factory=Plugins)
    wdg_strides: tuple[int, ...] = (16, 32)

    def __post_init__(self) -> None:
        if self.backbone not in _NECK_DEPTHS:
            raise ValueError(f"backbone must be one of {', '.join(_NECK_DEPTHS)}")
        if not 0 <= self.path_depth <= 16:
            raise ValueError("path_depth must be from 0 to 16")
        check_stages(self.wdg_strides)

    def body(self, bands: int) -> RTMDetBody:
        return RTMDetBody(bands, self)

    def head(self, body: RTMDetBody, classes: int, box_channels: int, box_bias: float) -> RTMDetHead:
        return RTMDetHead(body.widths[0], self.plugins, classes, box_channels, box_bias)


_SIZES = {"rtmdet-r2-t": RTMDetConfig(), "rtmdet-r2-s": RTMDetConfig("cspnext_s")}
_LOSS = LossConfig(assigner="soft", top_k=13, class_loss="quality", iou_loss="iou", box_weight=2.0)
PRESETS = {
    name + suffix: OneStageConfig(replace(config, plugins=plugins), loss=_LOSS)
    for name, config in _SIZES.items()
    for suffix, plugins in (("", Plugins()), ("-der", ALL_PLUGINS))
}
RECIPES: dict[str, dict[str, object]] = {
    # DERNet's Table 17, with the AdamW settings of the rotated RTMDet.
    "rtmdet": {
        "imgsz": 1024,
        "batch": 8,
        "epochs": 200,
        "optimizer": "adamw",
        "lr": 2.5e-4,
        "weight_decay": 0.05,
        "warmup": 0.01,
        "schedule": "cosine",
        "scale_jitter": 1.0,
        "mosaic": 0.0,
        "focus": 0.0,
        "degrees": 180.0,
        "colour": 0.0,
    },
}
FAMILY = Family("rtmdet", RTMDetConfig, PRESETS, RECIPES)
