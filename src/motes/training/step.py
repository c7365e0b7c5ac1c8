"""One training step, from a plan to updated and averaged weights.

Several processes average their gradients as DistributedDataParallel would, but in one all-reduce of the flat vector.
That class hooks into `backward` of what its `forward` returned, and here gradients come from `autograd.grad` of `loss`.
The all-reduce lies between two CUDA graphs, because processes meet a size of target table, and capture it, at
different steps.
"""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TypeVar

import torch
from torch import Tensor

from motes.models.network import Network, Targets
from motes.nn.devices import CudaGraphCache, memory_layout, upload
from motes.training.config import TrainConfig
from motes.training.data.augment import render
from motes.training.data.cache import ImageCache
from motes.training.data.sampler import Plan
from motes.training.optimizer import optimizer_for
from motes.training.process_group import ProcessGroup
from motes.training.run import Compilation
from motes.training.schedule import learning_rate

T = TypeVar("T")

# The norms' statistics are averaged along with the weights. A slow running mean before that would leave them
# describing older weights, which costs a run of a few hundred steps half its AP.
_STATISTICS_MOMENTUM = 0.3


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, float16 on older GPUs, and float32 on a CPU."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


class TrainStep:
    """Holds the network, its running average and the optimizer. A step never waits for the device."""

    def __init__(
        self, network: Network, config: TrainConfig, cache: ImageCache, compilation: Compilation, group: ProcessGroup
    ) -> None:
        self._config, self._cache, self._device, self._group = config, cache, cache.pixels.device, group
        self._layout = memory_layout(self._device)
        self.network = network.to(self._device, memory_format=self._layout).train()  # type: ignore[call-overload]
        self.averaged: Network = copy.deepcopy(self.network).eval().requires_grad_(False)
        self._optimizer = optimizer_for(self.network, config)
        self._live, self._means = _floats(self.network), _floats(self.averaged)
        statistics = [x for x in self.network.buffers() if x.is_floating_point()]
        self._statistics = statistics or [torch.zeros(1, device=self._device)]
        for norm in network.modules() if config.ema_window else ():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = _STATISTICS_MOMENTUM
        self._dtype = training_dtype(self._device)
        self._loss_scale = torch.tensor(1024.0 if self._dtype == torch.float16 else 1.0, device=self._device)

        self._render: Callable[..., Tensor] = render
        self._compiled = compilation != "none"
        if self._compiled:
            self._render = torch.compile(render, dynamic=False)
            self.network.compile_training(whole=compilation == "whole")
        self._replayable = self._device.type == "cuda" and network.capturable
        self._replayed: dict[Callable, CudaGraphCache] = {}

    def close(self) -> None:
        """Let go of the graphs. They and this object refer to each other, so they would hold their memory on."""
        self._replayed.clear()

    def step(self, plan: Plan, step: int, progress: float) -> dict[str, Tensor]:
        """Learn from one batch. The loss terms that come back are valid until the next step."""
        newest_share = 1 / (1 + self._config.ema_window * step)
        dials = torch.tensor([learning_rate(self._config, step, progress), newest_share, progress])
        with ExitStack() as settings:
            if self._device.type == "cuda":  # Crops have one shape, so timing cuDNN's kernels once pays.
                settings.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True))
            if self._compiled:  # A machine whose compiler does not work still trains, more slowly.
                settings.enter_context(torch._dynamo.config.patch(suppress_errors=True))
            dials, *columns = (upload(x, self._device) for x in (dials, *map(torch.from_numpy, plan)))
            if self._group.size == 1:
                return self._call(self._step_alone, dials, *columns)
            names, before, findings = self._call(self._contribute, dials, *columns)
            self._group.add_up(findings)
            return dict(zip(names, self._call(self._absorb, dials, before, findings), strict=True))

    def state(self) -> dict[str, Tensor]:
        """All that a later step depends on, by name."""
        parts = {
            "network": self.network.state_dict(),
            "averaged": self.averaged.state_dict(),
            "optimiser": self._optimizer.state(),
            "step": {"loss_scale": self._loss_scale, "random": torch.get_rng_state()},
        }
        return {f"{part}.{name}": x for part, tensors in parts.items() for name, x in tensors.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, x in self.state().items():
            x.copy_(saved[name])
        torch.set_rng_state(saved["step.random"])

    def _call(self, part: Callable[..., T], *inputs: Tensor) -> T:
        """Run a part of the step, as a CUDA graph where that is possible."""
        if self._replayable and part not in self._replayed:
            self._replayed[part] = CudaGraphCache(part, self._device)
        return self._replayed.get(part, part)(*inputs)

    def _step_alone(self, dials: Tensor, *plan: Tensor) -> dict[str, Tensor]:
        before = self._flat_statistics()
        terms, gradient = self._differentiate(dials, *plan)
        self._update(dials, gradient, before, self._flat_statistics())
        return terms

    def _contribute(self, dials: Tensor, *plan: Tensor) -> tuple[list[str], Tensor, Tensor]:
        """The terms' names, the norms' statistics before this batch, and this process's part of what is averaged.

        That is the gradient, the change in the statistics, so that constants among them stay exact, and the terms.
        """
        assert self._config.batch
        before = self._flat_statistics()
        terms, gradient = self._differentiate(dials, *plan)
        findings = torch.cat([gradient, self._flat_statistics() - before, torch.stack(list(terms.values()))])
        return list(terms), before, findings.mul_(self._group.share(self._config.batch) / self._config.batch)

    def _absorb(self, dials: Tensor, before: Tensor, findings: Tensor) -> Tensor:
        """Learn from what all processes found, and return their terms."""
        weights = len(self._optimizer.values)
        gradient, change, terms = findings.tensor_split([weights, weights + len(before)])
        self._update(dials, gradient, before, before + change)
        return terms

    def _differentiate(self, dials: Tensor, *plan: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The loss terms, and the flat gradient of their sum times the loss scale."""
        _, _, progress = dials.unbind()
        images = self._render(self._cache.pixels, self._cache.gain, self._cache.offset, *plan[:4], self._config.crop)
        mixed = self._dtype != torch.float32
        with torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed, cache_enabled=False):
            terms = self.network.loss(images.contiguous(memory_format=self._layout), Targets(*plan[4:]), progress)
        loss = torch.stack(list(terms.values())).sum() * self._loss_scale
        gradients = torch.autograd.grad(loss, self._optimizer.parameters, materialize_grads=True)
        return {name: term.detach() for name, term in terms.items()}, self._optimizer.flatten(gradients).detach()

    @torch.no_grad()
    def _update(self, dials: Tensor, gradient: Tensor, before: Tensor, after: Tensor) -> None:
        """`before` and `after` are the norms' statistics on either side of the batch."""
        rate, newest_share, _ = dials.unbind()
        self._optimizer.step(self._tamed(gradient), rate)
        # Running statistics would never recover from a batch that overflowed.
        parts = torch.where(after.isfinite(), after, before).split([x.numel() for x in self._statistics])
        torch._foreach_copy_(
            self._statistics, [part.view_as(x) for part, x in zip(parts, self._statistics, strict=True)]
        )
        moves = torch._foreach_sub(self._live, self._means)
        torch._foreach_mul_(moves, newest_share)
        torch._foreach_add_(self._means, moves)

    def _flat_statistics(self) -> Tensor:
        return torch.cat([x.flatten() for x in self._statistics])

    def _tamed(self, gradient: Tensor) -> Tensor:
        """Unscaled and clipped, or zero if it overflowed, in which case float16's loss scale backs off."""
        norm = gradient.norm() / self._loss_scale
        finite = norm.isfinite()
        factor = torch.where(finite, (self._config.clip_grad / norm).clamp(max=1) / self._loss_scale, 0)
        if self._dtype == torch.float16:
            self._loss_scale.mul_(torch.where(finite, 1.001, 0.5))
        return gradient.nan_to_num_(0, 0, 0).mul_(factor)


def _floats(network: Network) -> list[Tensor]:
    return [x for x in network.state_dict().values() if x.is_floating_point()]
