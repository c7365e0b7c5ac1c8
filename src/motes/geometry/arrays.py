"""The few operations that numpy and torch spell differently, so that geometry is written once for both."""

import sys
from typing import Any

import numpy as np

type Array = Any  # A numpy array or a torch tensor. Naming the tensor type would mean importing torch.


def library(array: Array) -> Any:
    """numpy or torch, whichever made `array`."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def cast(array: Array, dtype: Any) -> Array:
    return array.astype(dtype, copy=False) if isinstance(array, np.ndarray) else array.to(dtype)


def to_numpy(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def precise(array: Array) -> Array:
    """As float64, or float32 on Apple's GPUs, which have nothing wider."""
    xp = library(array)
    return cast(array, xp.float32 if str(array.device).startswith("mps") else xp.float64)


def positions(array: Array) -> Array:
    """0 to len(array) - 1, on the array's device."""
    return library(array).arange(len(array), device=array.device)


def nonzero(mask: Array) -> Array:
    """Where a 1-D mask is true. Indexing several columns by this is faster than masking each."""
    return library(mask).where(mask)[0]


def runs(starts: Array, counts: Array) -> tuple[Array, Array]:
    """Lay the integer ranges [start, start + count) end to end. Returns each entry's range, and its value."""
    xp = library(counts)
    owners = np.repeat(positions(counts), counts) if xp is np else xp.repeat_interleave(counts)
    return owners, positions(owners) + (starts + counts - counts.cumsum(0))[owners]
