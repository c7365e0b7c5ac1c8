"""D2FM's Eq. 4 to 8 in plain torch, and their gradients, on pieces small enough to stay in a cache.

The five inputs are those of `taps.fuse_taps`, except that the first is scaled for the attention and that the kernel is
a (C, 9 C) matrix. The output is (B, H, W, C).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from motes.nn.d2fm.bilinear import BagPlaces, GridPlaces

# Pixels times channels in a piece: what stays in the cache of one core, and what keeps a GPU busy.
_CPU_PIECE, _GPU_PIECE = 2**17, 2**21


def traceable(inputs: Sequence[Tensor], attend: bool) -> Tensor:
    """In one piece and in standard operators, for any size."""
    taps = _Taps(GridPlaces, inputs[:3], inputs[3], 0, attend)
    return F.linear(taps.fused.flatten(3), inputs[4])


def forward(inputs: Sequence[Tensor], attend: bool) -> Tensor:
    x, dilation, matrix = inputs[0], inputs[3], inputs[4].to(inputs[3].dtype)
    images, rows = _piece(x)
    result = x.new_empty(x.permute(0, 2, 3, 1).shape)
    for first in range(0, len(x), images):
        some = slice(first, first + images)
        tables = [BagPlaces.table(maps[some]) for maps in inputs[:3]]
        for top in range(0, x.shape[2], rows):
            taps = _Taps(BagPlaces, tables, dilation[some, :, top : top + rows], top, attend)
            result[some, top : top + rows] = F.linear(taps.fused.flatten(3), matrix)
    return result


def backward(gradient: Tensor, inputs: Sequence[Tensor], attend: bool) -> list[Tensor]:
    """The gradients of the five inputs. A piece is whole images, since a tap can reach any pixel of its own."""
    images, precise = _piece(inputs[0])[0], inputs[3].dtype
    pieces = zip(*(x.split(images) for x in (gradient.to(precise), *inputs[:4])), strict=True)
    found = [_backward(part, maps, dilation, inputs[4].to(precise), attend) for part, *maps, dilation in pieces]
    *of_maps, of_matrix = zip(*found, strict=True)
    return [*map(torch.cat, of_maps), torch.stack(of_matrix).sum(0)]


class _Taps:
    """Eq. 4 to 7 for the h rows from `top` on, whose `dilation` is (B, 1, h, W). Taps are (B, h, W, 9, C)."""

    def __init__(self, places: Any, tables: Sequence[Tensor], dilation: Tensor, top: int, attend: bool) -> None:
        x, refined, shifts = tables
        dilation, dtype = dilation.permute(0, 2, 3, 1), dilation.dtype
        rows, columns, tap = (torch.arange(count, device=x.device) for count in (*dilation.shape[1:3], 9))
        self.right, self.lower = (tap % 3 - 1).to(dtype), (tap // 3 - 1).to(dtype)
        across = columns.to(dtype)[:, None] + self.right * dilation
        down = (top + rows).to(dtype)[:, None, None] + self.lower * dilation
        self.dilated = places(across, down, x)
        self.values, shift = self.dilated.read(refined), self.dilated.read(shifts)
        self.shifted = places(across + shift[..., 0], down + shift[..., 1], x)
        self.queries = self.shifted.read(x)
        if attend:
            # These are transposed, because a softmax along a last axis this short is slow.
            self.shares = (self.values @ self.queries.transpose(3, 4)).softmax(3)
        self.fused = self.shares.transpose(3, 4) @ self.values if attend else self.queries + self.values


def _backward(gradient: Tensor, maps: list[Tensor], dilation: Tensor, matrix: Tensor, attend: bool) -> list[Tensor]:
    x, refined, shifts = tables = [BagPlaces.table(each) for each in maps]
    taps = _Taps(BagPlaces, tables, dilation, 0, attend)
    of_matrix = gradient.flatten(0, 2).T @ taps.fused.flatten(3).flatten(0, 2)
    of_queries = of_values = of_fused = (gradient @ matrix).view(taps.fused.shape)
    if attend:
        weighted = (taps.values @ of_fused.mT).mul_(taps.shares)
        of_scores = weighted.addcmul_(taps.shares, weighted.sum(3, keepdim=True), value=-1)
        of_queries = of_scores.mT @ taps.values
        of_values = (taps.shares @ of_fused).add_(of_scores @ taps.queries)
    # The places of the dilated taps count three times: for the shifted taps, for their shifts and for themselves.
    of_shift = taps.shifted.gradient_of_places(x, of_queries)
    of_places = of_shift + taps.dilated.gradient_of_places(shifts, of_shift)
    of_places += taps.dilated.gradient_of_places(refined, of_values)
    of_dilation = of_places.flatten(3) @ torch.stack([taps.right, taps.lower], 1).flatten()
    return [
        taps.shifted.gradient_of_map(x, of_queries),
        taps.dilated.gradient_of_map(refined, of_values),
        taps.dilated.gradient_of_map(shifts, of_shift),
        of_dilation[:, None],
        of_matrix,
    ]


def _piece(x: Tensor) -> tuple[int, int]:
    """The images, and the rows of each."""
    size = _CPU_PIECE * torch.get_num_threads() if x.is_cpu else _GPU_PIECE
    rows = max(1, size // (x.shape[1] * x.shape[3]))
    return max(1, rows // x.shape[2]), rows
