"""Leaving some layers of a network untrained."""

from collections.abc import Sequence

from torch import nn

from motes.models.network import backbone_modules
from motes.utils.errors import MotesError, unknown


def freeze(network: nn.Module, names: Sequence[str]) -> None:
    """Fix the weights and BatchNorm statistics of the named modules. Call it after `network.train()`.

    A name is "backbone", "none", or a module's name in `network.named_modules()`, such as "body.stages.0".
    """
    modules = {name: [module] for name, module in network.named_modules() if name}
    modules["none"] = []
    if backbone := backbone_modules(network):
        modules["backbone"] = backbone
    for name in names:
        if name not in modules:
            raise unknown("layer to freeze", name, sorted(key for key in modules if key.count(".") < 2))
        for module in nn.ModuleList(modules[name]).requires_grad_(False).modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
    if not any(x.requires_grad for x in network.parameters()):
        raise MotesError(f"freezing {', '.join(names)} leaves nothing to train")
