"""What follows a folded convolution on CUDA, in one pass over its output: bias, SiLU and a skip connection.

torch makes a pass for each, and on maps of few channels those take longer than the convolution.
"""

import functools
import importlib
import logging
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.layout import upsample

logger = logging.getLogger(__name__)

Finish = Callable[[Tensor, Tensor, bool, Tensor | None, bool], None]


class FinishedConv(nn.Module):
    """A convolution with a bias and, with `activate`, SiLU. It is for prediction alone."""

    def __init__(self, conv: nn.Conv2d, activate: bool, finish: Finish) -> None:
        super().__init__()
        self.conv, self._activate, self._finish = conv, activate, finish

    def forward(self, x: Tensor, skip: Tensor | None = None, coarse: bool = False) -> Tensor:
        conv, layout = self.conv, torch.channels_last
        assert conv.bias is not None
        y = F.conv2d(x, conv.weight, None, conv.stride, conv.padding, conv.dilation, conv.groups)
        y, skip = y.contiguous(memory_format=layout), None if skip is None else skip.contiguous(memory_format=layout)
        self._finish(y, conv.bias, self._activate, skip, coarse)
        return y


def with_skip(layer: nn.Module, x: Tensor, skip: Tensor, coarse: bool = False) -> Tensor:
    """`layer(x) + skip`. A `coarse` skip has half the height and width, and is enlarged."""
    if isinstance(layer, FinishedConv):
        return layer(x, skip, coarse)
    return layer(x) + (upsample(skip) if coarse else skip)


def fuse_epilogues(module: nn.Module, finish: Finish) -> None:
    """Replace each folded `ConvNorm` within `module` that `finish` can serve."""
    for name, child in module.named_children():
        match list(child) if type(child) is nn.Sequential else None:
            case [nn.Conv2d(bias=Tensor(), padding_mode="zeros") as conv, nn.SiLU() | nn.Identity() as after] if (
                type(conv) is nn.Conv2d and conv.out_channels % 8 == 0
            ):
                setattr(module, name, FinishedConv(conv, isinstance(after, nn.SiLU), finish))
            case _:
                fuse_epilogues(child, finish)


def finish_plainly(x: Tensor, bias: Tensor, activate: bool, skip: Tensor | None, coarse: bool) -> None:
    """The reference for the kernel, in plain torch."""
    x += bias[:, None, None]
    if activate:
        F.silu(x, inplace=True)
    if skip is not None:
        x += upsample(skip) if coarse else skip


def check_finish(finish: Finish, device: torch.device) -> None:
    """Raise unless `finish` gives the plain values on a small input."""
    values = torch.arange(3 * 24 * 4 * 6, device=device).sin().half()
    found, expected = (values.view(3, 4, 6, 24).permute(0, 3, 1, 2).clone() for _ in range(2))
    rest = values[:24], True, found[..., :2, :3].contiguous(memory_format=torch.channels_last), True
    finish(found, *rest)
    finish_plainly(expected, *rest)
    if not torch.allclose(found, expected, atol=0.01):
        raise ArithmeticError("their values are wrong")


@functools.cache
def cuda_finish(device: torch.device) -> Finish | None:
    """The kernel, if it builds and works here. That takes Triton, a C compiler and a GPU from 2020 or later."""
    if torch.cuda.get_device_capability(device)[0] < 8:
        return None
    try:
        finish = importlib.import_module("motes.nn.epilogue_kernel").finish
        check_finish(finish, device)
    except Exception as error:  # Whatever went wrong, plain torch gives the same values.
        logger.debug("predicting without fused kernels: %.200r", error)
        return None
    return finish
