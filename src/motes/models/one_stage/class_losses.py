"""Losses on class logits whose target is the quality of a box, from 0 to 1. Without a target, it is background."""

import torch
from torch import Tensor
from torch.nn import functional as F


def varifocal(logits: Tensor, quality: Tensor | None = None) -> Tensor:
    """Cross-entropy, weighted by the quality for an object and by 0.75 score^2 for background (Zhang et al. 2021)."""
    entropy, easy = F.softplus(logits), 0.75 * logits.sigmoid().square()
    return easy * entropy if quality is None else torch.where(quality > 0, quality, easy) * (entropy - logits * quality)


def quality_focal(logits: Tensor, quality: Tensor | None = None) -> Tensor:
    """Cross-entropy, weighted by the square of the score's error (Li et al. 2020)."""
    entropy, score = F.softplus(logits), logits.sigmoid()
    return score.square() * entropy if quality is None else (score - quality).square() * (entropy - logits * quality)
