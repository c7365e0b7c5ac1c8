"""Sampling nine taps around each pixel and fusing them (D2FM, Eq. 4 to 8), in whichever way suits the device.

A tensor of taps is nine times the size of its map, and the equations make five. None is kept: the backward pass works
them out again. `tap_pieces` and `tap_kernels` each offer both passes.
"""

import functools
import importlib
import logging
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from motes.nn.d2fm import tap_pieces

logger = logging.getLogger(__name__)

_WIDEST_KERNEL = 128


def fuse_taps(x: Tensor, refined: Tensor, shifts: Tensor, dilation: Tensor, weight: Tensor, attend: bool) -> Tensor:
    """The block's output, (B, C, H, W), in the precision of `refined`.

    A bias-free 1x1 convolution commutes with bilinear sampling, so Eq. 5 and 6 are applied to the map beforehand.

    Args:
        x: (B, C, H, W), from which the shifted taps are read.
        refined: (B, C, H, W), Eq. 6 of `x`.
        shifts: (B, 2, H, W), Eq. 5 of `x`: cells across and down.
        dilation: (B, 1, H, W), in at least float32, as are all coordinates.
        weight: (C, C, 3, 3), of Eq. 8.
        attend: Fuse by Eq. 7, or else add.
    """
    scaled, matrix = x * x.shape[1] ** -0.5 if attend else x, weight.permute(0, 2, 3, 1).flatten(1)
    inputs = [scaled.to(refined.dtype), refined, shifts.to(refined.dtype), dilation, matrix.to(refined.dtype)]
    learning = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
    if torch.jit.is_tracing() or torch.compiler.is_exporting() or (x.is_meta and not learning):
        fused = tap_pieces.traceable(inputs, attend)
    elif learning or torch.compiler.is_compiling():
        fused = _operator(inputs, attend)
    else:  # The first call of an operator imports the compiler, which takes seconds.
        fused = _forward(inputs, attend)
    return fused.permute(0, 3, 1, 2)


def _forward(inputs: Sequence[Tensor], attend: bool) -> Tensor:
    with torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        return _passes(inputs[0]).forward(inputs, attend)


def _backward(gradient: Tensor, inputs: Sequence[Tensor], attend: bool) -> list[Tensor]:
    with torch.no_grad(), torch.autocast(gradient.device.type, enabled=False):
        found = _passes(inputs[0]).backward(gradient, inputs, attend)
        return [_blank(x).copy_(part) for x, part in zip(inputs, found, strict=True)]


def _passes(x: Tensor) -> ModuleType:
    suited = x.is_cuda and x.dtype != torch.float64 and x.shape[1] <= _WIDEST_KERNEL
    return _cuda_passes(x.device, x.dtype, x.shape[1]) if suited else tap_pieces


@functools.cache
def _cuda_passes(device: torch.device, dtype: torch.dtype, channels: int) -> ModuleType:
    """The Triton kernels, if they build on this machine and agree with plain torch on a small input."""
    if torch.cuda.get_device_capability(device)[0] < 8:
        return tap_pieces
    try:
        kernels = importlib.import_module("motes.nn.d2fm.tap_kernels")
        check_passes(kernels, device, dtype, channels)
    except Exception as error:  # Whatever went wrong, plain torch still gives the right values.
        logger.warning("D2FM runs blocks of %d channels without GPU kernels, and slower: %.200r", channels, error)
        return tap_pieces
    return kernels


def check_passes(passes: ModuleType, device: torch.device, dtype: torch.dtype, channels: int) -> None:
    """Raise unless `passes` give about the values and gradients that plain torch gives on the CPU."""
    shapes: list[tuple[int, ...]] = [(2, count, 3, 5) for count in (channels, channels, 2, 1)]
    shapes += [(channels, 9 * channels), (2, 3, 5, channels)]
    random = torch.Generator().manual_seed(0)
    *inputs, gradient = (torch.randn(shape, generator=random).div(2).to(device, dtype) for shape in shapes)
    inputs[3] = inputs[3].float()
    found = [passes.forward(inputs, True), *passes.backward(gradient, inputs, True)]
    exact = [x.cpu().double() for x in inputs]
    expected = [tap_pieces.forward(exact, True), *tap_pieces.backward(gradient.cpu(), exact, True)]
    for ours, theirs in zip(found, expected, strict=True):
        if not (ours.cpu() - theirs).norm() <= 0.05 * theirs.norm():
            raise ArithmeticError("their values are wrong")


def _blank(x: Tensor) -> Tensor:
    """An operator must lay out its results as it promises the compiler."""
    return torch.empty_like(x, memory_format=torch.channels_last if x.ndim == 4 else torch.contiguous_format)


def _remember(ctx: Any, inputs: tuple[Sequence[Tensor], bool], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[0])
    ctx.attend = inputs[1]


# As operators, the two passes are single steps to autograd and to `torch.compile`.
_operator = torch.library.custom_op("motes::fuse_taps", _forward, mutates_args=())
_gradients = torch.library.custom_op("motes::fuse_taps_backward", _backward, mutates_args=())
_operator.register_fake(lambda inputs, _: inputs[0].new_empty(inputs[0].permute(0, 2, 3, 1).shape))
_gradients.register_fake(lambda _, inputs, __: [_blank(x) for x in inputs])
_operator.register_autograd(
    lambda ctx, gradient: (_gradients(gradient, ctx.saved_tensors, ctx.attend), None), setup_context=_remember
)
