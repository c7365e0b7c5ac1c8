"""A stand-in for torch's CUDA graphs and streams, on the CPU. A replay calls the captured function again."""

from contextlib import nullcontext
from types import SimpleNamespace

import torch

from motes.nn import cuda_graphs


def pretend_graphs(monkeypatch, fault=None):
    """Returns the list of replays so far. `fault` is "capture", "memory", "replay" or "stale" (replays do nothing)."""
    replays, stream = [], SimpleNamespace(wait_stream=lambda _: None)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, lambda _: nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(reset=lambda: None))
    monkeypatch.setattr(cuda_graphs, "_capture_stream", lambda _: stream)
    monkeypatch.setattr(cuda_graphs.gc, "collect", lambda: None)
    capture = cuda_graphs.CudaGraphCache._capture

    def pretend_capture(cache, inputs):
        function = cache._function

        def recording(*slots):
            if fault in ("capture", "memory"):
                raise RuntimeError("CUDA out of memory" if fault == "memory" else "not permitted when capturing")
            with cache._undoing():  # A real capture runs nothing.
                return [torch.zeros_like(x) for x in function(*slots)]

        def replay():
            replays.append(captured)
            if fault == "replay":
                raise RuntimeError("the launch failed")
            if fault != "stale":
                torch._foreach_copy_(captured.results, list(function(*captured.slots)))

        cache._function = recording
        try:
            captured = capture(cache, inputs)
        finally:
            cache._function = function
        captured.graph.replay = replay
        return captured

    monkeypatch.setattr(cuda_graphs.CudaGraphCache, "_capture", pretend_capture)
    return replays
