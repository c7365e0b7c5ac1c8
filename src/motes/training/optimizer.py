"""Optimizers that work on one flat vector of weights.

A step is a handful of large operations whatever the number of layers, and all its state is in tensors that exist
from the start. That lets it replay as a CUDA graph, and makes it simple to save.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional as F

from motes.models.network import Network, backbone_modules
from motes.training.config import TrainConfig
from motes.training.torch_settings import exact_matmul

# The quintic of Jordan et al. (2024), whose five rounds bring singular values to about 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# Narrower weights, such as a stem's or a head's last layer, do better under Adam.
_LEAST_MUON_SIDE = 16
# On a GPU a product of matrices up to this side costs little more than its launch, so all smaller ones share it.
_LAUNCH_BOUND_SIDE = 256


def orthogonalise(stacks: Sequence[Tensor]) -> list[Tensor]:
    """Replace each matrix of several (count, rows, columns) stacks by its nearest orthogonal one.

    The Newton-Schulz iteration X <- p(X X') X runs on the small Gram matrices alone and touches X once, at the end.
    For a 3x3 kernel that is a third of the work, and stacks of different shapes share each product.
    """
    a, b, c = _NEWTON_SCHULZ
    rows = max(stack.shape[1] for stack in stacks)
    gram = torch.cat([F.pad(stack @ stack.mT, (0, rows - stack.shape[1]) * 2) for stack in stacks])
    energy = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-30
    identity = torch.eye(gram.shape[1], device=gram.device)
    gram, factor = gram / energy, identity
    for remaining in reversed(range(5)):
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c) + a * identity
        factor = polynomial if factor is identity else polynomial @ factor
        if remaining:
            gram = polynomial @ gram @ polynomial
    factors = (factor * energy.rsqrt()).split([len(stack) for stack in stacks])
    return [part[:, : x.shape[1], : x.shape[1]] @ x for part, x in zip(factors, stacks, strict=True)]


class Optimizer(ABC):
    """Owns the master copy of the weights: wide matrices first, by shape, then other matrices, then vectors."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self.parameters = sorted(parameters, key=lambda x: (not _is_wide(x), x.ndim < 2, _matrix_shape(x)))
        self.weight_decay = weight_decay
        self.values = self.flatten(self.parameters).detach()
        self.momentum = torch.zeros_like(self.values)
        self._lr_scales: Tensor | None = None
        self._decayed = sum(x.numel() for x in self.parameters if x.ndim > 1)
        parts = self.values.split([x.numel() for x in self.parameters])
        self._views = [_unflatten(part, x) for part, x in zip(parts, self.parameters, strict=True)]

    @staticmethod
    def flatten(tensors: Iterable[Tensor]) -> Tensor:
        """One vector, with kernels in channels-last order, in which they need no copying."""
        return torch.cat([(x.permute(0, 2, 3, 1) if x.ndim == 4 else x).reshape(-1) for x in tensors])

    def scale_lr(self, scales: Mapping[Tensor, float]) -> None:
        """Multiply the learning rate of each parameter by its scale."""
        if set(scales.values()) != {1}:
            self._lr_scales = self.flatten(torch.full_like(x, scales[x]) for x in self.parameters)

    @torch.no_grad()
    def step(self, gradient: Tensor, lr: Tensor, taken: Tensor | float = 1.0) -> None:
        """With `taken` at 0, neither the weights nor the optimizer's state change. The gradient must be finite."""
        direction = self._direction(gradient, taken)
        self.values.sub_((direction if self._lr_scales is None else direction.mul_(self._lr_scales)) * (lr * taken))
        torch._foreach_copy_(self.parameters, self._views)

    def state(self) -> dict[str, Tensor]:
        """The live tensors: copy into them to restore a state."""
        return {"values": self.values, "momentum": self.momentum}

    @abstractmethod
    def _direction(self, gradient: Tensor, taken: Tensor | float) -> Tensor:
        """What to subtract from the weights at a learning rate of 1. It may overwrite `gradient`."""


class SGD(Optimizer):
    """With Nesterov momentum, and weight decay as a term of the gradient."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float, momentum: float = 0.937) -> None:
        super().__init__(parameters, weight_decay)
        self._beta = momentum

    def _direction(self, gradient: Tensor, taken: Tensor | float) -> Tensor:
        gradient[: self._decayed].add_(self.values[: self._decayed], alpha=self.weight_decay)
        self.momentum.mul_(1 - (1 - self._beta) * taken).add_(gradient.mul_(taken))
        return gradient.add_(self.momentum, alpha=self._beta)


class Muon(Optimizer):
    """Orthogonalised momentum for wide matrices and kernels, and AdamW for the rest, at one learning rate."""

    MOMENTUM = 0.95
    ADAM = (0.9, 0.99)
    ORTHOGONAL = True

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(parameters, weight_decay)
        shapes = [_matrix_shape(x) for x in self.parameters if self.ORTHOGONAL and _is_wide(x)]
        self._stacks = [(len(list(same)), *shape) for shape, same in groupby(shapes)]
        self._wide = sum(map(math.prod, self._stacks))
        self.variance = torch.zeros_like(self.values[self._wide :])
        self.steps = self.values.new_zeros(())

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"variance": self.variance, "steps": self.steps}

    def _direction(self, gradient: Tensor, taken: Tensor | float) -> Tensor:
        with exact_matmul(gradient.device):  # Under TF32 the iteration on the Gram matrices blows up.
            self._orthogonal(gradient[: self._wide], self.momentum[: self._wide], taken)
        self._adaptive(gradient[self._wide :], self.momentum[self._wide :], taken)
        gradient[: self._decayed].add_(self.values[: self._decayed], alpha=self.weight_decay)
        return gradient

    def _orthogonal(self, gradient: Tensor, momentum: Tensor, taken: Tensor | float) -> None:
        gradient.lerp_(momentum.lerp_(gradient, (1 - self.MOMENTUM) * taken), self.MOMENTUM)
        parts = gradient.split([math.prod(shape) for shape in self._stacks])
        stacks = [part.view(shape) for part, shape in zip(parts, self._stacks, strict=True)]
        wide = sorted((x if x.shape[1] <= x.shape[2] else x.mT for x in stacks), key=lambda x: x.shape[1])
        for _, same_size in groupby(wide, lambda x: max(x.shape[1], _LAUNCH_BOUND_SIDE * x.is_cuda)):
            group = list(same_size)
            for stack, result in zip(group, orthogonalise(group), strict=True):
                # This gives the update the size of a typical Adam update (Liu et al. 2025).
                stack.copy_(result.mul_(0.2 * math.sqrt(stack.shape[2])))

    def _adaptive(self, gradient: Tensor, momentum: Tensor, taken: Tensor | float) -> None:
        first, second = self.ADAM
        self.steps += taken
        momentum.lerp_(gradient, (1 - first) * taken)
        self.variance.lerp_(gradient.square(), (1 - second) * taken)
        correction1, correction2 = (-torch.expm1(self.steps.clamp(min=1) * math.log(beta)) for beta in self.ADAM)
        gradient.copy_(momentum / correction1 / ((self.variance / correction2).sqrt() + 1e-8))


class AdamW(Muon):
    ADAM = (0.9, 0.999)
    ORTHOGONAL = False


def optimizer_for(network: Network, config: TrainConfig) -> Optimizer:
    """The configured optimizer, for the network's trainable parameters."""
    trainable = {name: x for name, x in network.named_parameters() if x.requires_grad}
    if config.optimizer == "sgd":
        optimizer: Optimizer = SGD(trainable.values(), config.weight_decay, config.momentum)
    else:
        optimizer = (Muon if config.optimizer == "muon" else AdamW)(trainable.values(), config.weight_decay)
    backbone = {x for module in backbone_modules(network) for x in module.parameters()}
    scales: dict[Tensor, float] = {x: config.backbone_lr_scale if x in backbone else 1.0 for x in trainable.values()}
    for name, x in trainable.items():
        scales[x] *= math.prod(scale for part, scale in network.lr_scales.items() if part in name)
    optimizer.scale_lr(scales)
    return optimizer


def _matrix_shape(x: Tensor) -> tuple[int, int]:
    return (len(x), x.numel() // len(x)) if x.ndim > 1 else (1, x.numel())


def _is_wide(x: Tensor) -> bool:
    return min(_matrix_shape(x)) >= _LEAST_MUON_SIDE


def _unflatten(part: Tensor, like: Tensor) -> Tensor:
    if like.ndim != 4:
        return part.view(like.shape)
    return part.view(like.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
