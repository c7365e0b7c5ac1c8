"""Dynamic frequency suppression on the maps of a feature pyramid (DyFrDet, section 3.1)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from motes.nn.dyfrdet.band_predictor import BandPredictor, Inputs
from motes.nn.dyfrdet.partial_dft import FrequencyAxis, PartialDFT, axis_ends
from motes.nn.layout import is_channels_last

# Up to here the two suppressed regions cannot meet, under either mask.
WIDEST = 0.33
# A bin that lies on an edge, as the eighth of 160 does on 0.05, is kept however the product was rounded.
_TIE = 1e-3


@dataclass(frozen=True)
class DyFrFPNConfig:
    """Which frequencies are suppressed, how strongly and from when.

    Attributes:
        band: Whether the edges of the band that is kept are fixed or predicted. "none" suppresses nothing.
        band_inputs: What the predictor reads.
        band_low, band_high: The edges, alpha_l and alpha_h, from which predicted ones start.
        band_limit: A predicted lower edge stays below this, and an upper one above 1 minus this. Time grows with it.
        beta: The fraction of a suppressed frequency that is taken away.
        suppress_from: The fraction of the training after which suppression starts.
        mask: "literal" is Eq. 7 on an unshifted spectrum, where both its corners are low frequencies. "physical"
            suppresses frequencies below the lower edge, in cycles per cell, and above the upper edge times Nyquist's.
    """

    band: Literal["none", "static", "dynamic"] = "none"
    band_inputs: Inputs = "both"
    band_low: float = 0.05
    band_high: float = 0.95
    band_limit: float = 0.1
    beta: float = 0.5
    suppress_from: float = 2 / 3
    mask: Literal["literal", "physical"] = "literal"

    def __post_init__(self) -> None:
        if self.band not in ("none", "static", "dynamic") or self.mask not in ("literal", "physical"):
            raise ValueError("band must be none, static or dynamic, and mask literal or physical")
        if self.band_inputs not in ("both", "frequency", "spatial"):
            raise ValueError("band_inputs must be both, frequency or spatial")
        if not (0 <= self.beta <= 1 and 0 <= self.suppress_from <= 1):
            raise ValueError("beta and suppress_from must be from 0 to 1")
        if not all(0 <= share <= WIDEST for share in (self.band_low, 1 - self.band_high, self.band_limit)):
            raise ValueError(f"band_low and band_limit must be from 0 to {WIDEST}, and band_high from 0.67 to 1")
        if self.band == "dynamic" and not (self.band_low > 0 and self._margin <= self.band_limit + 1e-9):
            raise ValueError("a dynamic band needs band_low above 0, and band_low and 1 - band_high within band_limit")

    @property
    def reach(self) -> float:
        """How far an edge can be from its end of the spectrum."""
        return self.band_limit if self.band == "dynamic" else self._margin

    @property
    def _margin(self) -> float:
        return max(self.band_low, 1 - self.band_high)


_DYNAMIC = DyFrFPNConfig(band="dynamic")


class DyFrFPN(nn.Module):
    """Suppresses low and high frequencies in each channel of a pyramid's maps, (B, widths[i], H, W) of any size.

    Levels of one width share a predictor. Its inputs are detached, so the pyramid learns through the filter alone.

    Attributes:
        active: 1 while suppression is on, as it is at first, and 0 while it is off. It is a float that scales beta, so
            in the EMA of the weights it is the fraction of them that were trained with suppression.
    """

    active: Tensor

    def __init__(self, widths: Sequence[int], options: DyFrFPNConfig = _DYNAMIC) -> None:
        super().__init__()
        self.options = options
        self.widths = tuple(widths)
        predicted = sorted(set(widths)) if options.band == "dynamic" else []
        self.predictors = nn.ModuleDict({str(width): BandPredictor(width, options.band_inputs) for width in predicted})
        self.register_buffer("active", torch.ones(()))

    def forward(self, maps: Sequence[Tensor], progress: Tensor | None = None) -> list[Tensor]:
        """In training, `progress`, from 0 to 1, sets `active` by whether it has reached `suppress_from`."""
        if self.training and progress is not None:
            self.active.copy_(progress >= self.options.suppress_from)
        # Only a CPU can look at the switch without waiting. Elsewhere the work is done, and multiplied by zero.
        if self.options.band == "none" or (self.active.is_cpu and not self.active):
            return list(maps)
        with _own_precision(maps[0]):
            return [self._suppressed(x, width) for x, width in zip(maps, self.widths, strict=True)]

    def edges(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """For each level, (B, 2, channels): alpha_1 and alpha_2."""
        edges = []
        with _own_precision(maps[0]):
            for x, width in zip(maps, self.widths, strict=True):
                cells = x.permute(0, 2, 3, 1)
                both = self._edges(width, cells, *self._transform(cells).forward(cells))
                edges.append(torch.stack(both, 1).expand(len(x), 2, width))
        return edges

    def _suppressed(self, x: Tensor, width: int) -> Tensor:
        """Eq. 7 and 8. The transform is linear, so only what is taken away has to go through it."""
        cells = x.permute(0, 2, 3, 1)
        transform = self._transform(cells)
        real, imaginary = transform.forward(cells)
        edges = self._edges(width, cells, real, imaginary)
        (top, bottom), (left, right) = (self._excess(axis, *edges) for axis in transform)
        gain = -self.options.beta * self.active.float() * (_corner(top, left) + _corner(bottom, right))
        change = transform.inverse(real * gain, imaginary * gain, x.dtype)
        # Adding in place saves a pass over fresh memory, but gives the sum the layout of the change.
        in_place = is_channels_last(x) and not change.requires_grad
        return (change.add_(cells) if in_place else cells + change).permute(0, 3, 1, 2)

    def _transform(self, cells: Tensor) -> PartialDFT:
        reach, highest = self.options.reach, self.options.mask == "physical"
        return PartialDFT(*(axis_ends(side, cells.device, reach, highest) for side in cells.shape[1:3]))

    def _edges(self, width: int, cells: Tensor, real: Tensor, imaginary: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 6: both (B, channels), or (1, 1) for a static band."""
        low, high, limit = self.options.band_low, self.options.band_high, self.options.band_limit
        if not self.predictors:
            return real.new_full((1, 1), low), real.new_full((1, 1), high)
        moves = self.predictors[str(width)](cells.detach(), real.detach(), imaginary.detach())
        # Each exponent is bounded smoothly, as a clamped edge would never get a gradient again.
        spans = math.log(limit / low), min(-math.log(high), math.log(high / (1 - limit)))
        return low * (spans[0] * moves[:, 0]).exp(), high * (spans[1] * moves[:, 1]).exp()

    def _excess(self, axis: FrequencyAxis, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Both (B, K, channels), in bins: how far an axis's bins lie below the lower edge, and above the upper."""
        bins, top = axis.bins.float()[:, None], 1.0
        if self.options.mask == "physical":
            bins, top = torch.minimum(bins, axis.side - bins), 0.5
        below = low[:, None] * axis.side - bins
        # DC lies below any edge. It is by far the strongest bin, so its sigmoid would decide where the edge goes.
        return torch.where(bins > 0, below, below.detach()), bins - top * high[:, None] * axis.side


def _corner(rows: Tensor, columns: Tensor) -> Tensor:
    """(B, K, L, channels): 1 where both excesses are above zero, and 0 elsewhere.

    A step has no gradient, so it takes that of a product of sigmoids. Giving each axis's step a sigmoid's gradient
    would not do: in an empty corner each is multiplied by the other's zero, and the edge could never move.
    """
    hard = (rows > _TIE).float()[:, :, None] * (columns > _TIE).float()[:, None]
    if not rows.requires_grad:
        return hard
    soft = rows.sigmoid()[:, :, None] * columns.sigmoid()[:, None]
    return hard + (soft - soft.detach())


def _own_precision(like: Tensor) -> torch.autocast:
    """Products over whole maps run in the maps' precision, and all else in float32, whatever autocast would choose."""
    return torch.autocast(like.device.type if like.device.type in ("cuda", "mps") else "cpu", enabled=False)
