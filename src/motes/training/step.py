"""One training step: the gradient of a batch, then the update of the weights and their EMA.

The gradients of several micro-batches, and of several processes, are averaged as one flat vector.
DistributedDataParallel cannot be used, because it hooks into `backward` of what `forward` returned, and here the
gradients come from `autograd.grad`. The all-reduce lies between two CUDA graphs, because each process captures a new
size of target table at its own step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor

from motes.models.network import Network
from motes.nn.cuda_graphs import CudaGraphCache
from motes.nn.devices import memory_layout, random_state, set_random_state, upload
from motes.training.config import TrainConfig
from motes.training.data.cache import ImageCache
from motes.training.data.sampler import Plan
from motes.training.ema import ModelEMA
from motes.training.freezing import freeze
from motes.training.gradients import BatchGradient, uploaded
from motes.training.optimizer import optimizer_for
from motes.training.process_group import ProcessGroup
from motes.training.run import Compilation
from motes.training.schedule import learning_rate
from motes.training.torch_settings import timed_convolutions
from motes.utils.device_errors import explaining_device_errors
from motes.utils.errors import MotesError
from motes.utils.fast_paths import TRAINING_GRAPHS

# Reading a value waits for the device, so a GPU is asked only this often.
GPU_READ_STEPS = 16
_MOST_FAILURES = 8
# Atomic additions make two runs of a step differ, and the optimizer's normalisation enlarges that.
_GRAPH_TOLERANCE = 0.3
_RANDOM = {"cpu": "step.random", "cuda": "step.random_cuda", "mps": "step.random_mps"}
# States of formats 1 and 2 lack these.
_OPTIONAL = {"step.skipped", "step.failures"}

type _Part = Callable[..., Sequence[Tensor]]


class TrainStep:
    """Holds the network, its EMA and the optimizer. A step whose loss or gradient is not finite changes none."""

    def __init__(
        self, network: Network, config: TrainConfig, cache: ImageCache, compilation: Compilation, group: ProcessGroup
    ) -> None:
        assert config.crop and config.batch
        self._config, self._device, self._group = config, cache.pixels.device, group
        self._share = group.local_batch(config.batch) / config.batch
        self.network = network.to(self._device, memory_format=memory_layout(self._device)).train()  # type: ignore[call-overload]
        freeze(network, config.freeze)
        self.ema = ModelEMA(network, config.ema_window)
        self._optimizer = optimizer = optimizer_for(self.network, config)
        statistics = [x for x in self.network.buffers() if x.is_floating_point()]
        self._statistics = statistics or [torch.zeros(1, device=self._device)]
        self._kept = self._flat_statistics()  # The BatchNorm statistics as of the last update.
        self._gradient = BatchGradient(network, optimizer.parameters, cache, config.crop, config.precision, compilation)
        self._scaler, self._proven = self._gradient.scaler, False
        self._use_graphs = self._device.type == "cuda" and network.capturable and TRAINING_GRAPHS.is_on(self._device)
        self._graphs: dict[_Part, CudaGraphCache] = {}

    @property
    def skipped(self) -> int:
        """The number of steps so far whose loss or gradient was not finite."""
        return int(self._scaler.skipped)

    def close(self) -> None:
        """Free the CUDA graphs, which a reference cycle would otherwise keep in memory."""
        self._graphs.clear()

    def reset(self, crop: int | None = None) -> None:
        """Free the graphs and forget a step that was cut short. Later steps have crops of this side, if it is given."""
        self._graphs.clear()
        self._set_statistics(self._kept)
        self._gradient.follow_fast_paths()
        self._gradient.crop = crop or self._gradient.crop

    def step(self, plans: Sequence[Plan], step: int, progress: float) -> dict[str, Tensor]:
        """Learn from the micro-batches of one batch. The loss terms that come back are valid until the next step."""
        if self._device.type == "cpu" or step % GPU_READ_STEPS == 0:
            self._recover_if_failing(step)
        values = learning_rate(self._config, step, progress), self.ema.momentum(step), progress
        scalars = upload(torch.tensor([*values, self._share / len(plans)]), self._device)
        if not self._proven:
            self._gradient.prove_half(scalars[2], plans[0], self._undoing)
        with timed_convolutions(self._device):
            if not self._proven:
                self._gradient.prove_compiled(scalars[2], plans[0], self._undoing)
                self._proven = True
            if self._group.size == len(plans) == 1:
                terms, _ = self._learn(self._whole_step, scalars, plans[0])
            else:
                terms = self._averaged_step(scalars, plans)
        return dict(zip(self._gradient.names, terms, strict=True))

    def state(self) -> dict[str, Tensor]:
        """Every tensor that later steps depend on, by its name in the state file."""
        scaler = self._scaler
        parts = {
            "network": self.network.state_dict(),
            "averaged": self.ema.network.state_dict(),
            "optimiser": self._optimizer.state(),
            "step": {"loss_scale": scaler.scale, "skipped": scaler.skipped, "failures": scaler.failures},
        }
        random = {_RANDOM[kind]: x for kind, x in random_state(self._device).items()}
        return {f"{part}.{name}": x for part, tensors in parts.items() for name, x in tensors.items()} | random

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Continue from a `state`, which may come from another device or precision."""
        self._copy_from(saved)
        if self._scaler.enabled != (self._scaler.scale.item() > 1):
            self._scaler.start(self._gradient.dtype)

    def _copy_from(self, saved: Mapping[str, Tensor]) -> None:
        for name, x in self.state().items():
            if name not in _RANDOM.values() and (name in saved or name not in _OPTIONAL):
                x.copy_(saved[name])
        set_random_state(self._device, {kind: saved[name] for kind, name in _RANDOM.items() if name in saved})
        self._kept.copy_(self._flat_statistics())

    @contextmanager
    def _undoing(self) -> Iterator[None]:
        saved = {name: x.clone() for name, x in self.state().items()}
        try:
            yield
        finally:
            self._copy_from(saved)

    def _recover_if_failing(self, step: int) -> None:
        if self._scaler.failures.item() < _MOST_FAILURES:
            return
        if not (half := self._gradient.half):
            cause = f"its loss or gradient is not finite even in float32 ({self.skipped} steps were skipped)"
            raise MotesError(f"training diverged at step {step}: {cause}; try an lr below {self._config.lr}")
        half.turn_off(self._device, f"{_MOST_FAILURES} steps in a row were not finite")
        self.reset()

    def _averaged_step(self, scalars: Tensor, plans: Sequence[Plan]) -> Tensor:
        total = self._learn(self._contribution, scalars, plans[0])[0].clone()
        for plan in plans[1:]:
            total += self._learn(self._contribution, scalars, plan)[0]
        self._group.all_reduce(total)
        # One process alone cannot repeat the step with less memory once the others have had its gradient.
        with explaining_device_errors(self._device) if self._group.size > 1 else nullcontext():
            return self._call(self._update_from_total, scalars, total)[0]

    def _learn(self, part: _Part, scalars: Tensor, plan: Plan) -> Sequence[Tensor]:
        """Run a part that computes a gradient. After an error, do so again with one fast path fewer."""
        columns = uploaded(plan, self._device)
        while path := self._gradient.suspect():
            with path.trying(self._device):
                return self._call(part, scalars, *columns)
            self.reset()
        return self._call(part, scalars, *columns)

    def _call(self, part: _Part, *inputs: Tensor) -> Sequence[Tensor]:
        """Run a part of the step, as a CUDA graph where that is possible."""
        if self._use_graphs and part not in self._graphs:
            graphs = CudaGraphCache(part, self._device, TRAINING_GRAPHS, _GRAPH_TOLERANCE, undoing=self._undoing)
            self._graphs[part] = graphs
        return self._graphs.get(part, part)(*inputs)

    def _whole_step(self, scalars: Tensor, *plan: Tensor) -> Sequence[Tensor]:
        """The loss terms, and the direction of the update, by which a graph is compared with the plain path."""
        terms, gradient = self._gradient(scalars[2], plan)
        self._update(scalars, terms, gradient, self._flat_statistics())
        return terms, gradient

    def _contribution(self, scalars: Tensor, *plan: Tensor) -> Sequence[Tensor]:
        """One micro-batch's part of the average, as one vector.

        It joins the gradient, the change in the BatchNorm statistics (so constant ones stay exact) and the terms.
        """
        terms, gradient = self._gradient(scalars[2], plan)
        joined = torch.cat([gradient, self._flat_statistics() - self._kept, terms])
        self._set_statistics(self._kept)
        return [joined.mul_(scalars[3])]

    def _update_from_total(self, scalars: Tensor, total: Tensor) -> Sequence[Tensor]:
        weights = len(self._optimizer.values)
        gradient, change, terms = total.clone().tensor_split([weights, weights + len(self._kept)])
        self._update(scalars, terms, gradient, self._kept + change)
        return terms, gradient

    @torch.no_grad()
    def _update(self, scalars: Tensor, terms: Tensor, gradient: Tensor, statistics: Tensor) -> None:
        """A skipped step is multiplied by zero, because a branch would wait for the device."""
        lr, ema_momentum, *_ = scalars.unbind()
        finite = self._scaler.clip(gradient, terms.sum(), self._config.clip_grad)
        taken = finite.float()
        self._optimizer.step(gradient, lr, taken)
        self._kept.copy_(torch.where(finite & statistics.isfinite(), statistics, self._kept))
        self._set_statistics(self._kept)
        self.ema.update(ema_momentum * taken)

    def _flat_statistics(self) -> Tensor:
        return torch.cat([x.flatten() for x in self._statistics])

    def _set_statistics(self, values: Tensor) -> None:
        parts = values.split([x.numel() for x in self._statistics])
        torch._foreach_copy_(self._statistics, [y.view_as(x) for x, y in zip(self._statistics, parts, strict=True)])
