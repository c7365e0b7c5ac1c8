"""`tap_pieces` for CUDA: Eq. 4 to 7 as one Triton kernel in each direction, and only the fused taps reach memory.

A program holds the 27 taps of three pixels as the rows of a tile. Their attention is then one product on the tensor
cores, masked to three blocks along its diagonal. The backward kernel adds into its maps atomically, in float32.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_TAPS_A_PROGRAM = tl.constexpr(27)
_ROWS = tl.constexpr(32)


def forward(inputs: Sequence[Tensor], attend: bool) -> Tensor:
    return _fused(_tables(*inputs[:4]), attend) @ inputs[4].T


def backward(gradient: Tensor, inputs: Sequence[Tensor], attend: bool) -> list[Tensor]:
    tables, gradient = _tables(*inputs[:4]), gradient.flatten(0, 2)
    of_matrix = gradient.T @ _fused(tables, attend).flatten(0, 2)
    totals = [torch.zeros_like(table, dtype=torch.float32) for table in tables]
    _launch(_backward_kernel, [*tables, (gradient @ inputs[4]).contiguous(), *totals], attend)
    return [*(total.permute(0, 3, 1, 2) for total in totals), of_matrix]


def _tables(*maps: Tensor) -> list[Tensor]:
    return [x.permute(0, 2, 3, 1).contiguous() for x in maps]


def _fused(tables: list[Tensor], attend: bool) -> Tensor:
    x = tables[0]
    fused = x.new_empty(*x.shape[:3], 9 * x.shape[3])
    _launch(_forward_kernel, [*tables, fused], attend)
    return fused


def _launch(kernel: Any, tensors: list[Tensor], attend: bool) -> None:
    batch, height, width, channels = tensors[0].shape
    pixels, lanes = batch * height * width, max(16, triton.next_power_of_2(channels))
    with torch.cuda.device(tensors[0].device) if tensors[0].is_cuda else nullcontext():
        kernel[(triton.cdiv(pixels, 3),)](
            *tensors, pixels, height, width, channels, lanes, attend, **launch_options(lanes)
        )


def launch_options(lanes: int) -> dict[str, Any]:
    return {"num_warps": 4 if lanes < 64 else 8, "enable_fp_fusion": True}


@triton.jit
def _taps(dilation, pixels, height, width):  # type: ignore[no-untyped-def]
    """For each row: its tap's number, whether it is one, its image's first pixel, its direction and its place."""
    row = tl.arange(0, _ROWS)
    pixel = tl.program_id(0) * (_TAPS_A_PROGRAM // 9) + row // 9
    real = (row < _TAPS_A_PROGRAM) & (pixel < pixels)
    spread = tl.load(dilation + pixel, real, 0.0)
    right, lower = row % 3 - 1, row % 9 // 3 - 1
    across, down = pixel % width + right * spread, pixel // width % height + lower * spread
    first = (pixel - pixel % (height * width)).to(tl.int64)
    return pixel.to(tl.int64) * 9 + row % 9, real, first, right, lower, across, down


@triton.jit
def _corner(corner, across, down, real, first, height, width):  # type: ignore[no-untyped-def]
    """One of the four pixels around each place: its number, whether it exists, and its weights along both axes."""
    x, y = tl.floor(across) + corner % 2, tl.floor(down) + corner // 2
    inside = real & (x >= 0) & (x < width) & (y >= 0) & (y < height)
    pixel = first + (tl.where(inside, y, 0.0).to(tl.int32) * width + tl.where(inside, x, 0.0).to(tl.int32))
    return pixel, inside, 1 - tl.abs(across - x), 1 - tl.abs(down - y)


@triton.jit
def _sample(table, across, down, real, first, height, width, channels: tl.constexpr, lanes: tl.constexpr):  # type: ignore[no-untyped-def]
    lane = tl.arange(0, lanes)[None, :]
    total = tl.zeros((_ROWS, lanes), tl.float32)
    for corner in tl.range(4, loop_unroll_factor=4):  # With `static_range`, narrow maps spill registers too.
        pixel, inside, wide, high = _corner(corner, across, down, real, first, height, width)
        wanted = (inside & (wide * high > 0))[:, None] & (lane < channels)
        total += (wide * high)[:, None] * tl.load(table + pixel[:, None] * channels + lane, wanted, 0.0).to(tl.float32)
    return total


@triton.jit
def _unsample(  # type: ignore[no-untyped-def]
    table, totals, gradient, across, down, real, first, height, width, channels: tl.constexpr, lanes: tl.constexpr
):
    """Add the gradient of `_sample` to the `totals` of its table, and give the gradients of its places."""
    lane = tl.arange(0, lanes)[None, :]
    of_across, of_down = tl.zeros((_ROWS,), tl.float32), tl.zeros((_ROWS,), tl.float32)
    # Unrolled, this would share the addresses of `_sample`, and keeping them all that time spills registers.
    for corner in range(4):
        pixel, inside, wide, high = _corner(corner, across, down, real, first, height, width)
        slots, wanted = pixel[:, None] * channels + lane, inside[:, None] & (lane < channels)
        product = tl.sum(gradient * tl.load(table + slots, wanted, 0.0).to(tl.float32), 1)
        of_across += product * high * (corner % 2 * 2 - 1)
        of_down += product * wide * (corner // 2 * 2 - 1)
        share = (wide * high)[:, None]
        tl.atomic_add(totals + slots, gradient * share, wanted & (share > 0), sem="relaxed")
    return of_across, of_down


@triton.jit
def _product(a, b, like):  # type: ignore[no-untyped-def]
    return tl.dot(a.to(like.dtype.element_ty), b.to(like.dtype.element_ty), input_precision="ieee")


@triton.jit
def _attention(queries, values, like):  # type: ignore[no-untyped-def]
    pixel = tl.arange(0, _ROWS) // 9
    scores = tl.where(pixel[:, None] == pixel[None, :], _product(queries, tl.trans(values), like), float("-inf"))
    powers = tl.exp(scores - tl.max(scores, 1)[:, None])
    return powers / tl.sum(powers, 1)[:, None]


# Sizes are left unspecialised, so that one build serves every image.
@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _forward_kernel(  # type: ignore[no-untyped-def]
    x, refined, shifts, dilation, fused, pixels, height, width,
    channels: tl.constexpr, lanes: tl.constexpr, attend: tl.constexpr,
):  # fmt: skip
    tap, real, first, _right, _lower, across, down = _taps(dilation, pixels, height, width)
    values = _sample(refined, across, down, real, first, height, width, channels, lanes)
    aside, below = tl.split(_sample(shifts, across, down, real, first, height, width, 2, 2))
    queries = _sample(x, across + aside, down + below, real, first, height, width, channels, lanes)
    result = _product(_attention(queries, values, x), values, x) if attend else queries + values
    lane = tl.arange(0, lanes)[None, :]
    tl.store(fused + tap[:, None] * channels + lane, result, real[:, None] & (lane < channels))


@triton.jit(do_not_specialize=["pixels", "height", "width"])
def _backward_kernel(  # type: ignore[no-untyped-def]
    x, refined, shifts, dilation, of_fused, of_x, of_refined, of_shifts, of_dilation, pixels, height, width,
    channels: tl.constexpr, lanes: tl.constexpr, attend: tl.constexpr,
):  # fmt: skip
    tap, real, first, right, lower, across, down = _taps(dilation, pixels, height, width)
    aside, below = tl.split(_sample(shifts, across, down, real, first, height, width, 2, 2))
    lane = tl.arange(0, lanes)[None, :]
    gradient = tl.load(of_fused + tap[:, None] * channels + lane, real[:, None] & (lane < channels), 0.0)
    if attend:
        values = _sample(refined, across, down, real, first, height, width, channels, lanes)
        queries = _sample(x, across + aside, down + below, real, first, height, width, channels, lanes)
        shares = _attention(queries, values, x)
        of_shares = _product(gradient, tl.trans(values), x)
        of_scores = shares * (of_shares - tl.sum(shares * of_shares, 1)[:, None])
        of_queries = _product(of_scores, values, x)
        of_values = _product(tl.trans(shares), gradient, x) + _product(tl.trans(of_scores), queries, x)
    else:
        of_queries = gradient.to(tl.float32)
        of_values = of_queries
    # The places of the dilated taps count three times: for the shifted taps, for their shifts and for themselves.
    x1, y1 = _unsample(x, of_x, of_queries, across + aside, down + below, real, first, height, width, channels, lanes)
    x2, y2 = _unsample(shifts, of_shifts, tl.join(x1, y1), across, down, real, first, height, width, 2, 2)
    x3, y3 = _unsample(refined, of_refined, of_values, across, down, real, first, height, width, channels, lanes)
    tl.atomic_add(of_dilation + tap // 9, right * (x1 + x2 + x3) + lower * (y1 + y2 + y3), real, sem="relaxed")
