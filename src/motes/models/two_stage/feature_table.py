"""A feature pyramid as one table of cells, with bilinear sampling and RoIAlign.

Cells are numbered by level, row and column. With all levels in one table, boxes of any level and angle are read in one
operation. torchvision's RoIAlign needs them sorted by level, which waits for the device, and cannot rotate them.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

FINEST_STRIDE = 4
BINS = 7
# A box is read from the next coarser level when the root of its area reaches each of these (Lin et al. 2017).
_LEVEL_SIDES = (112, 224, 448)


def table_of(maps: Iterable[Tensor]) -> Tensor:
    """(B, C, H, W) maps as (B, cells, C)."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], 1)


def take(values: Tensor, numbers: Tensor) -> Tensor:
    """The rows `numbers` (B, K) of each image's `values` (B, N, D), as (B, K, D)."""
    return values.gather(1, numbers[..., None].expand(-1, -1, values.shape[2]))


def vector(values: Iterable[float], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """`torch.tensor`, but without a copy from the CPU, which a CUDA graph forbids, and for traced sizes too."""
    zero = torch.zeros(1, dtype=dtype, device=device)
    return torch.cat([zero + value for value in values])


class FeatureTable:
    """Where the cells of (B, C, H, W) maps lie, the maps being at strides 4, 8 and so on."""

    def __init__(self, maps: Sequence[Tensor]) -> None:
        self.device, self.levels = maps[0].device, len(maps)
        self._counts = [x.shape[2] * x.shape[3] for x in maps]
        self.cells = sum(self._counts)
        self.strides = vector([FINEST_STRIDE << level for level in range(self.levels)], self.device)
        self._heights, self._widths = (
            vector([x.shape[axis] for x in maps], self.device, torch.long) for axis in (2, 3)
        )
        self._starts = vector([sum(self._counts[:level]) for level in range(self.levels)], self.device, torch.long)

    def places(self) -> tuple[Tensor, Tensor]:
        """Each cell's centre (cells, 2) in pixels, and its level (cells,)."""
        parts = [torch.arange(count, device=self.device) for count in self._counts]
        levels = torch.cat([torch.zeros_like(part) + level for level, part in enumerate(parts)])
        within, widths = torch.cat(parts), self._widths[levels]
        rows = torch.div(within, widths, rounding_mode="floor")
        return (torch.stack([within - rows * widths, rows], 1).float() + 0.5) * self.strides[levels][:, None], levels

    def anchors(self, sides: Sequence[float], ratios: Sequence[float]) -> Tensor:
        """(cells * ratios, 4): at each cell, a box of each height-to-width ratio, as large as its level's square."""
        centres, levels = self.places()
        stretch = vector(ratios, self.device).sqrt()
        sizes = vector(sides, self.device)[levels][:, None, None] * torch.stack([1 / stretch, stretch], 1)
        return torch.cat([centres[:, None].expand_as(sizes), sizes], 2).flatten(0, 1)

    def around(self, points: Tensor, side: int, each: int) -> tuple[Tensor, Tensor]:
        """The anchors, `each` to a cell, of the `side` by `side` cells around (N, 2) points on every level.

        Returns:
            Their numbers (N, K), and (N, K) whether they exist. One beyond the edge has the number of the nearest.
        """
        steps = torch.arange(side, device=self.device) - side // 2

        def span(position: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            wanted = _within((position[:, None] / self.strides).floor().long(), lengths)[..., None] + steps
            nearest = _within(wanted, lengths[:, None])
            return nearest, nearest == wanted

        (x, x_exists), (y, y_exists) = span(points[:, 0], self._widths), span(points[:, 1], self._heights)
        cells = (self._starts[:, None] + y * self._widths[:, None])[..., None] + x[:, :, None]
        numbers = cells[..., None] * each + torch.arange(each, device=self.device)
        exists = (y_exists[..., None] & x_exists[:, :, None])[..., None].expand_as(numbers)
        return numbers.flatten(1), exists.flatten(1)

    def align(self, table: Tensor, images: Tensor, boxes: Tensor, samples: int) -> Tensor:
        """RoIAlign, plain or rotated: (N, 7, 7, C) for boxes (N, 4 or 5), from `samples` squared points a bin.

        The bins' columns run along a box's width.
        """
        area = boxes[:, 2] * boxes[:, 3]
        levels = torch.stack([area >= side**2 for side in _LEVEL_SIDES]).long().sum(0)
        shares = (torch.arange(BINS * samples, device=self.device).float() + 0.5) / (BINS * samples) - 0.5
        x, y, width, height, *angle = (boxes[:, column].reshape(-1, 1, 1, 1, 1) for column in range(boxes.shape[1]))
        along, across = width * shares.reshape(1, BINS, 1, samples), height * shares.reshape(BINS, 1, samples, 1)
        if angle:
            cos, sin = angle[0].cos(), angle[0].sin()
            along, across = along * cos - across * sin, along * sin + across * cos
        return self.read(table, images, levels, x + along, y + across, 1 / samples**2)

    def read(self, table: Tensor, images: Tensor, levels: Tensor, x: Tensor, y: Tensor, weight: float = 1.0) -> Tensor:
        """Bilinear samples of a (B, cells, C) table, which is zero beyond its edges. The points get no gradient.

        Args:
            images, levels: (N,) where to read.
            x, y: In pixels. They broadcast to (N, rows, columns, S, T), and each S by T points are added up.

        Returns:
            (N, rows, columns, C), times `weight`.
        """
        strides, widths, heights, firsts = (
            values.reshape(-1, 1, 1, 1, 1)
            for values in (
                self.strides[levels],
                self._widths[levels],
                self._heights[levels],
                images * self.cells + self._starts[levels],
            )
        )
        columns, across = _either_side(x / strides - 0.5, widths)
        rows, down = _either_side(y / strides - 0.5, heights)
        numbers = [firsts + row * widths + column for row in rows for column in columns]
        weights = [weight * upright * level for upright in down for level in across]
        return _weighted_rows(table.flatten(0, 1), torch.cat(numbers, 4).flatten(3), torch.cat(weights, 4).flatten(3))


def _within(positions: Tensor, lengths: Tensor) -> Tensor:
    return torch.minimum(positions.clamp(min=0), lengths - 1)


def _either_side(position: Tensor, length: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """The two cells next to each position along an axis, and their weights."""
    floor = position.floor()
    first, share = floor.long(), position - floor
    wanted = first, first + 1
    cells = [_within(cell, length) for cell in wanted]
    return cells, [part * (a == b).float() for part, a, b in zip((1 - share, share), cells, wanted, strict=True)]


def _weighted_rows(table: Tensor, numbers: Tensor, weights: Tensor) -> Tensor:
    """The sums over K of the rows `numbers` (N, a, b, K) of a (rows, C) table, each times its weight."""
    weights = weights.to(table.dtype)
    if table.device.type in ("cpu", "cuda") and not torch.jit.is_tracing():
        # One kernel, which never holds the K rows. ONNX could only express it as a loop.
        sums = F.embedding_bag(numbers.flatten(0, 2), table, per_sample_weights=weights.flatten(0, 2), mode="sum")
        return sums.unflatten(0, numbers.shape[:3])
    total = F.embedding(numbers[..., 0], table) * weights[..., :1]
    for term in range(1, numbers.shape[3]):
        total = total + F.embedding(numbers[..., term], table) * weights[..., term : term + 1]
    return total
