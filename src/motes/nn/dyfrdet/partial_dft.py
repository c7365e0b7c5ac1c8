"""The discrete Fourier transform at a few of its frequencies, as real matrix products.

Unlike an FFT, these run in half precision at any size, read channels-last maps as they lie, and export to ONNX.
Sides are symbols during an export, so whatever depends on one is integer arithmetic, without a branch.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

# A fraction of the spectrum is rounded up to this many parts.
_PARTS = 1000


class FrequencyAxis(NamedTuple):
    """The K frequencies that are kept along a side of N cells.

    Attributes:
        side: N.
        bins: (K,) their places in an unshifted spectrum, in rising order.
        opposite: (K,) where in `bins` the negative of each is.
        waves: (K, N) the cosine plus the sine of each: Hartley's real basis, which is half the work of a complex one.
    """

    side: int
    bins: Tensor
    opposite: Tensor
    waves: Tensor


def remembered[T](build: Callable[..., T]) -> Callable[..., T]:
    """Keep the results of `build(side, device, ...)`, since making small tensors costs more than using them.

    Whatever records operations gets them afresh: a trace must hold at any side, and a graph must own what it reads.
    """
    cached = lru_cache(maxsize=64)(torch.inference_mode(False)(build))

    def lookup(side: int, device: torch.device, *rest: object) -> T:
        recording = torch.compiler.is_compiling() or not isinstance(side, int)
        recording = recording or (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
        return (build if recording else cached)(side, device, *rest)

    return lookup


@remembered
def whole_axis(side: int, device: torch.device) -> FrequencyAxis:
    return _axis(side, torch.arange(side, device=device))


@remembered
def axis_ends(side: int, device: torch.device, share: float, highest: bool) -> FrequencyAxis:
    """Frequencies below `share` cycles per cell and, with `highest`, above (1 - share) / 2. `share` is under 1/3."""
    parts = max(1, math.ceil(share * _PARTS - 1e-6))
    low = (side * parts + _PARTS - 1) // _PARTS
    first_high = side * (_PARTS - parts) // (2 * _PARTS) + 1
    high = side + 1 - 2 * first_high if highest else 0
    count = 2 * low - 1 + high
    steps = torch.arange(count, device=device)
    later = torch.where(steps < low + high, steps + (first_high - low), steps + (side - count))
    return _axis(side, torch.where(steps < low, steps, later))


def _axis(side: int, bins: Tensor) -> FrequencyAxis:
    count = bins.shape[0]
    # Whole turns are dropped among integers, so the angles are as exact on a long side as on a short one.
    turns = (bins[:, None] * torch.arange(side, device=bins.device) % side).float() / side
    waves = math.sqrt(2) * torch.sin(2 * math.pi * turns + math.pi / 4)
    return FrequencyAxis(side, bins, (count - torch.arange(count, device=bins.device)) % count, waves)


class PartialDFT(NamedTuple):
    """Between maps (B, H, W, C) and the real and imaginary parts (B, K, L, C) of their spectra, in float32.

    The forward transform divides by H W, so that no sum overflows in half precision. The transform T by both axes'
    `waves` is Re P(u, -v) - Im P(u, v), from which the spectrum P follows by its symmetry, and the other way round.
    """

    rows: FrequencyAxis
    columns: FrequencyAxis

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        rows, columns = ((axis.waves / axis.side).to(maps.dtype) for axis in self)
        halved = (columns @ _down_the_rows(rows, maps)).float() / 2
        mirrored = self._mirror_columns(halved)
        return mirrored + self._mirror_rows(halved), self._mirror_rows(mirrored) - halved

    def inverse(self, real: Tensor, imaginary: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        """The real part of the inverse transform, the frequencies that were not kept being zero."""
        doubled = self._mirror_columns(real) - imaginary + self._mirror_rows(real + self._mirror_columns(imaginary))
        rows, columns = self.rows.waves.T.to(dtype), (self.columns.waves.T / 2).to(dtype)
        return _down_the_rows(rows, columns @ doubled.to(dtype))

    def _mirror_rows(self, spectrum: Tensor) -> Tensor:
        return spectrum.index_select(1, self.rows.opposite)

    def _mirror_columns(self, spectrum: Tensor) -> Tensor:
        return spectrum.index_select(2, self.columns.opposite)


def _down_the_rows(matrix: Tensor, maps: Tensor) -> Tensor:
    """(M, H) times (B, H, W, C), as one large product for each image."""
    batch, _, width, channels = maps.shape
    return (matrix @ maps.flatten(2)).reshape(batch, matrix.shape[0], width, channels)
