"""The Decompose-Enhance-Reconstruct operator (DERNet, Eq. 1)."""

from collections.abc import Callable

from torch import Tensor, nn

from motes.nn.dernet.haar import haar_dwt, haar_idwt
from motes.nn.layout import crop_like


class DER(nn.Module):
    """`reconstruct(enhance_low(low), enhance_high(high))`, where `low, high = decompose(x)`.

    Each part is a module or a function, and a missing enhancer changes nothing. The default pair is the Haar
    transform, so for a (B, C, H, W) input `enhance_low` sees C channels and `enhance_high` 3C, at half the size.
    The reconstruction is cropped to H x W.
    """

    def __init__(
        self,
        enhance_low: Callable[[Tensor], Tensor] | None = None,
        enhance_high: Callable[[Tensor], Tensor] | None = None,
        decompose: Callable[[Tensor], tuple[Tensor, Tensor]] = haar_dwt,
        reconstruct: Callable[[Tensor, Tensor], Tensor] = haar_idwt,
    ) -> None:
        super().__init__()
        self.decompose = decompose
        self.enhance_low = nn.Identity() if enhance_low is None else enhance_low
        self.enhance_high = nn.Identity() if enhance_high is None else enhance_high
        self.reconstruct = reconstruct

    def forward(self, x: Tensor) -> Tensor:
        low, high = self.decompose(x)
        return crop_like(self.reconstruct(self.enhance_low(low), self.enhance_high(high)), x)
