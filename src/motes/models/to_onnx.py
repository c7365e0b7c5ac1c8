"""A network as an ONNX graph whose batch, height and width are free."""

import io
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import torch

from motes.models.network import Network
from motes.nn.folding import fold
from motes.utils.errors import MotesError

OPSET = 17
INPUT = "images"
OUTPUTS = ("rectangles", "scores", "uncertainty")
# Batch, height and width in strides. The traced shape is not among them, and odd and even sides both occur. The
# smallest goes first, to expose a runtime that keeps kernels from one shape for the next.
PROBES = ((1, 1, 1), (1, 5, 4), (3, 1, 3))


def forward_graph(network: Network, bands: int) -> bytes:
    """`network.forward` as ONNX. Tracing cannot prove that it holds at other shapes, so check it with `drift`."""
    # No feature map of this input has a side of 1, which would hide its memory layout from the layers.
    images, outputs = torch.zeros(2, bands, 2 * network.stride, 3 * network.stride), OUTPUTS[: 2 + network.uncertain]
    axes = {INPUT: {0: "batch", 2: "height", 3: "width"}} | {name: {0: "batch", 1: "cells"} for name in outputs}
    module, file = fold(network).to(memory_format=torch.contiguous_format), io.BytesIO()
    # The tracing exporter is deprecated, but the one built on torch.export takes about 20 times as long, and its graph
    # runs no faster. `python -m benchmarks.exporters` compares them.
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


def drift(engine: Callable[[np.ndarray], Sequence[np.ndarray]], network: Network, bands: int) -> str | None:
    """How `engine` differs from `network` on seeded noise, or None if by no more than rounding can explain."""
    for batch, rows, columns in PROBES:
        shape = batch, bands, rows * network.stride, columns * network.stride
        images = np.random.default_rng(0).standard_normal(shape, np.float32)
        with torch.no_grad():
            expected = [values.numpy() for values in network(torch.from_numpy(images))]
        try:
            found = engine(images)
        except MotesError:
            return f"it cannot run on images of shape {shape}"
        if [values.shape for values in found] != [values.shape for values in expected]:
            return f"its outputs have the wrong shapes for images of shape {shape}"
        for ours, theirs in zip(found, expected, strict=True):
            # A few cells may differ, because the last bit can tip an oriented box from 45 degrees to -45.
            wrong = ~np.isclose(ours, theirs, 2e-3, 2e-5 * max(1, np.abs(theirs).max())).all(-1)
            if wrong.sum() > 1 + 0.002 * wrong.size:
                return f"{wrong.mean():.1%} of its cells differ, by up to {np.abs(ours - theirs).max():.2g}"
    return None
