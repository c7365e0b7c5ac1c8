"""Reading maps between their pixels, with zeros beyond the edges.

Places are given by their columns and their rows, both (B, h, W, taps) and counted from the centre of the first pixel.
Each kind of places says by `table` how it wants a (B, C, H, W) map laid out, and reads (B, h, W, taps, C) from that.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional as F

# Two rings of zeros, so that a place far outside can be moved to where both its value and its slope are zero.
_MARGIN = 2


class GridPlaces:
    """Read by `grid_sample`, which exporters know."""

    def __init__(self, across: Tensor, down: Tensor, like: Tensor) -> None:
        height, width = like.shape[2:]
        self._shape = across.shape
        self._grid = torch.stack([(2 * across + 1) / width - 1, (2 * down + 1) / height - 1], 4).flatten(1, 2)

    @staticmethod
    def table(x: Tensor) -> Tensor:
        return x

    def read(self, table: Tensor) -> Tensor:
        # The map must have the precision of the grid, and a grid in 16 bits would miss by whole pixels.
        taps = F.grid_sample(table.to(self._grid.dtype), self._grid, align_corners=False).to(table.dtype)
        return taps.permute(0, 2, 3, 1).reshape(*self._shape, table.shape[1])


class BagPlaces:
    """Read as weighted sums of four rows of a table of pixels, which is several times as fast on a CPU.

    The gradients are made of more such bags, since that of `embedding_bag` goes through its rows one by one.
    """

    def __init__(self, across: Tensor, down: Tensor, like: Tensor) -> None:
        batch, height, width, _ = like.shape
        self._shape, self._steps = across.shape, (0, 1, width, width + 1)
        x, y = (
            (places.flatten(1) + _MARGIN).nan_to_num_().clamp_(0, side - _MARGIN)
            for places, side in ((across, width), (down, height))
        )
        images = torch.arange(batch, dtype=torch.int32, device=x.device)[:, None] * (height * width)
        self._first = torch.add(x.int(), y.int(), alpha=width).add_(images).flatten()
        self._rows = _columns(*(self._first + step for step in self._steps))
        self._right, self._lower = x.frac_().flatten(), y.frac_().flatten()
        self._weights = _columns(*_corner_weights(self._right, self._lower))

    @staticmethod
    def table(x: Tensor) -> Tensor:
        """(B, H + 4, W + 4, C), in at least float32."""
        precise = torch.promote_types(x.dtype, torch.float32)
        return F.pad(x.permute(0, 2, 3, 1).to(precise), (0, 0, *[_MARGIN] * 4)).contiguous()

    def read(self, table: Tensor) -> Tensor:
        return _bags(self._rows, table, self._weights).view(*self._shape, -1)

    def gradient_of_places(self, table: Tensor, gradient: Tensor) -> Tensor:
        """(B, h, W, taps, 2), from the gradient of `read(table)`."""
        products = [_bags(self._rows, table, slope).mul_(gradient.flatten(0, 3)).sum(1) for slope in self._slopes]
        return _columns(*products).view(*self._shape, 2)

    def gradient_of_map(self, table: Tensor, gradient: Tensor) -> Tensor:
        """(B, C, H, W), from the gradient of `read(table)`."""
        first, order, weights = self._sorted
        total, count = torch.zeros_like(table), table.shape[:3].numel()
        starts = torch.searchsorted(first, torch.arange(count, dtype=first.dtype, device=first.device))
        for step, weight in zip(self._steps, weights, strict=True):
            total.view(count, -1)[step:] += _bags(order, gradient, weight, starts)[: count - step]
        return total[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN].permute(0, 3, 1, 2)

    @functools.cached_property
    def _slopes(self) -> tuple[Tensor, Tensor]:
        left, right, upper, lower = 1 - self._right, self._right, 1 - self._lower, self._lower
        return _columns(-upper, upper, -lower, lower), _columns(-left, -right, left, right)

    @functools.cached_property
    def _sorted(self) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Sorted by their first corner, the places that touch a pixel with a given corner lie together: one bag."""
        first, order = self._first.sort(stable=True)
        return first, order, _corner_weights(self._right.index_select(0, order), self._lower.index_select(0, order))


def _corner_weights(right: Tensor, lower: Tensor) -> list[Tensor]:
    both = right * lower
    only_right = right - both
    return [1 - lower - only_right, only_right, lower - both, both]


def _columns(*columns: Tensor) -> Tensor:
    """`torch.stack(columns, 1)`, in under half its time."""
    table = columns[0].new_empty(len(columns[0]), len(columns))
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def _bags(rows: Tensor, table: Tensor, weights: Tensor, starts: Tensor | None = None) -> Tensor:
    return F.embedding_bag(rows, table.flatten(0, -2), starts, mode="sum", per_sample_weights=weights)
