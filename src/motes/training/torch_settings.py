"""Global settings of torch that a training step needs. Each is changed for one block only, and then put back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from motes.utils.fast_paths import is_plain


@contextmanager
def exact_matmul(device: torch.device) -> Iterator[None]:
    """Multiply float32 matrices in float32, even if some library has allowed TF32 or bfloat16 for them."""
    matmul = torch.backends.cuda.matmul if device.type == "cuda" else torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    if (found := matmul.fp32_precision) in ("ieee", "none"):
        yield
        return
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = "none"  # This inherits a more general setting, which may be where `found` came from.
        if matmul.fp32_precision != found:
            matmul.fp32_precision = found


@contextmanager
def timed_convolutions(device: torch.device) -> Iterator[None]:
    """Let cuDNN time its kernels, which pays because crops have one shape. `cudnn.flags` would reset other flags."""
    cudnn = torch.backends.cudnn
    if device.type != "cuda" or cudnn.benchmark or cudnn.deterministic or is_plain():
        yield
        return
    cudnn.benchmark = True
    try:
        yield
    finally:
        cudnn.benchmark = False


def compiler_mode(compiled: bool) -> AbstractContextManager[object]:
    """Whether functions from `torch.compile` run compiled, with the same random numbers, or as they were written."""
    if not compiled:
        return torch.compiler.set_stance("force_eager")
    from torch._inductor import config

    return config.patch(fallback_random=True)
