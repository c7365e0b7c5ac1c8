"""The Log-Gabor Enhancer and its wavelet variant (DERNet, section 3.3)."""

import math

import torch
from torch import Tensor, nn

from motes.nn.conv import ConvNorm
from motes.nn.derived import DerivedConv
from motes.nn.dernet.wtconv import WTConv


def log_gabor_filters(orientations: int, scales: int) -> Tensor:
    """The 3x3 filters of Eq. 18, (scales, orientations, 3, 3). The first one differentiates down the rows."""
    u, v = torch.meshgrid(torch.arange(-1.0, 2.0), torch.arange(-1.0, 2.0), indexing="ij")
    angle = torch.arange(orientations).view(-1, 1, 1) * math.pi / orientations
    wavelength = 0.5 + 0.3 * torch.arange(scales).view(-1, 1, 1, 1)
    # At the centre the logarithm is minus infinity and the envelope exactly zero, so the equation's epsilon can go.
    envelope = torch.exp(-torch.log2(torch.hypot(u, v) / wavelength).square() / 2)
    return envelope * torch.cos(torch.atan2(v, u) - angle)


class LGE(nn.Module):
    """Adds a map's oriented edges back to it (Eq. 7 to 9). It keeps the shape, (B, channels, H, W).

    The filter bank has `orientations` x `scales` filters, the paper's K and S. With `learnable_filters` each channel
    trains its own copy. `mixer` replaces the depthwise 3x3 convolution that follows the bank.
    Without one, the block starts as the identity.
    """

    def __init__(
        self,
        channels: int,
        orientations: int = 1,
        scales: int = 1,
        *,
        learnable_filters: bool = False,
        mixer: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.bank = _FilterBank(channels, orientations, scales, learnable_filters)
        if mixer is None:
            depthwise = mixer = ConvNorm(channels, channels, 3, groups=channels)
            # The norm undoes the gate of Eq. 9, and would start by adding random edges as strong as the map itself.
            nn.init.zeros_(depthwise.norm.weight)
        self.mixer = mixer

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mixer(self.bank(x))


class LGEW(LGE):
    """LGE-W: an `LGE` whose mixer is a `WTConv` of the given `kernel` and `levels`. It starts as the identity."""

    def __init__(
        self,
        channels: int,
        orientations: int = 1,
        scales: int = 1,
        *,
        learnable_filters: bool = False,
        kernel: int = 3,
        levels: int = 1,
    ) -> None:
        mixer = WTConv(channels, kernel, levels)
        # The scales keep their starting values of Table 18.
        for name, parameter in mixer.named_parameters():
            if not name.endswith("_scale"):
                nn.init.zeros_(parameter)
        super().__init__(channels, orientations, scales, learnable_filters=learnable_filters, mixer=mixer)


class _FilterBank(DerivedConv):
    """The filters, both softmaxes and the global gate, as one depthwise 3x3 convolution."""

    def __init__(self, channels: int, orientations: int, scales: int, learnable: bool) -> None:
        super().__init__(groups=channels)
        if min(orientations, scales) < 1:
            raise ValueError(f"LGE needs at least one orientation and one scale, not {orientations} and {scales}")
        filters = log_gabor_filters(orientations, scales).flatten(0, 1)[None]
        if learnable:
            self.filters = nn.Parameter(filters.repeat(channels, 1, 1, 1))
        else:
            self.register_buffer("filters", filters, persistent=False)
        self.scale_logits = nn.Parameter(torch.zeros(scales))
        self.orientation_logits = nn.Parameter(torch.zeros(orientations))
        self.gate_logit = nn.Parameter(torch.full((1,), 0.5))

    def kernel(self) -> Tensor:
        shares = self.scale_logits.softmax(0)[:, None] * self.orientation_logits.softmax(0) * self.gate_logit.sigmoid()
        return (self.filters * shares.view(-1, 1, 1)).sum(1, keepdim=True).expand(self.groups, 1, 3, 3).contiguous()
