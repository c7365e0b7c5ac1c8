"""ONNX Runtime and OpenVINO on the CPU, each as a function from one array to a list of arrays.

Both use as many threads as torch does, so one setting (`OMP_NUM_THREADS`, `torch.set_num_threads`) governs all three.
"""

import importlib
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from motes.utils.errors import import_extra

Engine = Callable[[np.ndarray], Sequence[np.ndarray]]


def import_onnxruntime(module: str = "onnxruntime") -> ModuleType:
    """Its official builds report usage over the network, on every platform, unless told not to before they load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    importlib.import_module("onnxruntime").disable_telemetry_events()
    return importlib.import_module(module)


def import_openvino() -> ModuleType:
    """Importing it is enough to send a usage report, unless this variable is set."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return import_extra("openvino", "openvino")


def onnx_engine(graph: bytes) -> Engine:
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    # A pattern is one more block of memory for each input shape.
    options.enable_mem_pattern = False
    # A thread that spins while it waits takes a core from those that decode the next images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
    name = session.get_inputs()[0].name
    return lambda images: session.run(None, {name: images})


def openvino_engine(model: Any) -> Engine:
    settings = {
        # Left to itself OpenVINO computes in 16 bits where the processor can, which moves boxes by whole pixels.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
        # In 2026.5 the fused kernels that are made for a 32 x 32 input are reused for larger ones, with wrong results.
        "SNIPPETS_MODE": "DISABLE",
    }
    compiled = import_openvino().Core().compile_model(model, "CPU", settings)
    # A request serves one caller at a time, so each call has its own.
    return lambda images: compiled.create_infer_request().infer(images, True, True).to_tuple()
