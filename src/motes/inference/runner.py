"""Running a network on a batch of tiles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from motes.inference.devices import Replayed
from motes.models.network import Candidates, Network
from motes.nn.folding import fold


class Runner(ABC):
    """Maps scaled images (B, bands, H, W) of `dtype` on `device` to candidates.

    Attributes:
        stride: H and W are multiples of this.
        tile: an image of more than this squared pixels is tiled.
        batch_pixels: tiles of one shape are batched up to this many pixels.
    """

    device = torch.device("cpu")
    dtype = torch.float32
    stride = 32
    tile = 2048
    batch_pixels = 2**18

    @abstractmethod
    def __call__(self, images: Tensor, threshold: float) -> Candidates: ...


class TorchRunner(Runner):
    """Folded weights, channels last and, on CUDA, half precision and a graph for each shape that recurs."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device, self.stride = device, network.stride
        if device.type == "cuda":
            roomy = torch.cuda.get_device_properties(device).total_memory > 10 * 2**30
            self.dtype, self.tile, self.batch_pixels = (
                torch.float16,
                4096 if roomy else 2048,
                2 ** (24 if roomy else 22),
            )
        self._network: Network = fold(network).to(device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._scan: Callable[[Tensor], Sequence[Tensor]] = self._network.scan
        if device.type == "cuda" and network.capturable:
            self._scan = Replayed(self._network.scan, device, most=6)

    def __call__(self, images: Tensor, threshold: float) -> Candidates:
        with torch.no_grad():
            return self._network.candidates(self._scan(images), threshold)
