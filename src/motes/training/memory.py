"""How much of a batch, and of the dataset, a GPU can hold."""

import copy
import math
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor

from motes.models.network import Network, Targets
from motes.nn.devices import borrowing, dtype_name, free_memory, memory_layout
from motes.training.gradients import mixed_precision, training_dtype
from motes.utils.device_errors import unless_out_of_memory
from motes.utils.fast_paths import HALF_TRAINING, Precision

# Fractions of the free memory. A step is held twice, by its graph and by the warm-up of the next one.
_CACHE_FRACTION, _STEP_FRACTION = 0.3, 0.28
_USUAL_CACHE_MB, _LARGEST_CACHE_MB = 1024.0, 16384.0
_TRIAL_CROPS, _TRIAL_OBJECTS = 2, 256
# Copies of the weights besides the network's: the optimizer's values, momentum and scales, the EMA and two gradients.
_WEIGHT_COPIES = 6
# BatchNorm learns badly from fewer crops, and a smaller crop cuts most objects.
_LEAST_BATCH, _LEAST_CROP = 2, 128


class MicroBatches(NamedTuple):
    """A step runs the network `count` times, on `batch` crops of the side `crop`, and averages the gradients."""

    count: int  # type: ignore[assignment]
    batch: int
    crop: int

    @classmethod
    def of(cls, batch: int, crop: int, most: int | None) -> Self:
        """Equal parts of at most `most` crops. They add up to `batch` exactly, unless they would have to be tiny."""
        fewest = math.ceil(batch / (most or batch))
        exact = (
            count for count in range(fewest, 2 * fewest + 1) if not batch % count and batch >= _LEAST_BATCH * count
        )
        count = next(exact, fewest)
        return cls(count, math.ceil(batch / count), crop)

    def halved(self, network: Network) -> Self | None:
        """Half the batch or else half the crop's side, with as many pixels in a step. None if neither can shrink."""
        if self.batch > _LEAST_BATCH:
            return self.of(self.count * self.batch, self.crop, math.ceil(self.batch / 2))
        crop = network.stride * math.ceil(self.crop / 2 / network.stride)
        if network.fixed_view or not _LEAST_CROP <= crop < self.crop:
            return None
        return self._replace(count=round(self.count * (self.crop / crop) ** 2), crop=crop)


def cache_megabytes(device: torch.device) -> float:
    if device.type != "cuda":
        return _USUAL_CACHE_MB
    return min(max(_CACHE_FRACTION * free_memory(device) // 2**20, 1.0), _LARGEST_CACHE_MB)


def affordable_pixels(
    network: Network, bands: int, crop: int, precision: Precision | None, device: torch.device
) -> float:
    """The most pixels that a batch may have, by the free memory and a trial step with the loss and the gradient."""
    if device.type == "cpu":
        return math.inf
    trial, used = partial(_trial_bytes, network, bands, crop, device), None
    dtype = training_dtype(device, precision)
    if half := HALF_TRAINING.get(dtype_name(dtype)):

        def in_half() -> float | None:
            with half.trying(device):
                return trial(dtype)
            return None

        used = unless_out_of_memory(in_half)
    if (used := used or unless_out_of_memory(partial(trial, torch.float32))) is None:
        return 0
    spare = free_memory(device) - _WEIGHT_COPIES * _weight_bytes(network)
    return max(0, _STEP_FRACTION * spare * _TRIAL_CROPS * crop**2 / used)


def _trial_bytes(network: Network, bands: int, crop: int, device: torch.device, dtype: torch.dtype) -> float:
    """The most memory that a step on a few crops takes at one time, apart from the weights."""
    layout = memory_layout(device)
    with borrowing(device):
        network = copy.deepcopy(network).to(device, memory_format=layout)  # type: ignore[call-overload]
        images = torch.randn(_TRIAL_CROPS, bands, crop, crop).to(device, memory_format=layout)
        rectangles = torch.tensor([0.0, 0, 16, 16, 0]).repeat(_TRIAL_OBJECTS, 1)
        rectangles[:, :2].uniform_(0, crop)
        owners = torch.arange(_TRIAL_OBJECTS) * _TRIAL_CROPS // _TRIAL_OBJECTS
        targets = Targets(*(x.to(device) for x in (owners, rectangles, torch.zeros_like(owners))))
        # The first pass also makes the workspaces of cuBLAS, which stay and do not grow with the batch.
        for _ in range(2):
            before = _start_measuring(device)
            with mixed_precision(device, dtype):
                terms = network.loss(images, targets, torch.ones((), device=device))
            held = _peak_bytes(device)
            _backward(network, torch.stack(list(terms.values())).sum())
        return max(held, _peak_bytes(device) - _weight_bytes(network), before + 1) - before


def _backward(network: Network, loss: Tensor) -> None:
    torch.autograd.grad(loss, [x for x in network.parameters() if x.requires_grad], allow_unused=True)


def _start_measuring(device: torch.device) -> int:
    if device.type == "mps":
        return torch.mps.current_allocated_memory()
    torch.cuda.reset_peak_memory_stats(device)
    return torch.cuda.memory_allocated(device)


def _peak_bytes(device: torch.device) -> int:
    """MPS records no peak, so there it is what the forward pass has kept for the backward pass."""
    return torch.mps.current_allocated_memory() if device.type == "mps" else torch.cuda.max_memory_allocated(device)


def _weight_bytes(network: Network) -> int:
    return sum(x.nbytes for x in network.parameters() if x.requires_grad)
