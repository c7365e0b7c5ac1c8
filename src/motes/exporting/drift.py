"""Checking that a converted graph still computes what its network does."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from motes.inference.backends.runtimes import Engine

# Batch, and height and width in strides. None is the shape that was traced, and odd and even sides both occur. The
# smallest goes first, to show up a runtime that keeps kernels from one shape for the next.
PROBES = ((1, 1, 1), (1, 5, 4), (3, 1, 3))


def drift(engine: Engine, reference: Callable[[Tensor], Sequence[Tensor]], bands: int, stride: int) -> str | None:
    """How `engine` differs from `reference` on seeded noise, or None if by no more than rounding can explain."""
    for batch, rows, columns in PROBES:
        shape = batch, bands, rows * stride, columns * stride
        images = np.random.default_rng(0).standard_normal(shape, np.float32)
        with torch.no_grad():
            expected = [values.numpy() for values in reference(torch.from_numpy(images))]
        try:
            found = engine(images)
        except Exception:  # The runtimes' errors have no narrower base.
            return f"it cannot run on images of shape {shape}"
        if [values.shape for values in found] != [values.shape for values in expected]:
            return f"its outputs have the wrong shapes for images of shape {shape}"
        for ours, theirs in zip(found, expected, strict=True):
            # A few cells may differ, because the last bit can tip an oriented box from 45 degrees to -45.
            astray = ~np.isclose(ours, theirs, 2e-3, 2e-5 * max(1, np.abs(theirs).max())).all(-1)
            if astray.sum() > 1 + 0.002 * astray.size:
                return f"{astray.mean():.1%} of its cells differ, by up to {np.abs(ours - theirs).max():.2g}"
    return None
