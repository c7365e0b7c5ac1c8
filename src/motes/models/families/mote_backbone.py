"""The `mote` neck and head on a classification backbone that was pretrained on ImageNet. The open weights use them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from motes.models.backbones import convnext
from motes.models.backbones.timm_backbone import TimmBackbone
from motes.models.families.mote import PRIOR_LOGIT, MoteHead, check_sizes, starting_at
from motes.models.one_stage.network import OneStageConfig
from motes.models.registry import Family
from motes.nn.conv import SPPF, ConvNorm, Residual
from motes.nn.layout import upsample


class BackboneBody(nn.Module):
    """A backbone and a top-down neck that ends in feature maps at strides 4, 8 and 16.

    Beside the backbone, two convolutions lead from the pixels to the finest map. They let a model whose backbone is
    frozen still learn fine detail, and bands that the backbone has never seen.
    """

    strides = (4, 8, 16)

    def __init__(self, bands: int, config: BackboneConfig) -> None:
        super().__init__()
        widths, self.widths = config.widths, config.widths[:-1]
        built_in = config.backbone == convnext.TIMM_NAME
        self.backbone: Any = convnext.ConvNeXtAtto(bands) if built_in else TimmBackbone(config.backbone, bands)
        self.detail = nn.Sequential(ConvNorm(bands, config.stem, 3, 2), ConvNorm(config.stem, widths[0], 3, 2))
        self.laterals = nn.ModuleList(
            Lateral(*sizes, config.dropout) for sizes in zip(self.backbone.widths, widths, strict=True)
        )
        self.context = SPPF(widths[-1])
        self.narrows = nn.ModuleList(ConvNorm(coarse, fine) for fine, coarse in pairwise(widths))
        self.blends = nn.ModuleList(
            nn.Sequential(ConvNorm(width, width, 3), *(Residual(width, 0.5) for _ in range(depth)))
            for width, depth in zip(self.widths, config.depths, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [lateral(x) for lateral, x in zip(self.laterals, self.backbone(images), strict=True)]
        maps[0] = maps[0] + self.detail(images)
        maps[-1] = self.context(maps[-1])
        for level in reversed(range(len(self.strides))):
            maps[level] = self.blends[level](maps[level] + upsample(self.narrows[level](maps[level + 1])))
        return maps[:-1]


class Lateral(nn.Sequential):
    """A 1x1 convolution of standardised channels. Those of a pretrained backbone differ widely in size."""

    def __init__(self, inputs: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__(nn.BatchNorm2d(inputs, affine=False), ConvNorm(inputs, outputs))
        self._dropout = dropout

    def forward(self, x: Tensor) -> Tensor:
        norm, conv = self
        return conv(F.dropout2d(norm(x), self._dropout, self.training))

    def folded(self) -> nn.Module:
        norm: Any = self[0]
        layer: Any = self[1]
        conv = fuse_conv_bn_eval(layer.conv, layer.norm)
        conv.weight.mul_(torch.rsqrt(norm.running_var + norm.eps)[:, None, None])
        conv.bias.sub_(conv.weight.flatten(1) @ norm.running_mean)
        return nn.Sequential(conv, layer.activation)


class ObjectnessHead(MoteHead):
    """Each class's logit is a class-agnostic objectness logit, plus a term of its own that starts at zero.

    So a new class starts by finding every object, and only has to learn which of them to leave out.
    """

    def __init__(self, widths: Sequence[int], hidden: int, classes: int, box_channels: int, box_bias: float) -> None:
        super().__init__(widths, hidden, classes, box_channels, box_bias)
        self.objectness = nn.ModuleList(starting_at(PRIOR_LOGIT, nn.Conv2d(hidden, 1, 1)) for _ in widths)
        for parameter in self.classifiers.parameters():
            nn.init.zeros_(parameter)

    def classify(self, level: int, codes: Tensor) -> Tensor:
        own: Any = self.classifiers[level]
        shared: Any = self.objectness[level]
        return F.conv2d(codes, own.weight + shared.weight, own.bias + shared.bias)

    def objectness_logits(self, level: int, codes: Tensor) -> Tensor:
        """(..., 1) from (..., D) codes."""
        shared: Any = self.objectness[level]
        return F.linear(codes, shared.weight.flatten(1), shared.bias)


@dataclass(frozen=True)
class BackboneConfig:
    """The layers of a `mote` model with a backbone.

    Attributes:
        backbone: The name of a timm model that has feature maps at strides 4, 8, 16 and 32.
        stem: The channels of the first convolution beside the backbone.
        widths: The neck's channels at those four strides.
        depths: The neck's residual blocks at strides 4, 8 and 16.
        hidden: The head's channels.
        dropout: The fraction of the backbone's channels that each training crop goes without.
    """

    backbone: str = convnext.TIMM_NAME
    stem: int = 16
    widths: tuple[int, ...] = (32, 64, 96, 128)
    depths: tuple[int, ...] = (0, 1, 1)
    hidden: int = 48
    dropout: float = field(default=0.0, compare=False)  # Layers that differ only in this share their weights.

    def __post_init__(self) -> None:
        if len(self.widths) != 4 or len(self.depths) != 3:
            raise ValueError("widths takes four numbers, and depths three")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout must be at least 0 and below 1")
        check_sizes((self.stem, self.hidden, *self.widths), self.depths)

    def body(self, bands: int) -> BackboneBody:
        return BackboneBody(bands, self)

    def head(self, body: BackboneBody, classes: int, box_channels: int, box_bias: float) -> ObjectnessHead:
        return ObjectnessHead(body.widths, self.hidden, classes, box_channels, box_bias)


SIZES = {
    "mote-mobilenet": BackboneConfig("mobilenetv4_conv_small.e2400_r224_in1k", widths=(24, 48, 64, 96), hidden=32),
    "mote-convnext": BackboneConfig(),
}
PRESETS = {name: OneStageConfig(layers, bins=10, spacing="growing") for name, layers in SIZES.items()}
FAMILY = Family("mote-backbone", BackboneConfig, PRESETS)
