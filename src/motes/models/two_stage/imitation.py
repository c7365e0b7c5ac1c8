"""CFINet's feature imitation (Yuan et al. 2023): features of hard objects imitate easy ones of their class."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.models.two_stage.matching import highest_bids
from motes.nn.norms import GroupNorm

DEPTH = 256
TEMPERATURE = 0.6
# Drawn at each step from each class's exemplars, and from the background.
KEYS = 64
# An object's quality puts it in one of three groups, and the worse the group, the more it has to imitate.
_FAIR, _GOOD = 0.25, 0.65
_POOR_WEIGHT, _FAIR_WEIGHT, _GOOD_WEIGHT = 0.5, 0.1, 0.05
_LEAST_PROPOSALS = 2
_EMBEDDING = 128
_BYTE = 127


def summariser(width: int) -> nn.Module:
    """Three unpadded convolutions, from (N, width, 7, 7) to (N, width)."""
    layers = nn.Sequential()
    for _ in range(3):
        layers.extend([nn.Conv2d(width, width, 3, bias=False), GroupNorm(width // 8, width), nn.ReLU()])
    return layers.append(nn.Flatten())


def contrastive_loss(queries: Tensor, keys: Tensor, alike: Tensor, usable: Tensor) -> Tensor:
    """The supervised contrastive loss (Khosla et al. 2020) of each of (Q, D) unit vectors against (K, D) others.

    `usable` (K,) says which keys count, and `alike` (Q, K) which are of the query's class. With none, the loss is 0.
    """
    logits = torch.where(usable, (queries @ keys.T).float() / TEMPERATURE, -1e4)
    alike = alike & usable
    return -(logits.log_softmax(1) * alike).sum(1) / alike.sum(1).clamp(min=1)


class Imitation(nn.Module):
    """Embeds the summaries of RoIs, and keeps a queue of each class's exemplars.

    The queue holds bytes, which the trainer does not average. It is part of the state only in training mode, so that a
    run resumes exactly and a model file goes without it.
    """

    queue: Tensor
    written: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        hidden = 2 * width
        self.embed = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, _EMBEDDING)
        )
        # The last row takes whatever is not to be kept.
        queue = torch.zeros(classes * DEPTH + 1, _EMBEDDING, dtype=torch.int8)
        self.register_buffer("queue", queue, persistent=False)
        self.register_buffer("written", torch.zeros(classes, dtype=torch.long), persistent=False)

    def forward(
        self, summaries: Tensor, rows: Tensor, labels: Tensor, scores: Tensor, background: Tensor, real: Tensor
    ) -> Tensor:
        """The mean loss of Q RoIs, after which the best of each well-detected object joins the queue.

        Args:
            summaries: (Q, width).
            rows: (Q,) each one's row of `labels`, which are the classes (T,) of the batch's objects.
            scores: (Q,) its IoU times the score of the true class, or -1 if it is no positive.
            background, real: Summaries (K, width), and (K,) which of them do show background.
        """
        queries, others = (F.normalize(self.embed(x).float(), dim=1) for x in (summaries, background))
        positive, classes = scores >= 0, labels[rows]
        counts, totals = (scores.new_zeros(len(labels)).index_add_(0, rows, x * positive) for x in (1.0, scores))
        quality = (totals / counts.clamp(min=1))[rows]
        weights = torch.where(quality < _FAIR, _POOR_WEIGHT, torch.where(quality < _GOOD, _FAIR_WEIGHT, _GOOD_WEIGHT))

        exemplars, kinds = self._draw()
        alike = classes[:, None] == F.pad(kinds, (0, len(others)), value=len(self.written))
        usable = torch.cat([self.written[kinds] > 0, real])
        losses = contrastive_loss(queries, torch.cat([exemplars, others]), alike, usable)

        best = highest_bids(rows[:, None], scores[:, None], len(labels))[1][rows]
        chosen = positive & (best == torch.arange(len(rows), device=rows.device))
        self._keep(queries.detach(), classes, chosen & (quality >= _GOOD) & (counts[rows] >= _LEAST_PROPOSALS))
        return (losses * weights * positive).sum() / positive.sum().clamp(min=1)

    def folded(self) -> nn.Module:
        return nn.Identity()

    def _draw(self) -> tuple[Tensor, Tensor]:
        """KEYS exemplars of each class, and their classes. A class that has none gives zeros."""
        kinds = torch.arange(len(self.written) * KEYS, device=self.queue.device) // KEYS
        slots = torch.randint_like(kinds, 2**24) % self.written.clamp(1, DEPTH)[kinds]
        return self.queue[kinds * DEPTH + slots].float() / _BYTE, kinds

    def _keep(self, embeddings: Tensor, classes: Tensor, chosen: Tensor) -> None:
        classes = classes.clamp(min=0)
        counted = ((classes == torch.arange(len(self.written), device=classes.device)[:, None]) & chosen).cumsum(1)
        before = counted.gather(0, classes[None])[0] - 1
        slots = classes * DEPTH + (self.written[classes] + before) % DEPTH
        slots = torch.where(chosen & (before < DEPTH), slots, len(self.queue) - 1)
        self.queue.index_copy_(0, slots, (embeddings * chosen[:, None] * _BYTE).round().to(torch.int8))
        self.written += counted[:, -1]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.training:
            destination.update(self.named_buffers(prefix.removesuffix(".")))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        for name, buffer in self.named_buffers(prefix.removesuffix(".")):
            buffer.copy_(state_dict.get(name, buffer))
