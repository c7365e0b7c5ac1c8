"""One training step: render a planned batch, run forward and backward, and update the weights and their EMA.

Several processes average their gradients in one all-reduce of a flat vector. DistributedDataParallel cannot be used,
because it hooks into `backward` of what `forward` returned, and here the gradients come from `autograd.grad`. The
all-reduce lies between two CUDA graphs, because each process captures a new size of target table at its own step.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

import torch
from torch import Tensor

from motes.models.network import Network, Targets
from motes.nn.devices import CudaGraphCache, memory_layout, upload
from motes.training.config import TrainConfig
from motes.training.data.augment import render, render_by_piece
from motes.training.data.cache import ImageCache
from motes.training.data.sampler import Plan
from motes.training.ema import ModelEMA
from motes.training.freezing import freeze
from motes.training.loss_scaler import LossScaler
from motes.training.optimizer import optimizer_for
from motes.training.process_group import ProcessGroup
from motes.training.run import Compilation
from motes.training.schedule import learning_rate


def training_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it, float16 on older GPUs, and otherwise float32."""
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return torch.bfloat16
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


class TrainStep:
    """Holds the network, its EMA and the optimizer. A step never waits for the device."""

    def __init__(
        self, network: Network, config: TrainConfig, cache: ImageCache, compilation: Compilation, group: ProcessGroup
    ) -> None:
        self._config, self._cache, self._device, self._group = config, cache, cache.pixels.device, group
        self._layout = memory_layout(self._device)
        self.network = network.to(self._device, memory_format=self._layout).train()  # type: ignore[call-overload]
        freeze(network, config.freeze)
        self.ema = ModelEMA(network, config.ema_window)
        self._optimizer = optimizer_for(self.network, config)
        statistics = [x for x in self.network.buffers() if x.is_floating_point()]
        self._statistics = statistics or [torch.zeros(1, device=self._device)]
        self._dtype = training_dtype(self._device)
        self._scaler = LossScaler(self._dtype, self._device)

        self._render: Callable[..., Tensor] = render_by_piece if self._device.type == "cpu" else render
        self._compiled = compilation != "none"
        if self._compiled:
            self._render = torch.compile(render, dynamic=False)
            self.network.compile_training(whole=compilation == "whole")
        self._use_graphs = self._device.type == "cuda" and network.capturable
        self._graphs: dict[Callable, CudaGraphCache] = {}

    def close(self) -> None:
        """Free the CUDA graphs, which a reference cycle would otherwise keep in memory."""
        self._graphs.clear()

    def step(self, plan: Plan, step: int, progress: float) -> dict[str, Tensor]:
        """Learn from one batch. The loss terms that come back are valid until the next step."""
        scalars = torch.tensor([learning_rate(self._config, step, progress), self.ema.momentum(step), progress])
        with ExitStack() as settings:
            if self._device.type == "cuda":  # Crops have one shape, so timing cuDNN's kernels once pays.
                settings.enter_context(torch.backends.cudnn.flags(enabled=True, benchmark=True))
            if self._compiled:  # A machine whose compiler does not work still trains, more slowly.
                settings.enter_context(torch._dynamo.config.patch(suppress_errors=True))
            scalars, *columns = (upload(x, self._device) for x in (scalars, *map(torch.from_numpy, plan)))
            if self._group.size == 1:
                return self._call(self._whole_step, scalars, *columns)
            names, before, shared = self._call(self._before_all_reduce, scalars, *columns)
            self._group.all_reduce(shared)
            return dict(zip(names, self._call(self._after_all_reduce, scalars, before, shared), strict=True))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that later steps depend on, by its name in the state file."""
        parts = {
            "network": self.network.state_dict(),
            "averaged": self.ema.network.state_dict(),
            "optimiser": self._optimizer.state(),
            "step": {"loss_scale": self._scaler.scale, "random": torch.get_rng_state()},
        }
        return {f"{part}.{name}": x for part, tensors in parts.items() for name, x in tensors.items()}

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        for name, x in self.state().items():
            x.copy_(saved[name])
        torch.set_rng_state(saved["step.random"])

    def _call[T](self, part: Callable[..., T], *inputs: Tensor) -> T:
        """Run a part of the step, as a CUDA graph where that is possible."""
        if self._use_graphs and part not in self._graphs:
            self._graphs[part] = CudaGraphCache(part, self._device)
        return self._graphs.get(part, part)(*inputs)

    def _whole_step(self, scalars: Tensor, *plan: Tensor) -> dict[str, Tensor]:
        before = self._flat_statistics()
        terms, gradient = self._forward_backward(scalars, *plan)
        self._update(scalars, gradient, before, self._flat_statistics())
        return terms

    def _before_all_reduce(self, scalars: Tensor, *plan: Tensor) -> tuple[list[str], Tensor, Tensor]:
        """The loss terms' names, the BatchNorm statistics before this batch, and this process's part of the sum.

        That part joins the gradient, the change in the statistics (so that constant ones stay exact) and the terms.
        """
        assert self._config.batch
        before = self._flat_statistics()
        terms, gradient = self._forward_backward(scalars, *plan)
        shared = torch.cat([gradient, self._flat_statistics() - before, torch.stack(list(terms.values()))])
        return list(terms), before, shared.mul_(self._group.local_batch(self._config.batch) / self._config.batch)

    def _after_all_reduce(self, scalars: Tensor, before: Tensor, shared: Tensor) -> Tensor:
        """Update from the sum over all processes, and return the averaged loss terms."""
        weights = len(self._optimizer.values)
        gradient, change, terms = shared.tensor_split([weights, weights + len(before)])
        self._update(scalars, gradient, before, before + change)
        return terms

    def _forward_backward(self, scalars: Tensor, *plan: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """The loss terms, and the flat gradient of their sum times the loss scale."""
        _, _, progress = scalars.unbind()
        images = self._render(self._cache.pixels, self._cache.gain, self._cache.offset, *plan[:4], self._config.crop)
        mixed = self._dtype != torch.float32
        targets = Targets(*plan[4:7], plan[7] if plan[7].numel() else None)
        with torch.autocast(self._device.type, self._dtype if mixed else None, enabled=mixed, cache_enabled=False):
            terms = self.network.loss(images.contiguous(memory_format=self._layout), targets, progress)
        loss = torch.stack(list(terms.values())).sum() * self._scaler.scale
        gradients = torch.autograd.grad(loss, self._optimizer.parameters, materialize_grads=True)
        return {name: term.detach() for name, term in terms.items()}, self._optimizer.flatten(gradients).detach()

    @torch.no_grad()
    def _update(self, scalars: Tensor, gradient: Tensor, before: Tensor, after: Tensor) -> None:
        """`before` and `after` are the BatchNorm statistics before and after the batch."""
        lr, ema_momentum, _ = scalars.unbind()
        self._optimizer.step(self._scaler.unscale_and_clip(gradient, self._config.clip_grad), lr)
        # Running statistics would never recover from a batch that overflowed.
        parts = torch.where(after.isfinite(), after, before).split([x.numel() for x in self._statistics])
        torch._foreach_copy_(
            self._statistics, [part.view_as(x) for part, x in zip(parts, self._statistics, strict=True)]
        )
        self.ema.update(ema_momentum)

    def _flat_statistics(self) -> Tensor:
        return torch.cat([x.flatten() for x in self._statistics])
