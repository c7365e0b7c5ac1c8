"""torch's two ONNX exporters on the bundled model: the time to export, and the speed of the graph.

python -m benchmarks.exporters
"""

import time
from functools import partial

import numpy as np
import torch

from benchmarks.common import seconds
from motes.checkpoint.weights import WEIGHTS
from motes.inference.backends.runtimes import onnx_engine
from motes.models.serialization import load_model
from motes.models.to_onnx import drift, forward_graph
from motes.nn.folding import fold


def with_torch_export(network, bands):
    example, free = torch.zeros(2, bands, 2 * network.stride, 3 * network.stride), torch.export.Dim.DYNAMIC
    folded = fold(network).to(memory_format=torch.contiguous_format)
    program = torch.onnx.export(folded, (example,), dynamic_shapes=[{0: free, 2: free, 3: free}], verbose=False)
    return program.model_proto.SerializeToString()


def main():
    network, card = load_model(WEIGHTS["bundled"].file)
    images = np.random.default_rng(0).standard_normal((1, card.bands, 640, 640), np.float32)
    for name, exporter in {"tracing": forward_graph, "torch.export": with_torch_export}.items():
        began = time.perf_counter()
        graph = exporter(network, card.bands)
        export_seconds, engine = time.perf_counter() - began, onnx_engine(graph)
        milliseconds, fault = 1000 * seconds(partial(engine, images), 15, 2), drift(engine, network, card.bands)
        print(
            f"{name}: {export_seconds:.1f} s to export, {milliseconds:.1f} ms at 640 x 640, {fault or 'same results'}"
        )


if __name__ == "__main__":
    main()
