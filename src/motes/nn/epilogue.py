"""What follows a folded convolution on CUDA, in one pass over its output: bias, SiLU and a skip connection.

torch makes a pass for each, and on maps of few channels those take longer than the convolution.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.layout import upsample
from motes.utils.fast_paths import CONV_KERNEL

Finish = Callable[[Tensor, Tensor, bool, Tensor | None, bool], None]


class FinishedConv(nn.Module):
    """A convolution with a bias and, with `activate`, SiLU. It is for prediction alone."""

    def __init__(self, conv: nn.Conv2d, activate: bool) -> None:
        super().__init__()
        self.conv, self._activate = conv, activate

    def forward(self, x: Tensor, skip: Tensor | None = None, coarse: bool = False) -> Tensor:
        conv, layout = self.conv, torch.channels_last
        assert conv.bias is not None
        y = F.conv2d(x, conv.weight, None, conv.stride, conv.padding, conv.dilation, conv.groups)
        y, skip = y.contiguous(memory_format=layout), None if skip is None else skip.contiguous(memory_format=layout)
        finish_quickly(y, conv.bias, self._activate, skip, coarse)
        return y


def with_skip(layer: nn.Module, x: Tensor, skip: Tensor, coarse: bool = False) -> Tensor:
    """`layer(x) + skip`. A `coarse` skip has half the height and width, and is enlarged."""
    if isinstance(layer, FinishedConv):
        return layer(x, skip, coarse)
    return layer(x) + (upsample(skip) if coarse else skip)


def fuse_epilogues(module: nn.Module) -> None:
    """Replace each folded `ConvNorm` within `module` that the kernel can serve."""
    for name, child in module.named_children():
        match list(child) if type(child) is nn.Sequential else None:
            case [nn.Conv2d(bias=Tensor(), padding_mode="zeros") as conv, nn.SiLU() | nn.Identity() as after] if (
                type(conv) is nn.Conv2d and conv.out_channels % 8 == 0
            ):
                setattr(module, name, FinishedConv(conv, isinstance(after, nn.SiLU)))
            case _:
                fuse_epilogues(child)


def finish_plainly(x: Tensor, bias: Tensor, activate: bool, skip: Tensor | None, coarse: bool) -> None:
    """The reference for the kernel, in plain torch."""
    x += bias[:, None, None]
    if activate:
        F.silu(x, inplace=True)
    if skip is not None:
        x += upsample(skip) if coarse else skip


def finish_quickly(x: Tensor, bias: Tensor, activate: bool, skip: Tensor | None, coarse: bool) -> None:
    """The kernel if it works on this device, and otherwise plain torch."""
    trial = partial(_trial, x.device, x.dtype)
    if CONV_KERNEL.proves(x.device, partial(trial, _kernel), partial(trial, finish_plainly), 0.02, key=x.dtype):
        with CONV_KERNEL.trying(x.device):
            return _kernel(x, bias, activate, skip, coarse)
    finish_plainly(x, bias, activate, skip, coarse)


def _kernel(x: Tensor, bias: Tensor, activate: bool, skip: Tensor | None, coarse: bool) -> None:
    from motes.nn.epilogue_kernel import finish

    finish(x, bias, activate, skip, coarse)


def _trial(device: torch.device, dtype: torch.dtype, finish: Finish) -> list[Tensor]:
    """A small map, finished with each kind of skip connection."""
    values = torch.arange(3 * 24 * 4 * 6, device=device).sin().to(dtype)
    maps = [values.view(3, 4, 6, 24).permute(0, 3, 1, 2).clone() for _ in range(3)]
    fine, coarse = maps[0].cos(), maps[0][..., :2, :3].contiguous(memory_format=torch.channels_last)
    for x, rest in zip(maps, [(False, None, False), (True, fine, False), (True, coarse, True)], strict=True):
        finish(x, values[:24], *rest)
    return maps
