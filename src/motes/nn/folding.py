"""Folding: fusing BatchNorms and parallel kernels, which gives a module's faster inference form."""

import copy
from typing import TypeVar, cast

import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


def fold[M: nn.Module](module: M) -> M:
    """A copy of `module` that gives its evaluation-mode outputs in fewer operations, and cannot be trained.

    A block takes part by offering `folded()`, which returns its replacement. That is called on the copy,
    before the block's children are folded; the replacement's children are folded next.
    """
    with torch.no_grad():
        return cast(M, _fold_in_place(copy.deepcopy(module).eval()).eval().requires_grad_(False))


def _fold_in_place(module: nn.Module) -> nn.Module:
    if callable(folded := getattr(module, "folded", None)):
        module = folded()
    for name, child in module.named_children():
        setattr(module, name, _fold_in_place(child))
    return module
