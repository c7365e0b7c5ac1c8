"""Running a network with PyTorch, on the CPU, a CUDA GPU or Apple's MPS."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.geometry.candidates import Candidates
from motes.inference.backends.base import Backend, BackendInfo, Loaded
from motes.inference.normalize import FARTHEST, scaling
from motes.io.photo import read_together
from motes.io.reader import ImageReader
from motes.models.network import Network
from motes.nn.devices import CudaGraphCache, memory_layout, upload
from motes.nn.epilogue import cuda_finish, fuse_epilogues
from motes.nn.folding import fold

Scan = Callable[[Tensor], Sequence[Tensor]]
_MAX_CUDA_GRAPH_PIXELS = 2**22


def for_prediction(network: Network, device: torch.device) -> Network:
    """A folded copy on `device`, channels last and, on CUDA, in half precision with fused kernels."""
    on_cuda = device.type == "cuda"
    folded = fold(network).to(device, torch.float16 if on_cuda else torch.float32, memory_format=memory_layout(device))  # type: ignore[call-overload]
    if on_cuda and (finish := cuda_finish(device)):
        fuse_epilogues(folded, finish)
    return folded


class TorchBackend(Backend):
    """Runs the network of `for_prediction`. On CUDA, each small batch shape that recurs becomes a CUDA graph."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device, self.dtype = device, torch.float32
        self.info = replace(BackendInfo.of(network), device=str(device))
        if device.type == "cuda":
            tile = 4096 if torch.cuda.get_device_properties(device).total_memory > 10 * 2**30 else 2048
            self.dtype, self.info = torch.float16, replace(self.info, tile=tile, batch_pixels=tile**2, accelerated=True)
        self._network = for_prediction(network, device)
        self._scan: Scan = self._network.scan
        if device.type == "cuda" and network.capturable:
            self._scan = _replayed_if_small(self._scan, device)
        elif device.type == "mps":
            # MPS compiles and keeps a program for every shape, and the number of candidates is never the same.
            scan, self._network = self._scan, fold(network).cpu()
            self._scan = lambda images: [values.cpu() for values in scan(images)]

    def submit(self, batch: Tensor, threshold: float) -> Callable[[], Candidates]:
        with torch.no_grad():
            return partial(self._network.candidates, self._scan(batch), threshold)

    def make_batch(self, tiles: Sequence[Loaded], card: ModelCard) -> Tensor:
        if self.device.type == "cpu":  # OpenCV is several times faster there.
            return torch.from_numpy(super().make_batch(tiles, card))
        shape, layout = (len(tiles), card.bands, *tiles[0].tile.shape[::-1]), memory_layout(self.device)
        batch = torch.empty(shape, dtype=self.dtype, device=self.device, memory_format=layout).zero_()
        scales = {tile.full_scale for tile in tiles}
        factors = {x: upload(torch.from_numpy(np.stack(scaling(card, x))), self.device) for x in scales}
        for slot, (tile, pixels, full_scale) in zip(batch, tiles, strict=True):
            fill_with_torch(slot[:, : tile.size[1], : tile.size[0]], pixels.to(self.device), *factors[full_scale])
        return batch

    def upload(self, pixels: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(pixels)
        # Only one thread may use MPS, so `make_batch` uploads for it.
        return (upload(tensor, self.device) if self.device.type == "cuda" else tensor).permute(2, 0, 1)

    def decode(self, images: Sequence[ImageReader]) -> Sequence[Tensor | None]:
        return read_together(images, self.device)


def fill_with_torch(slot: Tensor, pixels: Tensor, gain: Tensor, offset: Tensor) -> None:
    """Normalise `pixels` and resize them into `slot`, both (bands, H, W)."""
    image = torch.addcmul(offset[:, None, None], pixels, gain[:, None, None])[None]
    if pixels.is_floating_point():
        image.clamp_(-FARTHEST, FARTHEST)
    if image.shape[2:] != slot.shape[1:]:
        shrinking = slot.shape[2] < image.shape[3] or slot.shape[1] < image.shape[2]
        image = torch.nn.functional.interpolate(image, slot.shape[1:], mode="area" if shrinking else "bilinear")
    slot.copy_(image[0])


def _replayed_if_small(scan: Scan, device: torch.device) -> Scan:
    """A larger batch keeps the GPU busy while Python queues the next layer, so a graph would only use memory."""
    replayed = CudaGraphCache(scan, device, most=6)

    def run(images: Tensor) -> Sequence[Tensor]:
        if images[:, 0].numel() > _MAX_CUDA_GRAPH_PIXELS:
            return scan(images)
        # A paused stream has yet to read its results, which the next use of this backend would overwrite.
        return [values.clone() for values in replayed(images)]

    return run
