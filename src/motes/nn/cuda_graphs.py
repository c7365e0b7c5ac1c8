"""Replaying fixed-shape work as CUDA graphs, so that the GPU does not wait for Python."""

import functools
import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from motes.utils.device_errors import is_out_of_memory
from motes.utils.fast_paths import CAPTURE_LOCK, FastPath

_WARM_UP_CALLS = 3


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    slots: list[Tensor]
    results: Sequence[Tensor]

    def replay(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        for slot, x in zip(self.slots, inputs, strict=True):
            slot.copy_(x)
        self.graph.replay()
        return self.results


class CudaGraphCache:
    """A function of CUDA tensors that becomes one CUDA graph for each set of shapes that keeps coming back.

    The first calls with new shapes run as usual, and serve as the warm-up that capture needs. Each graph is compared
    with the function before it is used. The graphs share their memory, so a result is valid only until the next call.

    Args:
        path: is turned off if a graph fails. The function then runs as usual.
        tolerance: how far two runs of the function may differ, as a relative error.
        most: shapes past this many are never captured.
        undoing: a context that puts back, at its end, whatever the function changes.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        device: torch.device,
        path: FastPath,
        tolerance: float,
        most: int = 16,
        undoing: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self._function, self._device, self._path = function, device, path
        self._tolerance, self._most, self._undoing = tolerance, most, undoing
        self._stream = _capture_stream(device)
        self._memory = torch.cuda.graph_pool_handle()
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        shapes = tuple((x.shape, x.dtype) for x in inputs)
        self._calls[shapes] += 1
        with torch.cuda.device(self._device):
            if self._path.works(self._device) and shapes not in self._graphs:
                if self._calls[shapes] <= _WARM_UP_CALLS or len(self._graphs) >= self._most:
                    return self._run_aside(inputs)
                self._add_graph(shapes, inputs)
            if self._path.works(self._device):
                with self._path.trying(self._device):
                    return self._graphs[shapes].replay(inputs)
            self._graphs.clear()
            return self._function(*inputs)

    def _run_aside(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Run on the stream that capture will use, so that libraries set up their workspaces for it."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return self._function(*inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _add_graph(self, shapes: Hashable, inputs: Sequence[Tensor]) -> None:
        def replayed() -> Sequence[Tensor]:
            with self._undoing():
                self._graphs[shapes] = self._capture(inputs)
                return [x.clone() for x in self._graphs[shapes].replay(inputs)]

        def plain() -> Sequence[Tensor]:
            with self._undoing():
                return [x.clone() for x in self._run_aside(inputs)]

        try:
            self._path.proves(self._device, replayed, plain, self._tolerance)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._path.turn_off(self._device, "they do not fit in its memory")

    def _capture(self, inputs: Sequence[Tensor]) -> _Graph:
        graph, slots = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
        gc.collect()  # A dead graph that is collected during a capture breaks it.
        try:
            with CAPTURE_LOCK, self._capturing(graph, self._memory):
                return _Graph(graph, slots, self._function(*slots))
        except RuntimeError:
            # A failed capture can leave the random generator unusable, until another capture has ended well.
            with suppress(RuntimeError):
                graph.reset()
                with CAPTURE_LOCK, self._capturing(torch.cuda.CUDAGraph(), None):
                    slots[0].zero_()
            raise

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph, memory: Any) -> Iterator[None]:
        # The first context puts the stream back after an error. The error mode lets other threads upload images.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, memory, self._stream, capture_error_mode="thread_local"),
        ):
            yield


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch hands out streams in rotation. Those of this priority are never the ones that decode images."""
    return torch.cuda.Stream(device, priority=-1)
