"""Exported model files: ONNX, or OpenVINO's pair of .xml and .bin, with the card inside.

A file is parsed from its bytes and may hold only standard operators, so it can neither run code nor read other files.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from motes.checkpoint.card import METADATA_KEY, ModelCard
from motes.geometry.candidates import Candidates, candidates_above
from motes.inference.backends.base import Backend, BackendInfo
from motes.inference.backends.runtimes import (
    Engine,
    EngineError,
    import_openvino,
    onnx_engine,
    openvino_core,
    openvino_engine,
)
from motes.inference.config import BackendName
from motes.utils.errors import MotesError

SUFFIXES = {"onnx": ".onnx", "openvino": ".xml"}
# What an OpenVINO export is called inside its folder.
XML_NAME = "model.xml"
_STRIDE_KEY = "motes_stride"
_NEEDS_NMS_KEY = "motes_needs_suppression"
_CAPACITY_KEY = "motes_capacity"
_DIGEST_KEY = "motes_weights_sha256"
# The most that ONNX holds in one file.
_MAX_BYTES = 2**31


class ExportedBackend(Backend):
    """Runs an ONNX or OpenVINO graph. `engine` gives a rectangle and class scores for every position."""

    def __init__(self, engine: Engine, info: BackendInfo) -> None:
        self.engine = engine
        self.info = info if info.device == "cpu" else replace(info, batch_pixels=info.tile**2)

    def submit(self, batch: np.ndarray, threshold: float) -> Callable[[], Candidates]:
        return partial(candidates_above, self.engine(batch), threshold)


def exported_file(path: Path) -> Path | None:
    """The exported file that `path` stands for, if it names one or an OpenVINO export's folder."""
    if path.is_dir():
        return path / XML_NAME if (path / XML_NAME).is_file() else None
    return path if path.suffix.lower() in SUFFIXES.values() else None


def refuse_exported(path: Path, purpose: str) -> None:
    if exported_file(path):
        raise MotesError(f"{path} is an export, which can only predict: {purpose} needs the .safetensors it came from")


def parts(path: Path) -> list[Path]:
    """The files that make up the export at `path`, itself last."""
    return [path.with_suffix(".bin"), path] if _is_openvino(path) else [path]


def write_exported(path: Path, graph: bytes, card: ModelCard, info: BackendInfo) -> None:
    """Write an ONNX graph in the format that the suffix names."""
    metadata = {
        METADATA_KEY: card.to_json(),
        _STRIDE_KEY: str(info.stride),
        _NEEDS_NMS_KEY: str(int(info.needs_nms)),
        _CAPACITY_KEY: str(info.capacity or 0),
    }
    (_write_openvino if _is_openvino(path) else _write_onnx)(path, graph, metadata)


def read_exported(
    path: Path, device: str = "cpu", backend: BackendName | None = None
) -> tuple[ExportedBackend, ModelCard]:
    """Open an export, and check its outputs against its card. OpenVINO can run an ONNX file too."""
    own: BackendName = "openvino" if _is_openvino(path) else "onnx"
    if backend not in (None, own, "openvino"):
        raise MotesError(f"{path} is an export for {own}, which `backend={backend!r}` cannot run")
    graph, weights, metadata = (_read_openvino if _is_openvino(path) else _read_onnx)(path)
    card, stride = ModelCard.from_json(metadata.get(METADATA_KEY), path), metadata.get(_STRIDE_KEY)
    if stride not in [str(2**power) for power in range(8)]:
        raise MotesError(f"{path} is damaged: it does not give its network's stride")
    if not (capacity := metadata.get(_CAPACITY_KEY, "0")).isdecimal():
        raise MotesError(f"{path} is damaged: its network's capacity is not a number")
    name, side = backend or own, card.tile or int(stride)
    try:
        engine = onnx_engine(graph, device) if name == "onnx" else openvino_engine(graph, device, weights)
        shapes = [output.shape for output in engine(np.zeros((1, card.bands, side, side), np.float32))]
    except EngineError as error:
        raise MotesError(f"{path} does not run as its card says ({error})") from error
    rows = 1, *shapes[0][1:2]
    expected = [(*rows, 4 + card.oriented), (*rows, len(card.classes))]
    if shapes not in (expected, [*expected, rows]):
        raise MotesError(f"{path} is damaged: its outputs do not fit its card")
    info = BackendInfo(
        name=name,
        device=device,
        stride=int(stride),
        uncertain=len(shapes) == 3,
        needs_nms=metadata.get(_NEEDS_NMS_KEY) != "0",
        capacity=int(capacity) or None,
    )
    return ExportedBackend(engine, info), card


def _is_openvino(path: Path) -> bool:
    return path.suffix.lower() == SUFFIXES["openvino"]


def _contents(path: Path) -> bytes:
    if not path.is_file():
        raise MotesError(f"{path}: no such model file")
    if path.stat().st_size > _MAX_BYTES:
        raise MotesError(f"{path} is too large for an exported model: the limit is 2 GB")
    return path.read_bytes()


def _write_onnx(path: Path, graph: bytes, metadata: dict[str, str]) -> None:
    import onnx

    model = onnx.load_from_string(graph)
    onnx.helper.set_model_props(model, metadata)
    path.write_bytes(model.SerializeToString())


def _read_onnx(path: Path) -> tuple[bytes, None, dict[str, str]]:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_from_string(_contents(path))
    except DecodeError as error:
        raise MotesError(f"{path} is truncated or is not an ONNX model") from error
    for part in _nested(model):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location != part.DEFAULT):
            raise MotesError(f"{path} refers to data in other files, which Motes does not read")
        if isinstance(part, onnx.NodeProto) and (part.domain or not onnx.defs.has(part.op_type)):
            raise MotesError(f"{path} has the custom operator {part.op_type!r}: Motes runs only standard ones")
        if isinstance(part, onnx.NodeProto) and part.op_type in ("Loop", "Scan"):
            raise MotesError(f"{path} has a loop, which might never end: Motes exports have none")
    return model.SerializeToString(), None, {entry.key: entry.value for entry in model.metadata_props}


def _nested(message: Any) -> Iterator[Any]:
    """A protocol buffer and every message inside it, at any depth."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _nested(inner)


def _write_openvino(path: Path, graph: bytes, metadata: dict[str, str]) -> None:
    openvino = import_openvino()
    model = openvino_core().read_model(graph)
    # The digest ties the two files together. It is known only once the weights have been written.
    openvino.save_model(model, path, compress_to_fp16=False)
    for key, value in (metadata | {_DIGEST_KEY: hashlib.sha256(_contents(parts(path)[0])).hexdigest()}).items():
        model.set_rt_info(value, key)
    openvino.save_model(model, path, compress_to_fp16=False)


def _read_openvino(path: Path) -> tuple[bytes, bytes, dict[str, str]]:
    description, weights = _contents(path), _contents(parts(path)[0])
    # Parsing comes first because OpenVINO goes by the content, and its readers of other formats open other files.
    try:
        tree = ElementTree.fromstring(description)
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two: an unusable encoding.
        raise MotesError(f"{path} is truncated or is not an OpenVINO model") from error
    metadata = {entry.tag: entry.get("value", "") for entry in tree.iterfind("rt_info/*")}
    if METADATA_KEY in metadata and metadata.get(_DIGEST_KEY) != hashlib.sha256(weights).hexdigest():
        raise MotesError(f"{parts(path)[0]} is damaged, or belongs to another export than {path.name}")
    if any(layer.get("type", "").lower() in ("loop", "tensoriterator") for layer in tree.iterfind(".//{*}layer")):
        raise MotesError(f"{path} has a loop, which might never end: Motes exports have none")
    return description, weights, metadata
