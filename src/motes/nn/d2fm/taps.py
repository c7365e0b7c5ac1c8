"""Sampling nine taps around each pixel and fusing them (D2FM, Eq. 4 to 8), in whichever way suits the device.

A tensor of taps is nine times the size of its map, and the equations make five. None is kept: the backward pass works
them out again. `tap_pieces` and `tap_kernels` each offer both passes.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from motes.nn.d2fm import tap_pieces
from motes.nn.devices import has_triton_support
from motes.utils.fast_paths import D2FM_KERNELS

_WIDEST_KERNEL = 128

type _Pass = Callable[[ModuleType, Sequence[Tensor], bool], list[Tensor]]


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
    return _run(_forward_pass, inputs, attend)[0]


def _backward(gradient: Tensor, inputs: Sequence[Tensor], attend: bool) -> list[Tensor]:
    found = _run(_backward_pass, [*inputs, gradient], attend)
    return [_blank(x).copy_(part) for x, part in zip(inputs, found, strict=True)]


def _forward_pass(passes: ModuleType, tensors: Sequence[Tensor], attend: bool) -> list[Tensor]:
    return [passes.forward(tensors[:5], attend)]


def _backward_pass(passes: ModuleType, tensors: Sequence[Tensor], attend: bool) -> list[Tensor]:
    return passes.backward(tensors[5], tensors[:5], attend)


def _run(direction: _Pass, tensors: Sequence[Tensor], attend: bool) -> list[Tensor]:
    """One pass: by the Triton kernels if they agree with plain torch on the CPU, and otherwise by plain torch."""
    device, dtype, channels = tensors[0].device, tensors[0].dtype, tensors[0].shape[1]

    def fast() -> list[Tensor]:
        return direction(_kernels(), [x.to(device) for x in _trial_inputs(dtype, channels)], attend)

    def plain() -> list[Tensor]:
        return direction(tap_pieces, [x.double() for x in _trial_inputs(dtype, channels)], attend)

    suited = dtype != torch.float64 and channels <= _WIDEST_KERNEL and has_triton_support(device)
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        case = direction, dtype, channels, attend
        if suited and D2FM_KERNELS.is_wanted() and D2FM_KERNELS.proves(device, fast, plain, 0.05, key=case):
            with D2FM_KERNELS.trying(device):
                return direction(_kernels(), tensors, attend)
        return direction(tap_pieces, tensors, attend)


def _kernels() -> ModuleType:
    from motes.nn.d2fm import tap_kernels

    return tap_kernels


def _trial_inputs(dtype: torch.dtype, channels: int) -> list[Tensor]:
    """The five inputs of a small block, and a gradient of its output."""
    shapes: list[tuple[int, ...]] = [(2, count, 3, 5) for count in (channels, channels, 2, 1)]
    shapes += [(channels, 9 * channels), (2, 3, 5, channels)]
    random = torch.Generator().manual_seed(0)
    tensors = [torch.randn(shape, generator=random).div(2).to(dtype) for shape in shapes]
    tensors[3] = tensors[3].float()
    return tensors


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
