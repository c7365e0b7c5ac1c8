"""The `mote` networks: dense 3x3 convolutions only, which is what GPUs and CPUs run closest to their peak."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor, nn

from motes.models.one_stage.network import OneStageConfig
from motes.models.registry import Family
from motes.nn.conv import SPPF, ConvNorm, Residual, linear_as
from motes.nn.epilogue import with_skip

# A score of 0.25% at the start, so that the background does not swamp the first steps.
PRIOR_LOGIT = -6.0


class MoteBody(nn.Module):
    """Four stages down to stride 32, then a top-down path that ends in maps at strides 4, 8 and 16."""

    strides = (4, 8, 16)
    backbone_layers = ("stem", "stages", "context")

    def __init__(self, bands: int, stem: int, widths: Sequence[int], depths: Sequence[int]) -> None:
        super().__init__()
        self.widths = tuple(widths[:-1])
        self.stem = ConvNorm(bands, stem, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(ConvNorm(inputs, outputs, 3, 2), *(Residual(outputs) for _ in range(depth)))
            for (inputs, outputs), depth in zip(pairwise([stem, *widths]), depths, strict=True)
        )
        self.context = SPPF(widths[-1])
        self.merges = nn.ModuleList(TopDown(fine, coarse) for fine, coarse in pairwise(widths))

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = self.stem(images), []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        merged = [self.context(maps.pop())]
        for merge in reversed(self.merges):
            merged.insert(0, merge(maps.pop(), merged[0]))
        return merged[:-1]


class TopDown(nn.Module):
    """Adds the level above to a finer map. Narrowing comes before enlarging, where it costs a quarter."""

    def __init__(self, fine: int, coarse: int) -> None:
        super().__init__()
        self.lateral = ConvNorm(fine, fine)
        self.narrow = ConvNorm(coarse, fine)
        self.blend = ConvNorm(fine, fine, 3)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.blend(with_skip(self.lateral, fine, self.narrow(coarse), coarse=True))


class MoteHead(nn.Module):
    """On each level one 3x3 convolution, which a class layer and a box layer both read."""

    def __init__(self, widths: Sequence[int], hidden: int, classes: int, box_channels: int, box_bias: float) -> None:
        super().__init__()
        self.towers = nn.ModuleList(ConvNorm(width, hidden, 3) for width in widths)
        self.classifiers = nn.ModuleList(starting_at(PRIOR_LOGIT, nn.Conv2d(hidden, classes, 1)) for _ in widths)
        self.regressors = nn.ModuleList(starting_at(box_bias, nn.Linear(hidden, box_channels)) for _ in widths)

    def maps(self, features: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        codes = [tower(x) for tower, x in zip(self.towers, features, strict=True)]
        return [(self.classify(level, x), x) for level, x in enumerate(codes)]

    def classify(self, level: int, codes: Tensor) -> Tensor:
        return self.classifiers[level](codes)

    def regress(self, level: int, codes: Tensor) -> Tensor:
        return linear_as(self.regressors[level], codes)


def starting_at(value: float, layer: nn.Conv2d | nn.Linear) -> nn.Module:
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.02)
    nn.init.constant_(layer.bias, value)
    return layer


def check_sizes(widths: Sequence[int], depths: Sequence[int]) -> None:
    if not (2 <= min(widths) <= max(widths) <= 1024 and 0 <= min(depths) <= max(depths) <= 16):
        raise ValueError("stem, hidden and widths must be from 2 to 1,024, and depths from 0 to 16")


@dataclass(frozen=True)
class MoteConfig:
    """Channels of the stem, of the four stages and of the head, and the residual blocks in each stage."""

    stem: int = 16
    widths: tuple[int, ...] = (32, 64, 96, 128)
    depths: tuple[int, ...] = (1, 1, 2, 1)
    hidden: int = 48

    def __post_init__(self) -> None:
        if len(self.widths) != 4 or len(self.depths) != 4:
            raise ValueError("widths and depths take four numbers each")
        check_sizes((self.stem, self.hidden, *self.widths), self.depths)

    def body(self, bands: int) -> MoteBody:
        return MoteBody(bands, self.stem, self.widths, self.depths)

    def head(self, body: MoteBody, classes: int, box_channels: int, box_bias: float) -> MoteHead:
        return MoteHead(body.widths, self.hidden, classes, box_channels, box_bias)


SIZES = {
    "mote-n": MoteConfig(widths=(24, 48, 64, 96), depths=(0, 1, 1, 1), hidden=32),
    "mote-s": MoteConfig(),
    "mote-m": MoteConfig(widths=(32, 80, 128, 192), depths=(1, 2, 2, 1), hidden=64),
}
PRESETS = {name: OneStageConfig(layers, bins=10, spacing="growing") for name, layers in SIZES.items()}
FAMILY = Family("mote", MoteConfig, PRESETS)
