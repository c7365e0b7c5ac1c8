"""Choosing a device and a precision, and using them without leaving torch's global state changed."""

import functools
import importlib.util
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from motes.utils.device_errors import first_line
from motes.utils.errors import MotesError
from motes.utils.fast_paths import FastPath, Precision, is_plain

logger = logging.getLogger(__name__)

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
        return f"this build of torch cannot run on it ({first_line(error)})"
    return None


def choose_dtype(
    device: torch.device, precision: Precision | None, usual: Precision, paths: Mapping[str, FastPath]
) -> torch.dtype:
    """The given `precision` or else the `usual` one, unless its fast path is off. MOTES_PLAIN rules only the usual."""
    path = paths.get(precision or usual)
    half = path and (path.works(device) if precision else path.is_on(device))
    return getattr(torch, precision or usual) if half else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def memory_layout(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but some releases of torch get its gradients wrong on MPS."""
    plain = device.type == "mps" or (device.type == "cuda" and is_plain())
    return torch.contiguous_format if plain else torch.channels_last


@functools.cache
def has_triton_support(device: torch.device) -> bool:
    """Triton needs Linux and a GPU from 2020 or later."""
    modern = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return modern and importlib.util.find_spec("triton") is not None


def free_memory(device: torch.device) -> float:
    """The bytes that a GPU has left, counting those that torch only keeps for reuse."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device` without waiting for the work that is queued there."""
    if device.type == "cuda" and not tensor.is_cuda:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def random_state(device: torch.device) -> dict[str, Tensor]:
    """The states of the CPU's generator and the device's, by the type of device."""
    own = {} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state(device)}
    return {"cpu": torch.get_rng_state()} | own


def set_random_state(device: torch.device, states: Mapping[str, Tensor]) -> None:
    """The inverse of `random_state`. A state from another type of device is left out."""
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def set_seed(device: torch.device, seed: int) -> None:
    """Unlike `torch.manual_seed`, this leaves the generators of other devices alone."""
    torch.default_generator.manual_seed(int(seed))
    if device.type != "cpu":
        with _as_current(device):
            torch.get_device_module(device).manual_seed(int(seed))


@contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """Make `device` the current one for this block. After it, the random generators are as they were before."""
    states = random_state(device)
    try:
        with _as_current(device):
            yield
    finally:
        set_random_state(device, states)


def _as_current(device: torch.device) -> AbstractContextManager[object]:
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()
