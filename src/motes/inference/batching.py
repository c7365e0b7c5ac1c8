"""Scaling, resizing and padding tiles into the batch that a network sees."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.inference.backends.pytorch import Backend
from motes.inference.normalize import FARTHEST, scaling
from motes.inference.tiling import Tile
from motes.nn.devices import memory_layout, upload


class Loaded(NamedTuple):
    """A tile's pixels (bands, H, W), in the units of a picture of that `full_scale`."""

    tile: Tile
    pixels: Tensor
    full_scale: float


def assemble(tiles: Sequence[Loaded], card: ModelCard, runner: Backend) -> Tensor:
    """(B, bands, H, W) from tiles of one shape. The padding is zero, which is each band's mean."""
    on_cpu = runner.device.type == "cpu"
    # CPU runtimes take planes, and cuDNN takes pixels.
    layout = torch.contiguous_format if on_cpu else memory_layout(runner.device)
    shape = len(tiles), card.bands, *tiles[0].tile.shape[::-1]
    batch = torch.empty(shape, dtype=runner.dtype, device=runner.device, memory_format=layout).zero_()
    scales = {tile.full_scale for tile in tiles}
    factors = {x: upload(torch.from_numpy(np.stack(scaling(card, x))), runner.device) for x in scales}
    for slot, (tile, pixels, full_scale) in zip(batch, tiles, strict=True):
        fill = fill_with_opencv if on_cpu else fill_with_torch
        fill(slot[:, : tile.size[1], : tile.size[0]], pixels.to(runner.device), *factors[full_scale])
    return batch


def fill_with_torch(slot: Tensor, pixels: Tensor, gain: Tensor, offset: Tensor) -> None:
    image = torch.addcmul(offset[:, None, None], pixels, gain[:, None, None])[None]
    if pixels.is_floating_point():
        image.clamp_(-FARTHEST, FARTHEST)
    if image.shape[2:] != slot.shape[1:]:
        shrinking = slot.shape[2] < image.shape[3] or slot.shape[1] < image.shape[2]
        image = torch.nn.functional.interpolate(image, slot.shape[1:], mode="area" if shrinking else "bilinear")
    slot.copy_(image[0])


def fill_with_opencv(slot: Tensor, pixels: Tensor, gain: Tensor, offset: Tensor) -> None:
    """Several times faster than torch on a CPU, where tiles arrive already shrunk."""
    for target, band, factor, shift in zip(slot.numpy(), pixels.numpy(), gain.numpy(), offset.numpy(), strict=True):
        with np.errstate(over="ignore"):
            scaled = band * factor
        scaled += shift
        if pixels.is_floating_point():
            scaled.clip(-FARTHEST, FARTHEST, out=scaled)
        cv2.resize(scaled, target.shape[::-1], target, interpolation=cv2.INTER_LINEAR)
