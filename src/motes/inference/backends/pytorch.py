"""Running a network with PyTorch, on the CPU, a CUDA GPU or Apple's MPS."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from motes.checkpoint.card import ModelCard
from motes.geometry.candidates import Candidates, require_finite
from motes.inference.backends.base import Backend, BackendInfo, Loaded
from motes.inference.normalize import FARTHEST, scaling
from motes.io.photo import read_together
from motes.io.reader import ImageReader
from motes.models.network import Network
from motes.nn.cuda_graphs import CudaGraphCache
from motes.nn.devices import choose_dtype, dtype_name, free_memory, has_triton_support, memory_layout, upload
from motes.nn.epilogue import fuse_epilogues
from motes.nn.folding import fold
from motes.utils.device_errors import NotFinite, unless_out_of_memory
from motes.utils.fast_paths import CAPTURE_LOCK, CONV_KERNEL, HALF_PREDICTION, PREDICTION_GRAPHS, Precision

Scan = Callable[[Tensor], Sequence[Tensor]]
_MAX_CUDA_GRAPH_PIXELS = 2**22
# The side of a tile on CUDA, by the bytes that must be free for it.
_CUDA_TILES = {10 * 2**30: 4096, 2 * 2**30: 2048, 0: 1024}
# Half precision is compared with float32 on a square of this side, from the first image.
_TRIAL_SIDE = 256
_TOLERANCES = {torch.float16: 0.03, torch.bfloat16: 0.15}


def prediction_dtype(device: torch.device, precision: Precision | None = None) -> torch.dtype:
    return choose_dtype(device, precision, "float16" if device.type == "cuda" else "float32", HALF_PREDICTION)


def for_prediction(network: Network, device: torch.device) -> Network:
    """A folded copy on `device`, in the form that prediction uses there by default."""
    return _placed(fold(network), device, prediction_dtype(device))


def _placed(folded: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """Convert in place. A BatchNorm that could not be folded stays in float32, as its variance can overflow float16."""
    norms = {x: x.state_dict() for x in folded.modules() if isinstance(x, nn.BatchNorm2d)}
    folded.to(device, dtype, memory_format=memory_layout(device))  # type: ignore[call-overload]
    for norm, state in norms.items():
        norm.float().load_state_dict(state)
    if has_triton_support(device) and CONV_KERNEL.is_wanted():
        fuse_epilogues(folded)
    return folded


class TorchBackend(Backend):
    """Runs a network in the precision of each batch. On CUDA, each small batch shape that recurs becomes a graph.

    Half precision is compared with float32 on the first batch. A batch that overflows later is run again in float32.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device = device
        self.info = replace(BackendInfo.of(network), device=str(device))
        if device.type == "cuda":
            free = free_memory(device)
            tile = next(side for least, side in _CUDA_TILES.items() if free >= least)
            self.info = replace(self.info, tile=tile, batch_pixels=tile**2, accelerated=True)
        self._folded = fold(network).cpu()
        self._networks: dict[torch.dtype, tuple[Scan, Network]] = {}
        self._replays = device.type == "cuda" and network.capturable and PREDICTION_GRAPHS.is_on(device)
        self._proven: set[torch.dtype] = set()

    @property
    def dtype(self) -> torch.dtype:
        """The default precision."""
        return prediction_dtype(self.device)

    def submit(self, batch: Tensor, threshold: float) -> Callable[[], Candidates]:
        if batch.dtype == torch.float32:
            return self._start(batch, threshold)
        path, started = HALF_PREDICTION[dtype_name(batch.dtype)], None
        trial = partial(self._trial, batch[:1, :, :_TRIAL_SIDE, :_TRIAL_SIDE])
        if batch.dtype not in self._proven:
            path.proves(
                self.device, partial(trial, batch.dtype), partial(trial, torch.float32), _TOLERANCES[batch.dtype]
            )
            self._proven.add(batch.dtype)
        if path.works(self.device):
            with path.trying(self.device):
                started = self._start(batch, threshold)

        def finish() -> Candidates:
            if started:
                with path.trying(self.device), suppress(NotFinite):
                    return started()
            candidates = self._start(batch.float(), threshold)()
            path.turn_off(self.device, "the network overflowed, so that batch was repeated in float32")
            return candidates

        return finish

    def _start(self, batch: Tensor, threshold: float) -> Callable[[], Candidates]:
        scan, network = self._network(batch.dtype)
        with torch.no_grad():
            scanned = scan(batch)

        def finish() -> Candidates:
            require_finite(*scanned)
            return network.candidates(scanned, threshold)

        return finish

    @torch.no_grad()
    def _trial(self, images: Tensor, dtype: torch.dtype) -> Sequence[Tensor]:
        scan, network = self._network(dtype)
        scanned = scan(images.to(dtype).contiguous(memory_format=memory_layout(self.device)))
        # A network with a capacity picks its best queries, and rounding changes their order.
        return [scanned[1].flatten().sort().values] if network.capacity else scanned

    def _network(self, dtype: torch.dtype) -> tuple[Scan, Network]:
        """The function that scans a batch of this precision, and the network that reads its result."""
        if self._replays and self.max_pixels < math.inf:  # Memory has run out, and graphs keep theirs.
            self._replays = False
            self._networks.clear()
        if dtype not in self._networks:
            unchanged = self.device.type == "cpu" and dtype == torch.float32
            network = _placed(self._folded if unchanged else copy.deepcopy(self._folded), self.device, dtype)
            scan: Scan = network.scan
            if self._replays:
                scan = _replayed_if_small(scan, self.device)
            elif self.device.type == "mps":
                # MPS compiles and keeps a program for every shape, and the number of candidates is never the same.
                scan, network = _downloading(scan), self._folded
            self._networks[dtype] = scan, network
        return self._networks[dtype]

    def make_batch(self, tiles: Sequence[Loaded], card: ModelCard, precision: Precision | None = None) -> Tensor:
        dtype = prediction_dtype(self.device, precision)
        if self.device.type == "cpu":  # OpenCV is several times faster there.
            return torch.from_numpy(super().make_batch(tiles, card)).to(dtype)
        shape, layout = (len(tiles), card.bands, *tiles[0].tile.shape[::-1]), memory_layout(self.device)
        batch = torch.empty(shape, dtype=dtype, device=self.device, memory_format=layout).zero_()
        scales = {tile.full_scale for tile in tiles}
        factors = {x: upload(torch.from_numpy(np.stack(scaling(card, x))), self.device) for x in scales}
        for slot, (tile, pixels, full_scale) in zip(batch, tiles, strict=True):
            fill_with_torch(slot[:, : tile.size[1], : tile.size[0]], pixels.to(self.device), *factors[full_scale])
        return batch

    def upload(self, pixels: np.ndarray) -> Tensor:
        tensor, uploaded = torch.from_numpy(pixels), None
        # Only one thread may use MPS, so `make_batch` uploads for it. It does so too once memory has been short.
        if self.device.type == "cuda" and self.max_pixels == math.inf:
            uploaded = unless_out_of_memory(partial(upload, tensor, self.device))
        return (tensor if uploaded is None else uploaded).permute(2, 0, 1)

    def decode(self, images: Sequence[ImageReader]) -> Sequence[Tensor | None]:
        decoded = None
        if self.max_pixels == math.inf:
            # The decoder allocates memory and waits for the device, which would break a capture on another thread.
            with CAPTURE_LOCK:
                decoded = unless_out_of_memory(partial(read_together, images, self.device))
        return decoded or super().decode(images)


def fill_with_torch(slot: Tensor, pixels: Tensor, gain: Tensor, offset: Tensor) -> None:
    """Normalise `pixels` and resize them into `slot`, both (bands, H, W)."""
    image = torch.addcmul(offset[:, None, None], pixels, gain[:, None, None])[None]
    if pixels.is_floating_point():
        image.clamp_(-FARTHEST, FARTHEST)
    if image.shape[2:] != slot.shape[1:]:
        shrinking = slot.shape[2] < image.shape[3] or slot.shape[1] < image.shape[2]
        image = torch.nn.functional.interpolate(image, slot.shape[1:], mode="area" if shrinking else "bilinear")
    slot.copy_(image[0])


def _downloading(scan: Scan) -> Scan:
    return lambda images: [values.cpu().float() for values in scan(images)]


def _replayed_if_small(scan: Scan, device: torch.device) -> Scan:
    """A larger batch keeps the GPU busy while Python queues the next layer, so a graph would only use memory."""
    replayed = CudaGraphCache(scan, device, PREDICTION_GRAPHS, tolerance=0.01, most=6)

    def run(images: Tensor) -> Sequence[Tensor]:
        if images[:, 0].numel() > _MAX_CUDA_GRAPH_PIXELS:
            return scan(images)
        # A paused stream has yet to read its results, which the next use of this backend would overwrite.
        return [values.clone() for values in replayed(images)]

    return run
