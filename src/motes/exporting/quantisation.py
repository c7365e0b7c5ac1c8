"""Eight-bit graphs, as standard QuantizeLinear and DequantizeLinear pairs, which both runtimes read."""

import logging
import random
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from motes.geometry.candidates import Candidates
from motes.inference.backends.base import Backend, BackendInfo
from motes.inference.backends.runtimes import import_onnxruntime
from motes.models.to_onnx import INPUT

CALIBRATION_TILES = 64
# ONNX Runtime is quick only where eight bits flow from one convolution to the next.
_BETWEEN_CONVOLUTIONS = ["Sigmoid", "Mul", "Add", "Concat", "MaxPool", "Resize"]
# These pass on the values of their first input. The others only say how.
_REARRANGING = {"Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Tile"}


class TileCollector(Backend):
    """Finds nothing, and keeps a seeded, even sample of the tiles that it is shown, exactly as a network sees them."""

    def __init__(self, stride: int) -> None:
        self.info = BackendInfo(stride=stride, tile=640)
        self.tiles: list[np.ndarray] = []
        self._seen, self._random = 0, random.Random(0)

    def submit(self, batch: np.ndarray, threshold: float) -> Callable[[], Candidates]:
        for image in batch:
            self._seen += 1
            slot = len(self.tiles) if self._seen <= CALIBRATION_TILES else self._random.randrange(self._seen)
            if slot < CALIBRATION_TILES:
                self.tiles[slot : slot + 1] = [image[None].copy()]
        none = np.zeros(0, np.int64)
        return lambda: Candidates(none, np.zeros((0, 5), np.float32), np.zeros(0, np.float32), none)


def quantise(graph: bytes, tiles: Iterable[np.ndarray], format: str) -> bytes:
    """Quantise the way that `format`'s runtime runs fastest, with each tensor's range over `tiles`, (1, bands, H, W).

    Ranges are not clipped, because in these images the objects are the outliers. The last layers stay in float32.
    """
    import onnx

    tools = import_onnxruntime("onnxruntime.quantization")
    feeds = ({INPUT: tile} for tile in tiles)
    # The library logs to the root logger, which gives itself a handler for good if it has none.
    logging.root.addHandler(silence := logging.NullHandler())
    try:
        with tempfile.TemporaryDirectory() as folder:
            plain, simplified, quantised = (Path(folder, f"{step}.onnx") for step in range(3))
            plain.write_bytes(graph)
            tools.quant_pre_process(plain, simplified, skip_symbolic_shape=True)
            # OpenVINO applies the activation inside each convolution, in float32, so only the inputs are rounded.
            fused = format == "openvino"
            nodes = onnx.load(simplified).graph.node
            tools.quantize_static(
                simplified,
                quantised,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                op_types_to_quantize=["Conv"] if fused else ["Conv", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=_before_convolutions(nodes),
                nodes_to_exclude=_following_size(nodes),
                per_channel=True,
                # Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights overflow and 7-bit cannot.
                reduce_range=True,
                activation_type=tools.QuantType.QUInt8,
                extra_options={"OpTypesToExcludeOutputQuantization": ["Conv"] if fused else []},
            )
            model = onnx.load(quantised)
    finally:
        logging.root.removeHandler(silence)
    standard = [opset for opset in model.opset_import if not opset.domain]
    model.ClearField("opset_import")
    model.opset_import.extend(standard)
    return model.SerializeToString()


def _before_convolutions(nodes: Sequence[Any]) -> list[str]:
    """The names of the nodes, given in running order, whose results reach a convolution."""
    names: list[str] = []
    needed: set[str] = set()
    for node in reversed(nodes):
        if reaches := not needed.isdisjoint(node.output):
            names.append(node.name)
        if reaches or node.op_type == "Conv":
            needed.update(node.input)
    return names


def _following_size(nodes: Sequence[Any]) -> list[str]:
    """The names of the nodes that compute with the image's size, as in coordinates, up to the next convolution.

    Their ranges grow with the image, so those of the calibration tiles would clip them on any larger one.
    """
    names: list[str] = []
    sized: set[str] = set()
    for node in nodes:
        inputs = node.input[:1] if node.op_type in _REARRANGING else node.input
        if node.op_type == "Shape" or (node.op_type != "Conv" and not sized.isdisjoint(inputs)):
            names.append(node.name)
            sized.update(node.output)
    return names
