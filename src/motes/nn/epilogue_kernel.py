"""The Triton kernel behind `epilogue`. One build serves every shape."""

from contextlib import nullcontext

import torch
import triton
import triton.language as tl
from torch import Tensor

_LANES = tl.constexpr(8)
_RUNS = tl.constexpr(256)


def finish(x: Tensor, bias: Tensor, activate: bool, skip: Tensor | None, coarse: bool) -> None:
    """Make `x` SiLU(x + bias) + skip in place. The maps are channels last, and their channels a multiple of 8."""
    runs = x.numel() // _LANES.value
    sizes = runs, x.shape[1] // _LANES.value, x.shape[3]
    switches = int(activate), int(skip is not None), int(coarse)
    with torch.cuda.device(x.device) if x.is_cuda else nullcontext():
        launch = _kernel[(triton.cdiv(runs, _RUNS.value),)]
        launch(x, bias, x if skip is None else skip, *sizes, *switches, enable_fp_fusion=True)


@triton.jit(do_not_specialize=["runs", "runs_a_pixel", "width", "activate", "add", "coarse"])
def _kernel(x, bias, skip, runs, runs_a_pixel, width, activate, add, coarse):  # type: ignore[no-untyped-def]
    """A run is eight adjacent channels, which load as one word, and share the divisions that place them."""
    run = tl.program_id(0) * _RUNS + tl.arange(0, _RUNS)[:, None]
    lane, real = tl.arange(0, _LANES)[None, :], run < runs
    pixel, group = run // runs_a_pixel, run % runs_a_pixel
    place = x + run.to(tl.int64) * _LANES + lane
    y = tl.load(place, real).to(tl.float32) + tl.load(bias + group * _LANES + lane).to(tl.float32)
    if activate:
        y *= tl.sigmoid(y)
    if add:
        source = (pixel // width >> coarse) * (width >> coarse) + (pixel % width >> coarse)
        y += tl.load(skip + (source * runs_a_pixel + group).to(tl.int64) * _LANES + lane, real).to(tl.float32)
    tl.store(place, y.to(x.dtype.element_ty), real)
