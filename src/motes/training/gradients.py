"""From a planned batch to its gradient, in half precision and compiled where those agree with the plain path."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from motes.models.network import PADDING, Network, Targets
from motes.nn.devices import choose_dtype, dtype_name, memory_layout, upload
from motes.training.data.augment import render, render_by_piece
from motes.training.data.cache import ImageCache
from motes.training.data.sampler import Plan
from motes.training.loss_scaler import FIRST_SCALE, LossScaler
from motes.training.optimizer import Optimizer
from motes.training.run import Compilation
from motes.training.torch_settings import compiler_mode
from motes.utils.fast_paths import COMPILATION, HALF_TRAINING, FastPath, Precision

type Undoing = Callable[[], AbstractContextManager[object]]

_LOSS_TOLERANCE = 0.15
# Only the gradient's norm is compared, within this factor. In a deep, untrained network, rounding alone can leave its
# direction nearly unrelated to the exact one.
_GRADIENT_FACTOR = 4
_TRIAL_CROPS = 2


def training_dtype(device: torch.device, precision: Precision | None = None) -> torch.dtype:
    """By default bfloat16 where the hardware has it, float16 on older CUDA GPUs, and otherwise float32."""
    usual: Precision = "float32"
    if device.type == "cuda":
        usual = "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    elif device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        usual = "bfloat16"
    return choose_dtype(device, precision, usual, HALF_TRAINING)


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else None, enabled=mixed, cache_enabled=False)


def uploaded(plan: Plan, device: torch.device) -> list[Tensor]:
    return [upload(torch.from_numpy(column), device) for column in plan]


class BatchGradient:
    """Renders a batch from the cache, and runs the network forward and backward.

    Attributes:
        crop: The side of the crops in pixels.
        names: The names of the loss terms, known after the first batch.
    """

    def __init__(
        self,
        network: Network,
        parameters: Sequence[Tensor],
        images: ImageCache,
        crop: int,
        precision: Precision | None,
        compilation: Compilation,
    ) -> None:
        self._network, self._parameters, self._images, self.crop = network, parameters, images, crop
        self._device = device = images.pixels.device
        self._layout, self.dtype = memory_layout(device), training_dtype(device, precision)
        self.scaler = LossScaler(self.dtype, device)
        self.names: list[str] = []
        self._render: Callable[..., Tensor] = render_by_piece if device.type == "cpu" else render
        # The CPU's default has run on real hardware, and a short run there cannot spare the time for a comparison.
        self._compares_half = device.type != "cpu" or precision is not None
        self._compiled = compilation != "none" and COMPILATION.is_on(device)
        if self._compiled:
            with COMPILATION.trying(device):
                self._render = torch.compile(render, dynamic=False)
                network.compile_training(whole=compilation == "whole")

    def __call__(self, progress: Tensor, plan: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The loss terms, and the flat gradient of their sum."""
        return self._run(self.dtype, COMPILATION.works(self._device), self.scaler.scale, progress, plan)

    @property
    def half(self) -> FastPath | None:
        """The fast path of the precision in use, or None in float32."""
        return HALF_TRAINING.get(dtype_name(self.dtype))

    def suspect(self) -> FastPath | None:
        """The fast path to give up first after an error."""
        return COMPILATION if self._compiled and COMPILATION.works(self._device) else self.half

    def follow_fast_paths(self) -> None:
        """Change to float32 if half precision has been turned off."""
        if self.half and not self.half.works(self._device):
            self.dtype = torch.float32
            self.scaler.start(self.dtype)

    def prove_half(self, progress: Tensor, plan: Plan, undoing: Undoing) -> None:
        """Compare with float32 on a few crops, since the whole batch may not fit in memory in float32."""
        if self.half and self._compares_half:
            trial = partial(self._trial, progress, uploaded(_first_crops(plan), self._device), undoing, False)
            self._compare(self.half, partial(trial, self.dtype), partial(trial, torch.float32))
            self.follow_fast_paths()

    def prove_compiled(self, progress: Tensor, plan: Plan, undoing: Undoing) -> None:
        if self._compiled and COMPILATION.works(self._device):
            trial = partial(self._trial, progress, uploaded(plan, self._device), undoing)
            self._compare(COMPILATION, partial(trial, True, self.dtype), partial(trial, False, self.dtype))

    def _compare(self, path: FastPath, fast: Callable[[], list[Tensor]], plain: Callable[[], list[Tensor]]) -> None:
        expected_terms, expected_norm = plain()

        def terms() -> list[Tensor]:
            found, norm = fast()
            ratio = float(norm / expected_norm)
            if 0 < expected_norm < math.inf and not 1 / _GRADIENT_FACTOR <= ratio <= _GRADIENT_FACTOR:
                raise ArithmeticError(f"the gradient's norm is {ratio:.3g} times the plain path's")
            return [found]

        path.proves(self._device, terms, lambda: [expected_terms], _LOSS_TOLERANCE)

    def _trial(
        self, progress: Tensor, plan: Sequence[Tensor], undoing: Undoing, compiled: bool, dtype: torch.dtype
    ) -> list[Tensor]:
        """The terms and the gradient's norm, at a loss scale that does not overflow if there is one."""
        for scale in (FIRST_SCALE, FIRST_SCALE**0.5, 1) if dtype == torch.float16 else (1,):
            with undoing():
                terms, gradient = self._run(dtype, compiled, scale, progress, plan)
            if (norm := gradient.norm()).isfinite():
                break
        return [terms, norm]

    def _run(
        self, dtype: torch.dtype, compiled: bool, scale: Tensor | float, progress: Tensor, plan: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        source, scaled = self._images, dtype == torch.float16
        targets = Targets(plan[4], plan[5], plan[6], plan[7] if plan[7].numel() else None)
        with compiler_mode(compiled) if self._compiled else nullcontext():
            images = self._render(source.pixels, source.gain, source.offset, *plan[:4], self.crop)
            with mixed_precision(self._device, dtype):
                named = self._network.loss(images.contiguous(memory_format=self._layout), targets, progress)
            self.names, terms = list(named), torch.stack(list(named.values())).float()
            loss = terms.sum() * scale if scaled else terms.sum()
            gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        gradient = Optimizer.flatten(gradients).detach()
        return terms.detach(), gradient.div_(scale) if scaled else gradient


def _first_crops(plan: Plan) -> Plan:
    count = _TRIAL_CROPS
    return Plan(
        plan.seams[:count],
        plan.warps[: 4 * count],
        plan.starts[: 4 * count],
        plan.colours[:count],
        plan.images % count,
        plan.rectangles,
        np.where(plan.images < count, plan.labels, PADDING),
        plan.unlabelled[:count],
    )
