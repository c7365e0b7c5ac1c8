"""A network as an ONNX graph whose batch, height and width are free."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from motes.models.network import Network
from motes.nn.folding import fold

OPSET = 17
INPUT = "images"
OUTPUTS = ("rectangles", "scores", "uncertainty")


def forward_graph(network: Network, bands: int) -> bytes:
    """`network.forward`, which is what an exported file holds."""
    return _trace(fold(network), torch.zeros(_example(network, bands)), OUTPUTS[: 2 + network.uncertain])


def scan_graph(network: Network, bands: int) -> bytes:
    """`network.scan`, which leaves boxes to be worked out where there are candidates."""
    return _trace(_Scan(fold(network)).eval(), torch.zeros(_example(network, bands)), ())


class _Scan(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        return self.network.scan(images)


def _example(network: Network, bands: int) -> tuple[int, ...]:
    """No map of this input has a side of 1, which would hide its memory layout from the layers."""
    return 2, bands, 2 * network.stride, 3 * network.stride


def _trace(module: nn.Module, images: Tensor, outputs: Sequence[str]) -> bytes:
    axes = {INPUT: {0: "batch", 2: "height", 3: "width"}} | {name: {0: "batch", 1: "cells"} for name in outputs}
    module, file = module.to(memory_format=torch.contiguous_format), io.BytesIO()
    # The tracing exporter is deprecated, but takes under a second where the one built on torch.export takes 15 to 30.
    # It cannot prove that the graph holds at other shapes, so whoever uses the graph compares it with the network.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            (images,),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=[INPUT],
            output_names=list(outputs),
            dynamic_axes=axes,
        )
    return file.getvalue()
