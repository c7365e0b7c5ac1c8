"""Dynamic loss scaling for float16, and gradient clipping, without waiting for the device."""

import torch
from torch import Tensor


class LossScaler:
    """Multiply the loss by `scale`, and pass its flat gradient to `unscale_and_clip`. Only float16 is scaled."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._enabled = dtype == torch.float16
        self.scale = torch.tensor(1024.0 if self._enabled else 1.0, device=device)

    def unscale_and_clip(self, gradient: Tensor, max_norm: float) -> Tensor:
        """Works in place. A gradient that overflowed becomes zero, and halves the scale."""
        norm = gradient.norm() / self.scale
        finite = norm.isfinite()
        factor = torch.where(finite, (max_norm / norm).clamp(max=1) / self.scale, 0)
        if self._enabled:
            self.scale.mul_(torch.where(finite, 1.001, 0.5))
        return gradient.nan_to_num_(0, 0, 0).mul_(factor)
