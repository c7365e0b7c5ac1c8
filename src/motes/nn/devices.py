"""Choosing a device, and running fixed-shape work on it without waiting for Python."""

import functools
import gc
import logging
import os
from collections import Counter
from collections.abc import Callable, Hashable
from typing import TypeVar

import torch
from torch import Tensor

from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)

T = TypeVar("T")
_KINDS = ("cuda", "mps", "cpu")


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device or, by default, CUDA, else Apple's MPS, else the CPU."""
    if name is None:
        if torch.cuda.device_count() and (fault := _fault("cuda", 0)):
            logger.warning("not using the GPU: %s", fault)
        return torch.device(next(kind for kind in _KINDS if not _fault(kind, 0)))
    kind, _, index = str(name).partition(":")
    if kind not in _KINDS or not (index or "0").isdecimal():
        raise MotesError(f"unknown device {str(name)!r}; choose from: cpu, cuda, cuda:N, mps")
    if fault := _fault(kind, int(index or 0)):
        raise MotesError(f"cannot use {name}: {fault}")
    return torch.device(name)


def _fault(kind: str, index: int) -> str | None:
    count = torch.cuda.device_count() if kind == "cuda" else int(kind == "cpu" or torch.backends.mps.is_available())
    if index >= count:
        return "this machine has no such device"
    if kind != "cuda":
        return None
    # A GPU is counted even when its driver or its architecture is too old for this build of torch.
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        return f"this build of torch cannot run on it ({str(error).strip().splitlines()[0]})"
    return None


def memory_layout(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but some releases of torch get its gradients wrong on MPS."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device` without waiting for the work that is queued there."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch hands out streams in rotation. Those of this priority are never the ones that decode images."""
    return torch.cuda.Stream(device, priority=-1)


class CudaGraphCache[T]:
    """A function of CUDA tensors that becomes one CUDA graph for each set of shapes that keeps coming back.

    The first calls with new shapes run as usual, and serve as the warm-up that capture needs. The graphs share
    their memory, so a result is valid only until the next call. Shapes past the first `most` are never captured.
    """

    _WARM_UP_CALLS = 3

    def __init__(self, function: Callable[..., T], device: torch.device, most: int = 16) -> None:
        self._function, self._device, self._most = function, device, most
        self._stream = _capture_stream(device)
        self._memory = torch.cuda.graph_pool_handle()
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], T]] = {}

    def __call__(self, *inputs: Tensor) -> T:
        shapes = tuple(x.shape for x in inputs)
        self._calls[shapes] += 1
        with torch.cuda.device(self._device):
            if shapes not in self._graphs:
                if self._calls[shapes] <= self._WARM_UP_CALLS or len(self._graphs) >= self._most:
                    return self._run_aside(inputs)
                self._graphs[shapes] = self._capture(inputs)
            graph, slots, result = self._graphs[shapes]
            for slot, x in zip(slots, inputs, strict=True):
                slot.copy_(x)
            graph.replay()
            return result

    def _run_aside(self, inputs: tuple[Tensor, ...]) -> T:
        """Run on the stream that capture will use, so that libraries set up their workspaces for it."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _capture(self, inputs: tuple[Tensor, ...]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], T]:
        graph, slots = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        gc.collect()  # A dead graph that is collected during a capture breaks it.
        # Other threads go on decoding images meanwhile.
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            return graph, slots, self._function(*slots)
