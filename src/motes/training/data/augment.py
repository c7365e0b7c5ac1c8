"""Crop, mosaic, flip, rotation and colour augmentation, as one batched gather from the cache."""

import torch
from torch import Tensor


def render(
    pixels: Tensor,
    gain: Tensor,
    offset: Tensor,
    seams: Tensor,
    warps: Tensor,
    starts: Tensor,
    colours: Tensor,
    crop: int,
) -> Tensor:
    """Scaled crops (B, bands, crop, crop), channels last, from the cache's pixels and the columns of a `Plan`.

    Each output pixel finds its piece, then its position in that piece's patch, and blends the four pixels around
    it. Beyond a patch the result is zero, which is each band's mean and what prediction pads with.
    """
    steps = torch.arange(crop, device=pixels.device) + 0.5
    right = (steps > seams[:, :1])[:, None, :]
    below = (steps > seams[:, 1:])[:, :, None]

    def by_piece(values: Tensor) -> Tensor:
        """Spread (4 B,) values over the pixels of their pieces."""
        a, b, c, d = values.view(-1, 4, 1, 1).unbind(1)
        return torch.where(below, torch.where(right, d, c), torch.where(right, b, a))

    xx, xy, x0, yx, yy, y0, width, height = map(by_piece, warps.unbind(1))
    x = xx * steps + xy * steps[:, None] + x0
    y = yx * steps + yy * steps[:, None] + y0
    inside = (x >= 0) & (x <= width) & (y >= 0) & (y <= height)

    x, y = torch.minimum((x - 0.5).clamp(min=0), width - 1), torch.minimum((y - 0.5).clamp(min=0), height - 1)
    column, row, stride = x.long(), y.long(), width.long()
    first = by_piece(starts) + row * stride + column
    across, down = (x < width - 1).long(), (y < height - 1) * stride

    def at(index: Tensor) -> Tensor:
        return pixels.index_select(0, index.flatten()).view(*index.shape, -1).float()

    weight_x, weight_y = (x - column)[..., None], (y - row)[..., None]
    upper = torch.lerp(at(first), at(first + across), weight_x)
    lower = torch.lerp(at(first + down), at(first + down + across), weight_x)
    scaled = torch.lerp(upper, lower, weight_y) * gain + offset

    coloured = colours[:, None, None, -1]
    for band in range(pixels.shape[1]):
        coloured = coloured + scaled[..., band, None] * colours[:, None, None, band]
    return (coloured * inside[..., None]).permute(0, 3, 1, 2)
