import torch
from torch import nn

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def randomised(module):
    """Move every parameter and running statistic off its start, where zeros and ones would hide mistakes."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += torch.randn_like(parameter) * (
                0.3 if parameter.ndim == 1 else 0.5 / parameter[0].numel() ** 0.5
            )
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.running_mean.normal_(0, 0.3)
                norm.running_var.uniform_(0.5, 2)
    return module


def flat(outputs):
    """All the tensors in nested lists and tuples."""
    return [outputs] if isinstance(outputs, torch.Tensor) else [tensor for part in outputs for tensor in flat(part)]
