"""Convolutions whose kernel is computed from other parameters.

Adding up kernels costs next to nothing, and adding up feature maps costs a pass over memory each. So a linear block
builds one kernel and convolves once, in training too, and `fold` only has to keep that kernel.
"""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from motes.nn.folding import fold
from motes.nn.norms import batch_norm


class DerivedConv(nn.Module, ABC):
    """A convolution with the weights that `kernel` and `offset` return."""

    def __init__(self, stride: int = 1, padding: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.stride, self.padding, self.groups = stride, padding, groups

    @abstractmethod
    def kernel(self) -> Tensor:
        """(outputs, inputs / groups, side, side)."""

    def offset(self) -> Tensor | None:
        """The bias, (outputs,)."""
        return None

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernel(), self.offset(), self.stride, self.padding, groups=self.groups)

    def folded(self) -> nn.Conv2d:
        kernel, offset = self.kernel(), self.offset()
        outputs, inputs, side, _ = kernel.shape
        # On the meta device nothing is initialised, so folding draws no random numbers.
        conv = nn.Conv2d(
            inputs * self.groups, outputs, side, self.stride, self.padding, groups=self.groups, device="meta"
        )
        conv.weight = nn.Parameter(kernel.contiguous())
        conv.bias = None if offset is None else nn.Parameter(offset)
        return conv


class Normalised(nn.Module):
    """`ConvNorm` around a given convolution: a `DerivedConv`, or any kind of `nn.Conv2d`."""

    def __init__(self, conv: nn.Module, channels: int, activate: bool = True) -> None:
        super().__init__()
        self.conv = conv
        self.norm = batch_norm(channels)
        self.activation = nn.SiLU(inplace=True) if activate else nn.Identity()

    def forward(self, x: Tensor | tuple[Tensor, ...]) -> Tensor:
        return self.activation(self.norm(self.conv(x)))

    def folded(self) -> nn.Module:
        conv = fold(self.conv)
        assert isinstance(conv, nn.Conv2d)
        return nn.Sequential(fuse_conv_bn_eval(conv, self.norm), self.activation)
