"""ONNX Runtime and OpenVINO, each as a function from a batch of images to a list of arrays."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from motes.utils.errors import MotesError, import_extra, unknown

Engine = Callable[[np.ndarray], Sequence[np.ndarray]]

# For each device, ONNX Runtime's execution provider, its options, and the package that has it. Tiles come in many
# shapes, so cuDNN must not time its algorithms for each. TF32 would move boxes.
_PROVIDERS: dict[str, tuple[str, dict[str, str], str]] = {
    "cpu": ("CPU", {}, "onnxruntime"),
    "cuda": ("CUDA", {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}, "onnxruntime-gpu"),
    "directml": ("Dml", {}, "onnxruntime-directml"),
    "mps": ("CoreML", {"ModelFormat": "MLProgram"}, "onnxruntime for macOS"),
}


class EngineError(MotesError):
    """ONNX Runtime or OpenVINO refused a graph or an input."""


def import_onnxruntime(module: str = "onnxruntime") -> ModuleType:
    """Its official builds send telemetry on every platform, unless that is turned off before they load."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    importlib.import_module("onnxruntime").disable_telemetry_events()
    return importlib.import_module(module)


def import_openvino() -> ModuleType:
    """Importing it sends telemetry, unless this variable is set."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    return import_extra("openvino", "openvino")


def onnx_engine(graph: bytes, device: str = "cpu") -> Engine:
    runtime = import_onnxruntime()
    kind, _, index = device.partition(":")
    if kind not in _PROVIDERS or not (index or "0").isdecimal():
        raise unknown("`device` for ONNX Runtime", device, _PROVIDERS)
    short_name, settings, package = _PROVIDERS[kind]
    provider = f"{short_name}ExecutionProvider"
    if provider not in runtime.get_available_providers():
        raise MotesError(
            f"`device={device!r}` needs ONNX Runtime's {provider}: install {package} in place of this build"
        )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = _thread_count()
    options.log_severity_level = 4  # Errors arrive as exceptions.
    # A memory pattern is one more block of memory for each input shape.
    options.enable_mem_pattern = False
    # A thread that spins while it waits takes a core from those that decode the next images.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # Its exceptions have no common base class.
    native = vars(runtime.capi.onnxruntime_pybind11_state).values()
    errors = [kind for kind in native if isinstance(kind, type) and issubclass(kind, Exception)]
    with _engine_errors(*errors):
        chosen = provider, settings | ({"device_id": index} if index else {})
        session = runtime.InferenceSession(graph, options, [chosen], enable_fallback=False)
    if provider not in session.get_providers():  # It falls back to the CPU if a GPU library fails to load.
        raise MotesError(f"ONNX Runtime could not start on `device={device!r}`: check the GPU's driver and libraries")
    if len(names := [entry.name for entry in session.get_inputs()]) != 1:
        raise EngineError(f"the graph has {len(names)} inputs")
    return _engine_errors(*errors)(lambda images: session.run(None, {names[0]: images}))


@functools.cache
def openvino_core() -> Any:
    """The process's one Core.

    Each Core installs a signal stack, and restores the one before when it is freed. Two that are freed in the wrong
    order leave a stack that no longer exists, and the next Ctrl-C then crashes the process.
    """
    return import_openvino().Core()


def openvino_engine(graph: bytes, device: str = "cpu", weights: bytes | None = None) -> Engine:
    """`graph` is ONNX, or OpenVINO's XML together with its `weights`."""
    if device != "cpu":
        raise MotesError(f"Motes runs OpenVINO on the CPU only: for `device={device!r}`, use torch or ONNX Runtime")
    settings = {
        # By default OpenVINO computes in 16 bits where the CPU can, which moves boxes by whole pixels.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": _thread_count(),
        "ENABLE_CPU_PINNING": False,
        # In 2026.5 the fused kernels that are made for a 32 x 32 input are reused for larger ones, with wrong results.
        "SNIPPETS_MODE": "DISABLE",
    }
    core = openvino_core()
    with _engine_errors():
        model = core.read_model(graph) if weights is None else core.read_model(graph, weights)
        compiled = core.compile_model(model, "CPU", settings)
    # A request serves one caller at a time, so each call has its own.
    return _engine_errors()(lambda images: compiled.create_infer_request().infer(images, True, True).to_tuple())


def _thread_count() -> int:
    """OMP_NUM_THREADS, which torch also obeys, or else the cores that this process may use."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else os.process_cpu_count() or 1


@contextmanager
def _engine_errors(*kinds: Any) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, *kinds) as error:
        raise EngineError(" ".join(str(error).split())) from error
