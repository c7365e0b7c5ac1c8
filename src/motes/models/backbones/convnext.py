"""ConvNeXt-atto (Liu et al. 2022), the backbone of `open-s`.

timm has this network too, and supplies its ImageNet weights. It is written out here because the default model must
load without the seconds that importing timm takes, and must keep its weights' keys whichever timm is installed.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.backbones.timm_backbone import TimmBackbone

TIMM_NAME = "convnext_atto.d2_in1k"
_DEPTHS = (2, 2, 6, 2)
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class ConvNeXtAtto(nn.Module):
    """Maps images to feature maps at `strides`, finest first, with `widths` channels."""

    strides = (4, 8, 16, 32)
    widths = (40, 80, 160, 320)

    def __init__(self, bands: int) -> None:
        super().__init__()
        self._bands = bands
        entries: list[tuple[nn.Module, ...]] = [(nn.Conv2d(bands, self.widths[0], 4, 4), ChannelNorm(self.widths[0]))]
        entries += [(ChannelNorm(fine), nn.Conv2d(fine, coarse, 2, 2)) for fine, coarse in pairwise(self.widths)]
        self.stages = nn.ModuleList(
            nn.Sequential(*entry, *(ConvNeXtBlock(width) for _ in range(depth)))
            for entry, width, depth in zip(entries, self.widths, _DEPTHS, strict=True)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps = images, []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return maps

    def load_pretrained(self) -> None:
        """Download the ImageNet weights. timm's network has the same parameters in the same order."""
        published = TimmBackbone(TIMM_NAME, self._bands)
        published.load_pretrained()
        self.load_state_dict(dict(zip(self.state_dict(), published.state_dict().values(), strict=True)))


class ChannelNorm(nn.LayerNorm):
    """LayerNorm over the channels of a (B, C, H, W) map."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Pointwise(nn.Conv2d):
    """A 1x1 convolution that predicts with oneDNN on one thread too.

    There torch would use MKL, which makes this whole network twice as slow on an AMD processor.
    """

    def forward(self, x: Tensor) -> Tensor:
        plain = not (torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling())
        if plain and _HAS_ONEDNN and x.is_cpu and x.dtype == torch.float32 and torch.get_num_threads() == 1:
            return torch.mkldnn_convolution(x, self.weight, self.bias, (0, 0), (1, 1), (1, 1), 1)
        return super().forward(x)


class ConvNeXtBlock(nn.Module):
    """A 7x7 depthwise convolution, then an MLP on each pixel, scaled by channel and added to the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.full((channels,), 0.1))
        self.depthwise = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)
        self.norm = ChannelNorm(channels)
        self.expand = Pointwise(channels, 4 * channels, 1)
        self.project = Pointwise(4 * channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(F.gelu(self.expand(self.norm(self.depthwise(x)))))
        return x + y * self.gain.to(y.dtype)[:, None, None]
