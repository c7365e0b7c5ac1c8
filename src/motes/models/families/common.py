"""What PicoDet, RTMDet-R2 and RT-DETR have in common."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from motes.models.backbones.timm_backbone import TimmBackbone
from motes.nn import WDG, fold
from motes.nn.conv import linear_as
from motes.nn.layout import upsample

STAGE_STRIDES = (4, 8, 16, 32)


def check_stages(wdg_strides: Sequence[int]) -> None:
    if not set(wdg_strides) <= set(STAGE_STRIDES):
        raise ValueError("wdg_strides must be among 4, 8, 16 and 32")


class ReplaceableBackbone(TimmBackbone):
    """A timm backbone whose blocks can be replaced by Wavelet-Difference Gates."""

    def replace_with_wdg(
        self, blocks: nn.Sequential | nn.ModuleList, first: int, width: int, expansion: float = 1.0
    ) -> None:
        """Replace `blocks`, from `first` on."""
        for index in range(first, len(blocks)):
            blocks[index] = WDG(width, expansion=expansion)

    def load_pretrained(self) -> None:
        """Load the pretrained weights of the blocks that were not replaced."""
        whole = TimmBackbone(self.name, self._options["in_chans"], self.strides)
        whole.load_pretrained()
        self.load_state_dict(whole.state_dict(), strict=False)

    def folded(self) -> nn.Module:
        # The gates fold themselves, before the search for timm's convolutions and norms can take them apart.
        for name, module in list(self.named_modules()):
            if isinstance(module, WDG):
                self.set_submodule(name, fold(module))
        return super().folded()


class PathAggregation(nn.Module):
    """A neck that passes maps down from the coarsest to the finest, and then up again (Liu et al. 2018).

    Each argument has one module for each two neighbouring levels, finest first.

    Args:
        lateral: Prepares the coarser map, for both paths.
        enhance: Filters it once it is enlarged.
        top_down: Reads that, joined with the finer map.
        shrink: Halves the finer result.
        bottom_up: Reads that, joined with the coarser map.
    """

    def __init__(
        self,
        lateral: Iterable[nn.Module],
        enhance: Iterable[nn.Module],
        top_down: Iterable[nn.Module],
        shrink: Iterable[nn.Module],
        bottom_up: Iterable[nn.Module],
    ) -> None:
        super().__init__()
        self.lateral, self.enhance, self.top_down = map(nn.ModuleList, (lateral, enhance, top_down))
        self.shrink, self.bottom_up = map(nn.ModuleList, (shrink, bottom_up))

    def forward(self, features: Sequence[Tensor]) -> list[Tensor]:
        maps = list(features)
        for fine in reversed(range(len(maps) - 1)):
            maps[fine + 1] = self.lateral[fine](maps[fine + 1])
            maps[fine] = self.top_down[fine](torch.cat([self.enhance[fine](upsample(maps[fine + 1])), maps[fine]], 1))
        for fine in range(len(maps) - 1):
            maps[fine + 1] = self.bottom_up[fine](torch.cat([self.shrink[fine](maps[fine]), maps[fine + 1]], 1))
        return maps


class Readout(nn.Module):
    """The last layers of a head: on each level a class layer, and a box layer that can read any chosen cells."""

    def __init__(self, levels: int, width: int, classes: int, prior: float, box_channels: int, box_bias: float) -> None:
        super().__init__()
        self.classifiers = nn.ModuleList(nn.Conv2d(width, classes, 1) for _ in range(levels))
        self.regressors = nn.ModuleList(nn.Linear(width, box_channels) for _ in range(levels))
        for layers, bias in ((self.classifiers, prior), (self.regressors, box_bias)):
            for layer in layers:
                nn.init.normal_(layer.get_parameter("weight"), std=0.01)
                nn.init.constant_(layer.get_parameter("bias"), bias)

    def regress(self, level: int, codes: Tensor) -> Tensor:
        return linear_as(self.regressors[level], codes)
