"""DyFrDet's LDM for a one-stage head, whose own boxes are the means. Sigma is worked out only where needed."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from motes.models.one_stage.assignment import SLACK, Assignment
from motes.models.one_stage.coders import Coder
from motes.nn.dyfrdet.ldm import Spread, ldm_loss

_HIDDEN = 32
# The errors for which sigma would be 1: of the centre as a fraction of the side, and of the side's logarithm. Either
# alone brings the IoU down to 0.6. Sides count SLACK pixels more, or sigma would be 1 for every tiny object.
CENTRE_UNIT = 0.25
SIDE_UNIT = 0.5


class UncertaintyHead(nn.Module):
    """Sigma of a box's centre and sides, from the codes of its cell, which are `widths[level]` numbers."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.readers = nn.ModuleList(nn.Linear(width, _HIDDEN) for width in widths)
        self.spread = Spread(4, _HIDDEN)

    def forward(self, level: int, codes: Tensor, local: Tensor) -> Tensor:
        """The largest sigma (...) of cells, from their codes (..., D) and the coder's rectangles (..., 4 or 5)."""
        return self._sigma(self.readers[level](codes), local).amax(-1)

    def costs(self, codes: Sequence[Tensor], parameters: Tensor, assigned: Assignment, coder: Coder) -> Tensor:
        """The loss (T, K) at the assigned cells, from their parameters and each level's codes (B, H, W, D)."""
        cells, truth = assigned.cells, assigned.truth
        read, first = parameters.new_zeros(()), 0
        # Each level reads as many cells as were assigned on all, since to count its own would be to read a value.
        for reader, level in zip(self.readers, (x.flatten(0, 2) for x in codes), strict=True):
            own = level.index_select(0, (cells.flatten() - first).clamp(0, len(level) - 1))
            read = torch.where((cells >= first)[..., None], reader(own).unflatten(0, cells.shape), read)
            first += len(level)
        sigma = self._sigma(read, coder.decode(parameters.detach()))

        offset, size = coder.compare(parameters, truth)
        slack = SLACK / truth[..., 5:]
        true_size = truth[..., 2:4] + slack
        errors = torch.cat([offset / true_size / CENTRE_UNIT, ((size + slack) / true_size).log() / SIDE_UNIT], -1)
        return ldm_loss(errors, sigma, torch.zeros_like(errors))

    def _sigma(self, read: Tensor, local: Tensor) -> Tensor:
        return self.spread(read.relu(), torch.cat([local[..., :2], (1 + local[..., 2:4]).log()], -1))
