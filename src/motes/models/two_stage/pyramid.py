"""The feature pyramid, and DetectoRS's way of passing it through a backbone again."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from motes.models.backbones.switchable import DetectoRSBackbone, silent
from motes.nn.conv import ConvNorm
from motes.nn.layout import upsample


class Pyramid(nn.Module):
    """FPN (Lin et al. 2017): maps of `widths`, finest first, to maps of `width`. `normalised` adds BatchNorm."""

    def __init__(self, widths: Sequence[int], width: int, normalised: bool) -> None:
        super().__init__()

        def conv(inputs: int, kernel: int) -> nn.Module:
            if normalised:
                return ConvNorm(inputs, width, kernel, activate=False)
            plain = nn.Conv2d(inputs, width, kernel, padding=kernel // 2)
            nn.init.xavier_uniform_(plain.weight)
            return plain

        self.laterals = nn.ModuleList(conv(inputs, 1) for inputs in widths)
        self.outputs = nn.ModuleList(conv(width, 3) for _ in widths)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = [lateral(x) for lateral, x in zip(self.laterals, maps, strict=True)]
        for level in reversed(range(len(merged) - 1)):
            merged[level] = merged[level] + upsample(merged[level + 1])
        return [output(x) for output, x in zip(self.outputs, merged, strict=True)]


class ASPP(nn.Module):
    """Four branches of a quarter of the width, side by side: a 1x1, dilations 3 and 6, and the whole map's mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        dilated = (nn.Conv2d(width, width // 4, 3, padding=rate, dilation=rate) for rate in (3, 6))
        self.branches = nn.ModuleList([nn.Conv2d(width, width // 4, 1), *dilated])
        self.whole = nn.Conv2d(width, width // 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts = [branch(x) for branch in self.branches]
        return torch.cat([*parts, self.whole(x.mean((2, 3), keepdim=True)).expand_as(parts[0])], 1).relu_()


class Recursion(nn.Module):
    """The recursive pyramid (Qiao et al. 2021): a second backbone sees the image and the first pyramid's maps."""

    def __init__(self, backbone: DetectoRSBackbone, width: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.aspp = ASPP(width)
        self.feedback = nn.ModuleList(silent(width, outputs) for outputs in backbone.widths[1:])
        self.gate = silent(width, 1)

    def forward(self, images: Tensor, first: Sequence[Tensor], pyramid: nn.Module) -> list[Tensor]:
        """The blend of both passes through `pyramid`."""
        fed = [conv(self.aspp(x)) for conv, x in zip(self.feedback, first[1:], strict=True)]
        second = pyramid(self.backbone(images, fed))
        return [old + self.gate(new).sigmoid() * (new - old) for old, new in zip(first, second, strict=True)]
