"""Crop, mosaic, flip, rotation and colour augmentation, applied to pixels from the cache."""

import torch
from torch import Tensor
from torch.nn import functional as F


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


def render_by_piece(
    pixels: Tensor,
    gain: Tensor,
    offset: Tensor,
    seams: Tensor,
    warps: Tensor,
    starts: Tensor,
    colours: Tensor,
    crop: int,
) -> Tensor:
    """The same crops as `render`, one piece at a time. That is several times faster on a CPU, and stalls a GPU."""
    crops, steps = torch.zeros(len(seams), crop, crop, pixels.shape[1]), torch.arange(crop) + 0.5
    matrices, shifts = gain[:, None] * colours[:, :-1], offset @ colours[:, :-1] + colours[:, -1]
    for piece, (warp, start) in enumerate(zip(warps.tolist(), starts.tolist(), strict=True)):
        image, (xx, xy, x0, yx, yy, y0), (width, height) = piece // 4, warp[:6], map(int, warp[6:])
        seam_x, seam_y = seams[image].long().tolist()
        columns = slice(seam_x, None) if piece % 2 else slice(seam_x)
        rows = slice(seam_y, None) if piece % 4 > 1 else slice(seam_y)
        if not (target := crops[image, rows, columns]).numel():
            continue
        x = xx * steps[columns] + (xy * steps[rows, None] + x0)
        y = yx * steps[columns] + (yy * steps[rows, None] + y0)
        (x_min, x_max), (y_min, y_max) = (map(float, values.aminmax()) for values in (x, y))
        left, top = max(0, int(x_min) - 1), max(0, int(y_min) - 1)
        patch = pixels[start : start + width * height].view(height, width, -1)
        window = patch[top : max(0, int(y_max) + 2), left : max(0, int(x_max) + 2)].permute(2, 0, 1)
        if not window.numel():
            continue
        grid = torch.stack([(x - left) * (2 / window.shape[2]) - 1, (y - top) * (2 / window.shape[1]) - 1], -1)
        sampled = F.grid_sample(window[None].float(), grid[None], padding_mode="border", align_corners=False)[0]
        target.copy_(torch.addmm(shifts[image], sampled.flatten(1).T, matrices[image]).view_as(target))
        if min(x_min, y_min) < 0 or x_max > width or y_max > height:
            target.mul_(((x >= 0) & (x <= width) & (y >= 0) & (y <= height))[..., None])
    return crops.permute(0, 3, 1, 2)
