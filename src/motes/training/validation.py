"""Scoring the averaged weights during a run, through the same pipeline as any prediction."""

import logging
import random
import time
from collections.abc import Sequence

import torch

from motes.data.dataset import Sample
from motes.errors import ImageError
from motes.evaluation.metrics import Metrics
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.inference.detector import Detector
from motes.inference.runner import TorchRunner
from motes.models.card import ModelCard
from motes.models.network import Network

logger = logging.getLogger(__name__)

MOST_IMAGES = 1000
LOWEST_SCORE = 0.005


class Validator:
    """Scores a seeded choice of `samples`, in shuffled order, so that a validation cut short is still a fair one.

    Attributes:
        work: the pixels that training would get through in the time of one validation, roughly.
        seconds: how long the last one took.
        complete: whether the last one reached the end.
    """

    def __init__(self, samples: Sequence[Sample], card: ModelCard, device: torch.device) -> None:
        self._samples = random.Random(0).sample(list(samples), min(len(samples), MOST_IMAGES))
        self._card, self._device = card, device
        self._reported: set[str] = set()
        pixels = sum(sample.size[0] * sample.size[1] * card.scale_for(sample.size) ** 2 for sample in self._samples)
        # A GPU trains so fast that decoding and scoring on the host dominate.
        self.work = pixels * (10 if device.type == "cuda" else 0.25)
        self.seconds: float | None = None
        self.complete = False

    def __call__(self, network: Network, allowance: float) -> Metrics | None:
        """Metrics on as many images as `allowance` seconds permit, or None if there were no objects among them."""
        began = time.monotonic()
        detector = Detector(TorchRunner(network, self._device), self._card, "the averaged weights")
        by_path = {sample.path: sample for sample in self._samples}
        scored, found = [], []
        self.complete = True
        for prediction in detector.stream(list(by_path), LOWEST_SCORE, on_error=self._report):
            assert prediction.path
            scored.append(by_path[prediction.path])
            found.append(prediction.detections)
            if (time.monotonic() - began) * (1 + 1 / len(scored)) > 0.9 * allowance and len(scored) < len(by_path):
                self.complete = False
                break
        metrics = score(scored, found, self._card.classes, PROTOCOLS["dense"]) if scored else None
        self.seconds = time.monotonic() - began
        return metrics if metrics and metrics.objects else None

    def _report(self, error: ImageError) -> None:
        if str(error) not in self._reported:
            self._reported.add(str(error))
            logger.warning("%s; validation goes on without it", error)
