import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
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


def with_triton(check):
    """Call `check(device)` on a GPU or else in Triton's interpreter, which is chosen before Triton is imported."""
    if not importlib.util.find_spec("triton"):
        pytest.skip("needs Triton")
    if torch.cuda.is_available():
        return check("cuda")
    code = f"from {check.__module__} import {check.__name__} as check; check('cpu')"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=environment, check=True)
