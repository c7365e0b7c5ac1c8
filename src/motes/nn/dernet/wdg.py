"""The Wavelet-Difference Gate (DERNet, section 3.2)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.conv import ConvNorm
from motes.nn.derived import DerivedConv, Normalised
from motes.nn.dernet.difference import RepCDC
from motes.nn.dernet.haar import haar_idwt
from motes.nn.layout import crop_like, pad_to_even, upsample


class WDG(nn.Module):
    """A bottleneck that refines the low Haar band and amplifies it where the high bands show edges (Eq. 2 to 6).

    (B, inputs, H, W) to (B, outputs, H, W), added to the input when the widths agree, as they do by default. It works
    on `expansion` x `inputs` channels. The gate has a value for each of them or, with `scalar_gate`, one for all.
    With equal widths it starts as the identity, so it can be put into a trained network.
    """

    def __init__(
        self, inputs: int, outputs: int | None = None, *, expansion: float = 1.0, scalar_gate: bool = False
    ) -> None:
        super().__init__()
        outputs = inputs if outputs is None else outputs
        hidden = int(expansion * inputs)
        gates = 1 if scalar_gate else hidden
        self.project = ConvNorm(inputs, hidden)
        self.refine = Normalised(RepCDC(hidden, hidden), hidden)
        self.gate = Normalised(_HighBandConv(hidden, gates), gates, activate=False)
        self.restore = ConvNorm(hidden, outputs)
        self.residual = inputs == outputs
        if self.residual:
            nn.init.zeros_(self.restore.norm.weight)

    def forward(self, x: Tensor) -> Tensor:
        # The high bands come back unchanged, so they are never computed: the inverse transform only has to spread
        # half of the change in LL over each 2x2 block.
        z = pad_to_even(self.project(x))
        low = 2 * F.avg_pool2d(z, 2)
        refined = self.refine(low)
        change = torch.addcmul(refined - low, refined, self.gate(z).sigmoid())
        y = self.restore(crop_like(z + upsample(change / 2), x))
        return x + y if self.residual else y


class _HighBandConv(DerivedConv):
    """A 1x1 convolution of [LH; HL; HH], as one 2x2 convolution of the untransformed map."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(stride=2, padding=0)
        self.weight = nn.Conv2d(3 * inputs, outputs, 1, bias=False).weight

    def kernel(self) -> Tensor:
        # The transform is orthonormal, so transforming the weights back equals transforming the map forward.
        return haar_idwt(torch.zeros_like(self.weight.chunk(3, 1)[0]), self.weight)
