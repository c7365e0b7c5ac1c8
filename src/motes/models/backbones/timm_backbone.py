"""Classification networks from timm, as backbones."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


class TimmBackbone(nn.Module):
    """Maps images to a list of maps at `strides`, finest first, and has their `widths`.

    Args:
        name: An architecture of timm's, with or without the tag of its weights, as in `resnet50.a1_in1k`.
        frozen: Leave untrained everything up to stride 4, and the statistics of every BatchNorm.
        options: For timm's constructor.
    """

    def __init__(
        self, name: str, bands: int, strides: Sequence[int] = (4, 8, 16, 32), frozen: bool = False, **options: Any
    ) -> None:
        import timm

        super().__init__()
        # timm reads a colon as an address to fetch, and the name may come from a stranger's model file.
        if ":" in name or not timm.is_model(name):
            raise MotesError(f"unknown backbone {name!r}: timm.list_models() has the names")
        self.name, self.strides, self.frozen = name, tuple(strides), frozen
        self._options = {"in_chans": bands, "features_only": True, **options}
        try:
            self.layers: Any = timm.create_model(name, **self._options)
        except (RuntimeError, TypeError) as error:
            raise MotesError(f"{name} cannot serve as a backbone: {error}") from error
        found = {stride: index for index, stride in enumerate(self.layers.feature_info.reduction())}
        if not set(strides) <= set(found):
            raise MotesError(f"{name} cannot serve as a backbone: it has no maps at strides {self.strides}")
        self._taps = [found[stride] for stride in strides]
        self.widths: tuple[int, ...] = tuple(self.layers.feature_info.channels()[tap] for tap in self._taps)
        if frozen:
            self._freeze(bands, found[min(found, key=lambda stride: abs(stride - 4))])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.layers(images)
        return [maps[tap] for tap in self._taps]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.frozen else ():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def load_pretrained(self) -> None:
        """Take the ImageNet weights from the Hugging Face hub, or from its cache. timm adapts them to the bands."""
        import timm

        logger.info("taking the pretrained weights of %s from the Hugging Face hub", self.name)
        try:
            pretrained = timm.create_model(self.name, pretrained=True, **self._options)
        except Exception as error:  # The hub's and the network's errors have no narrower base.
            raise MotesError(f"cannot get pretrained weights for {self.name}: {str(error).splitlines()[0]}") from error
        self.layers.load_state_dict(pretrained.state_dict())

    def folded(self) -> nn.Module:
        """Merge each BatchNorm into the convolution that is registered before it, if that is what feeds it."""
        last: list[Any] = [None, None]
        fed: set[tuple[nn.Module, nn.Module]] = set()

        def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if inputs[0] is last[1]:
                fed.add((last[0], module))
            last[:] = module, output

        watched = [x for x in self.modules() if type(x) is nn.Conv2d or isinstance(x, nn.BatchNorm2d)]
        hooks = [module.register_forward_hook(watch) for module in watched]
        self(next(self.parameters()).new_zeros(1, self._options["in_chans"], 64, 64))
        for hook in hooks:
            hook.remove()
        in_order = [(name, module) for name, module in self.named_modules() if module in watched]
        for (conv_name, conv), (norm_name, norm) in pairwise(in_order):
            # A norm in another block may share its input with a shortcut.
            within = conv_name.startswith(norm_name.rpartition(".")[0] + ".")
            if within and (conv, norm) in fed and isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                self.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
                # Many of timm's norms hold their activation.
                self.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))
        return self

    def _freeze(self, bands: int, tap: int) -> None:
        """Freeze the parameters that one feature map depends on, which are those that its gradient reaches."""
        parameters = list(self.parameters())
        with torch.enable_grad():
            early = self.layers.eval()(torch.zeros(1, bands, 64, 64))[tap].sum()
            gradients = torch.autograd.grad(early, parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)
        self.train()


def load_pretrained(network: nn.Module) -> None:
    """Give every part that offers `load_pretrained()` its published weights."""
    loaders = [module.load_pretrained for module in network.modules() if hasattr(module, "load_pretrained")]
    if not loaders:
        raise MotesError("this model has no backbone with pretrained weights: remove the setting pretrained")
    for loader in loaders:
        cast(Any, loader)()
