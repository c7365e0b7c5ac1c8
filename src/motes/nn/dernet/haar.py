"""The orthonormal Haar wavelet transform (DERNet, Eq. 14 and 15)."""

import torch
from torch import Tensor

from motes.nn.layout import from_phases, pad_to_even


def haar_butterfly(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A 2x2 block's pixels, row by row, to its LL, LH, HL and HH coefficients. It is its own inverse."""
    left, right, left_step, right_step = a + c, b + d, a - c, b - d
    return (left + right) / 2, (left - right) / 2, (left_step + right_step) / 2, (left_step - right_step) / 2


def haar_dwt(x: Tensor) -> tuple[Tensor, Tensor]:
    """Split (B, C, H, W) into LL, (B, C, H/2, W/2), and [LH; HL; HH], (B, 3C, H/2, W/2).

    LH is the difference between columns and HL that between rows. An odd side is first padded with zeros.
    """
    top, bottom = pad_to_even(x).unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).unbind(3)
    low, *high = haar_butterfly(*top.unbind(4), *bottom.unbind(4))
    return low, torch.cat(high, 1)


def haar_idwt(low: Tensor, high: Tensor) -> Tensor:
    """Invert `haar_dwt`, giving (B, C, H, W) with even sides: padding is left for the caller to crop."""
    return from_phases(torch.stack(haar_butterfly(low, *high.chunk(3, 1)), 2).flatten(1, 2))
