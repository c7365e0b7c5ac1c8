"""Loss scaling for float16, gradient clipping and the count of skipped steps, without waiting for the device."""

import torch
from torch import Tensor

FIRST_SCALE = 1024.0
_LEAST_SCALE, _MOST_SCALE = 1.0, 2.0**16


class LossScaler:
    """Only float16 is scaled. The attributes are tensors, so that a CUDA graph can update them.

    Attributes:
        scale: Multiplies the loss, so that small gradients do not round to zero.
        skipped: The number of steps whose loss or gradient was not finite.
        failures: How many of the latest steps in a row were skipped although the scale could go no lower.
    """

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.scale, self.skipped, self.failures = (torch.zeros((), device=device) for _ in range(3))
        self.start(dtype)

    def start(self, dtype: torch.dtype) -> None:
        """Begin again in this precision."""
        self.enabled = dtype == torch.float16
        self.scale.fill_(FIRST_SCALE if self.enabled else 1.0)
        self.failures.zero_()

    def clip(self, gradient: Tensor, loss: Tensor, max_norm: float) -> Tensor:
        """Clip an unscaled gradient in place, and return whether to take the step. If not, the gradient is zeroed."""
        norm = gradient.norm()
        finite = (norm + loss).isfinite()
        gradient.nan_to_num_(0, 0, 0).mul_(torch.where(finite, (max_norm / norm).clamp(max=1), 0))
        self.skipped.add_(~finite)
        self.failures.add_(self.scale <= _LEAST_SCALE).mul_(~finite)
        if self.enabled:
            self.scale.mul_(torch.where(finite, 1.001, 0.5)).clamp_(_LEAST_SCALE, _MOST_SCALE)
        return finite
