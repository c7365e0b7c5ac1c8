"""Running a network on a batch of tiles."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from motes.exporting.drift import drift
from motes.exporting.to_onnx import scan_graph
from motes.geometry.candidates import Candidates, candidates_above
from motes.inference.backends.exported import Exported
from motes.inference.backends.runtimes import Engine, onnx_engine
from motes.models.network import Network
from motes.nn.devices import CudaGraphCache, memory_layout
from motes.nn.epilogue import cuda_finish, fuse_epilogues
from motes.nn.folding import fold
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

Scan = Callable[[Tensor], Sequence[Tensor]]
_LARGEST_REPLAYED_PIXELS = 2**22


class Backend(ABC):
    """Maps scaled images (B, bands, H, W) of `dtype` on `device` to candidates.

    Attributes:
        stride: H and W are multiples of this.
        tile: an image of more than this squared pixels is tiled.
        batch_pixels: tiles of one shape are batched up to this many pixels.
        accelerated: whether the device works while the host goes on, and decodes JPEGs.
        uncertain, needs_nms, capacity: as the `Network` declares them.
    """

    device = torch.device("cpu")
    dtype = torch.float32
    stride = 32
    tile = 2048
    batch_pixels = 2**18
    accelerated = False
    uncertain = False
    needs_nms = True
    capacity: int | None = None

    @abstractmethod
    def __call__(self, images: Tensor, threshold: float) -> Candidates: ...

    def begin(self, images: Tensor, threshold: float) -> Callable[[], Candidates]:
        """Start what can run beside the caller. The result waits for it."""
        return partial(self, images, threshold)

    def expect(self, images: int) -> None:  # noqa: B027
        """Be told that a run of this many images begins."""


def for_prediction(network: Network, device: torch.device) -> Network:
    """A folded copy on `device`, channels last and, on CUDA, in half precision with fused kernels."""
    on_cuda = device.type == "cuda"
    folded = fold(network).to(device, torch.float16 if on_cuda else torch.float32, memory_format=memory_layout(device))  # type: ignore[call-overload]
    if on_cuda and (finish := cuda_finish(device)):
        fuse_epilogues(folded, finish)
    return folded


class TorchBackend(Backend):
    """The network `for_prediction` and, on CUDA, a graph for each shape that recurs."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.device, self.stride = device, network.stride
        self.uncertain, self.needs_nms = network.uncertain, network.needs_nms
        self.capacity = network.capacity
        if device.type == "cuda":
            roomy = torch.cuda.get_device_properties(device).total_memory > 10 * 2**30
            self.dtype, self.tile = torch.float16, 4096 if roomy else 2048
            self.batch_pixels, self.accelerated = self.tile**2, True
        self._network = for_prediction(network, device)
        self._scan: Scan = self._network.scan
        if device.type == "cuda" and network.capturable:
            self._scan = _replayed_if_small(self._scan, device)
        elif device.type == "mps":
            # MPS compiles and keeps a program for every shape, and the number of candidates is never the same.
            scan, self._network = self._scan, fold(network).cpu()
            self._scan = lambda images: [values.cpu() for values in scan(images)]

    def __call__(self, images: Tensor, threshold: float) -> Candidates:
        return self.begin(images, threshold)()

    def begin(self, images: Tensor, threshold: float) -> Callable[[], Candidates]:
        with torch.no_grad():
            return partial(self._network.candidates, self._scan(images), threshold)


def _replayed_if_small(scan: Scan, device: torch.device) -> Scan:
    """A larger batch keeps the GPU busy while Python queues the next layer, and a graph would only hold memory."""
    replayed = CudaGraphCache(scan, device, most=6)

    def run(images: Tensor) -> Sequence[Tensor]:
        if images[:, 0].numel() > _LARGEST_REPLAYED_PIXELS:
            return scan(images)
        # A paused stream has yet to read its results, which another use of the same runner would overwrite.
        return [values.clone() for values in replayed(images)]

    return run


class Repayment:
    """Whether the work seen or expected repays a conversion for ONNX Runtime.

    Work is counted in pixels and not by the clock, so a repeated command gives the very same numbers.

    Attributes:
        expected: the images of the run that begins.
    """

    def __init__(self) -> None:
        self.expected, self.due, self._pixels = 0, False, 0

    def count(self, tiles: int, pixels: int, enough: int) -> None:
        """A batch of `tiles` of `pixels` each is about to run, and `enough` pixels repay the conversion."""
        self.due |= self._pixels + max(0, self.expected - 1) * pixels >= enough
        self._pixels, self.expected = self._pixels + tiles * pixels, 0


class CpuRunner(TorchBackend):
    """Starts on torch, and moves to ONNX Runtime once that repays the conversion."""

    # About twenty drone photos, on which ONNX Runtime saves the second that it takes to get there.
    repaying_pixels = 2**25

    def __init__(self, network: Network, bands: int) -> None:
        super().__init__(network, torch.device("cpu"))
        self._bands, self._repayment = bands, Repayment()

    def expect(self, images: int) -> None:
        self._repayment.expected = images

    def begin(self, images: Tensor, threshold: float) -> Callable[[], Candidates]:
        if not self._repayment.due:
            self._repayment.count(len(images), images.shape[2] * images.shape[3], self.repaying_pixels)
            if self._repayment.due:
                self._convert()
        return super().begin(images, threshold)

    def _convert(self) -> None:
        try:
            engine = onnx_engine(scan_graph(self._network, self._bands))
            fault = drift(engine, self._network.scan, self._bands, self.stride)
        except Exception as error:  # Whatever went wrong, torch still gives the right boxes.
            fault = repr(error)
        if fault:
            logger.warning("staying on torch, which is slower, as the conversion for ONNX Runtime failed: %s", fault)
        else:
            self._scan = lambda images: _run(engine, images)


class ExportedBackend(Backend):
    """An exported file, which gives a rectangle and scores for every cell."""

    def __init__(self, exported: Exported, name: object) -> None:
        self._engine, self.stride, card = exported.engine, exported.stride, exported.card
        self.needs_nms, self.capacity = exported.needs_nms, exported.capacity
        side = card.tile or self.stride
        try:
            rectangles, scores, *extra = _run(self._engine, torch.zeros(1, card.bands, side, side))
        except Exception as error:  # The runtimes' errors have no narrower base.
            raise MotesError(f"{name} is damaged: its network does not run as its card says") from error
        cells = rectangles.shape[1:2]
        self.uncertain = bool(extra)
        expected = [(1, *cells, 4 + card.oriented), (1, *cells, len(card.classes)), *[(1, *cells)] * self.uncertain]
        if [values.shape for values in (rectangles, scores, *extra)] != expected:
            raise MotesError(f"{name} is damaged: its outputs do not fit its card")

    def __call__(self, images: Tensor, threshold: float) -> Candidates:
        return candidates_above(_run(self._engine, images), threshold)


def _run(engine: Engine, images: Tensor) -> list[Tensor]:
    return [torch.from_numpy(values) for values in engine(images.contiguous().numpy())]
