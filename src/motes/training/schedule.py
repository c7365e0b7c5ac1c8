"""The learning rate over a run."""

import math

from motes.training.config import TrainConfig

_LEAST_WARMUP_STEPS = 10


def learning_rate(config: TrainConfig, step: int, progress: float) -> float:
    warmup = min(1.0, (step + 1) / _LEAST_WARMUP_STEPS, progress / config.warmup + 0.05 if config.warmup else 1)
    decay = {
        "linear": min(1.0, (1 - progress) / 0.6),
        "cosine": 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2,
        "steps": 0.1 ** sum(progress >= milestone for milestone in config.lr_milestones),
        "constant": 1.0,
    }
    return config.lr * warmup * decay[config.schedule]
