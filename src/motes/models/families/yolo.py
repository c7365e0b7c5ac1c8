"""YOLOv8, YOLO11 and YOLO12, as base detectors for the blocks of the DERNet and D2FM papers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from torch import Tensor, nn

from motes.models.families.dernet import RECIPES as DERNET_RECIPES
from motes.models.one_stage.loss import LossConfig
from motes.models.one_stage.network import OneStageConfig
from motes.models.plugins import ALL_PLUGINS, Plugins
from motes.models.registry import Family
from motes.nn import C2PSA, CSP, SPPF, AreaStage, ConvNorm, Deep, FDHead, Residual
from motes.nn.conv import linear_as
from motes.nn.d2fm.encoder import HIERARCHY
from motes.nn.dernet.fdhead import NORM_GROUPS
from motes.nn.layout import upsample

BINS = 16


@dataclass(frozen=True)
class YOLOConfig:
    """The layers of a YOLO. The defaults are those of YOLO11s.

    Attributes:
        generation: Which blocks the stages are made of.
        widths: Channels of the backbone's stride-2 convolutions, at strides 2 to 32. All other widths follow.
        depths: Blocks in each of the backbone's stages, at strides 4 to 32.
        neck_depth: Blocks in each of the neck's stages.
        nested: Every bottleneck of YOLO11 and YOLO12 is a small stage itself, as from size m up.
        layer_scale: YOLO12's attention stages are residual, as from size l up.
        separable: The class towers are depthwise, as since YOLO11.
        class_width: Channels of the class towers. By default those of the finest level, or the classes up to 100.
        p2: Detect at stride 4 too.
        coarsest: The largest stride to detect at.
    """

    generation: Literal[8, 11, 12] = 11
    widths: tuple[int, ...] = (32, 64, 128, 256, 512)
    depths: tuple[int, ...] = (1, 1, 1, 1)
    neck_depth: int = 1
    nested: bool = False
    layer_scale: bool = False
    separable: bool = True
    class_width: int | None = None
    p2: bool = False
    coarsest: Literal[8, 16, 32] = 32
    plugins: Plugins = field(default_factory=Plugins)

    def __post_init__(self) -> None:
        if self.generation not in (8, 11, 12) or self.coarsest not in (8, 16, 32):
            raise ValueError("generation must be 8, 11 or 12, and coarsest 8, 16 or 32")
        if len(self.widths) != 5 or any(width not in range(8, 1281, 8) for width in self.widths):
            raise ValueError("widths must be five multiples of 8, up to 1,280")
        if len(self.depths) != 4 or any(depth not in range(1, 13) for depth in (*self.depths, self.neck_depth)):
            raise ValueError("depths must be four numbers from 1 to 12, and neck_depth one")
        if self.class_width is not None and self.class_width not in range(1, 1281):
            raise ValueError("class_width must be from 1 to 1,280")

    def body(self, bands: int) -> YOLOBody:
        return YOLOBody(bands, self)

    def head(self, body: YOLOBody, classes: int, box_channels: int, box_bias: float) -> nn.Module:
        if self.plugins.fdhead:
            hidden = NORM_GROUPS * math.ceil(self.widths[2] / NORM_GROUPS)
            return FDHead(body.widths, hidden, classes, box_channels, box_bias)
        class_width = self.class_width or max(body.widths[0], min(classes, 100))
        return YOLOHead(body.widths, body.strides, class_width, classes, box_channels, box_bias, self.separable)


class YOLOBody(nn.Module):
    """A backbone of four stages, then a path up to the finest level and one back down. Level n has a stride of 2^n."""

    backbone_layers = ("stem", "downs", "stages", "context")

    def __init__(self, bands: int, config: YOLOConfig) -> None:
        super().__init__()
        width = dict(enumerate(config.widths, 1))
        # Since YOLO11 the two finest stages widen the map, ahead of the convolutions that shrink it.
        side = width | ({} if config.generation == 8 else {2: width[3], 3: width[4]})
        finest = 2 if config.p2 else 3
        rising, levels = range(4, finest - 1, -1), range(finest, config.coarsest.bit_length())

        self.stem = ConvNorm(bands, width[1], 3, 2)
        self.downs = nn.ModuleList(ConvNorm(side[n - 1], width[n], 3, 2) for n in range(2, 6))
        self.stages = nn.ModuleList(_backbone_stage(config, n, width[n], side[n]) for n in range(2, 6))
        self.context = nn.Sequential()
        if config.generation != 12:
            self.context.append(SPPF(width[5]))
        if config.generation == 11:
            self.context.append(C2PSA(width[5], config.depths[3]))
        self.enhancers = nn.ModuleList(config.plugins.enhancer(width[n + 1], wavelet=n == 2) for n in rising)
        self.top_down = nn.ModuleList(_neck_stage(config, n, width[n + 1] + side[n], width[n]) for n in rising)
        self.shrinks = nn.ModuleList(ConvNorm(width[n], width[n], 3, 2) for n in levels[:-1])
        self.bottom_up = nn.ModuleList(_neck_stage(config, n, width[n - 1] + width[n], width[n]) for n in levels[1:])
        self.strides, self.widths = tuple(2**n for n in levels), tuple(width[n] for n in levels)

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, bands, H, W), sides multiples of 32, to (B, width, H / stride, W / stride) a level, finest first."""
        x, sides = self.stem(images), []
        for down, stage in zip(self.downs, self.stages, strict=True):
            x = stage(down(x))
            sides.append(x)
        merged = [self.context(sides.pop())]
        for enhance, stage in zip(self.enhancers, self.top_down, strict=True):
            merged.append(stage(enhance(upsample(merged[-1])), sides.pop()))
        levels = [merged.pop()]
        for shrink, stage in zip(self.shrinks, self.bottom_up, strict=True):
            levels.append(stage(shrink(levels[-1]), merged.pop()))
        return levels


def _backbone_stage(config: YOLOConfig, level: int, inputs: int, outputs: int) -> nn.Module:
    depth, fine = config.depths[level - 2], level < 4
    if config.generation == 12 and not fine:
        return AreaStage(outputs, depth, areas=4 if level == 4 else 1, scaled=config.layer_scale)
    block: Callable[[int], nn.Module] = Residual if config.generation == 8 else _bottleneck(config.nested or not fine)
    expansion = 0.25 if fine and config.generation != 8 else 0.5
    return CSP(inputs, outputs, config.plugins.bottleneck(block) if fine else block, expansion, depth)


def _neck_stage(config: YOLOConfig, level: int, inputs: int, outputs: int) -> nn.Module:
    if config.generation == 8:
        return CSP(inputs, outputs, partial(Residual, shortcut=False), 0.5, config.neck_depth)
    aggregating = config.generation == 12 and level < 5
    block = _bottleneck(config.nested or aggregating or level == 5)
    return CSP(inputs, outputs, block, 0.5, config.neck_depth, bypass=not aggregating)


def _bottleneck(nested: bool) -> Callable[[int], nn.Module]:
    return partial(Deep, block=Residual) if nested else partial(Residual, expansion=0.5)


class YOLOHead(nn.Module):
    """On each level, one tower of two convolutions for classes and one for boxes."""

    def __init__(
        self,
        widths: Sequence[int],
        strides: Sequence[int],
        class_width: int,
        classes: int,
        box_channels: int,
        box_bias: float,
        separable: bool,
    ) -> None:
        super().__init__()
        box_width = max(4 * BINS, widths[0] // 4)
        self.box_towers = nn.ModuleList(_tower(width, box_width, separable=False) for width in widths)
        self.class_towers = nn.ModuleList(_tower(width, class_width, separable) for width in widths)
        self.regressors = nn.ModuleList(nn.Linear(box_width, box_channels) for _ in widths)
        self.classifiers = nn.ModuleList(nn.Conv2d(class_width, classes, 1) for _ in widths)
        for regressor, classifier, stride in zip(self.regressors, self.classifiers, strides, strict=True):
            nn.init.constant_(regressor.get_parameter("bias"), box_bias)
            # The prior is five objects on each level of a 640 px image.
            nn.init.constant_(classifier.get_parameter("bias"), math.log(5 / classes / (640 / stride) ** 2))

    def maps(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        layers = zip(features, self.class_towers, self.classifiers, self.box_towers, strict=True)
        return [(classify(class_tower(x)), box_tower(x)) for x, class_tower, classify, box_tower in layers]

    def regress(self, level: int, codes: Tensor) -> Tensor:
        return linear_as(self.regressors[level], codes)


def _tower(inputs: int, hidden: int, separable: bool) -> nn.Module:
    tower = nn.Sequential()
    for width in (inputs, hidden):
        if separable:
            tower.append(ConvNorm(width, width, 3, groups=width))
        tower.append(ConvNorm(width, hidden, 1 if separable else 3))
    return tower


# The published loss of all three generations.
_LOSS: dict[str, Any] = {
    "assigner": "task",
    "iou_loss": "ciou",
    "class_weight": 0.5,
    "box_weight": 7.5,
    "coder_weight": 1.5,
}


def base_detector(layers: YOLOConfig) -> OneStageConfig:
    return OneStageConfig(layers, bins=BINS, loss=LossConfig(**_LOSS))


_NANO, _MEDIUM = (16, 32, 64, 128, 256), (64, 128, 256, 512, 512)
_V8 = YOLOConfig(8, depths=(1, 2, 2, 1), separable=False)
_V11 = YOLOConfig()
_V12 = YOLOConfig(12, depths=(1, 1, 2, 2))
_LAYERS = {
    "yolo11-n": replace(_V11, widths=_NANO),
    "yolo11-s": _V11,
    "yolo11-m": replace(_V11, widths=_MEDIUM, nested=True),
    "yolov8-n": replace(_V8, widths=_NANO),
    "yolov8-s": _V8,
    "yolov8-m": replace(_V8, widths=(48, 96, 192, 384, 576), depths=(2, 4, 4, 2), neck_depth=2),
    "yolo12-n": replace(_V12, widths=_NANO),
    "yolo12-s": _V12,
    "yolo12-m": replace(_V12, widths=_MEDIUM, nested=True),
}

PRESETS = {name: base_detector(layers) for name, layers in _LAYERS.items()}
# The last row of DERNet's Table 2.
PRESETS |= {
    f"{name}-der": base_detector(replace(_LAYERS[name], p2=True, coarsest=8, plugins=ALL_PLUGINS))
    for name in ("yolo11-n", "yolo11-s", "yolo11-m")
}
PRESETS |= {f"d2{name}": replace(PRESETS[name], encoding=HIERARCHY) for name in ("yolov8-s", "yolo11-s", "yolo12-s")}

# Ultralytics sums the loss over 64 images, where Motes takes the mean. These are its learning rate of 0.01, its
# weight decay of 0.0005 and its gradient clipping at 10, converted for the mean.
_SUMMED = {"batch": 64, "lr": 0.01 * 64, "weight_decay": 5e-4 / 64, "clip_grad": 10 / 64}
_PUBLISHED = DERNET_RECIPES["paper"] | _LOSS | _SUMMED | {"warmup": 0.005, "schedule": "linear"}
RECIPES: dict[str, dict[str, object]] = {
    "yolov8": _PUBLISHED | {"epochs": 500},
    "yolo11": _PUBLISHED | {"epochs": 600},
    "yolo12": _PUBLISHED | {"epochs": 600},
    # The paper names no settings, only that it trained in YOLO11's framework.
    "d2fm": _PUBLISHED | {"epochs": 600, "d2fm": "hierarchy"},
}
FAMILY = Family("yolo", YOLOConfig, PRESETS, RECIPES)
