"""Scoring the averaged weights during a run, through the same pipeline as any prediction."""

import logging
import math
import random
import time

import torch

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.area import in_blocks
from motes.evaluation.curves import Goal
from motes.evaluation.metrics import Metrics
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.inference.backends.pytorch import TorchBackend
from motes.inference.detector import Detector
from motes.inference.labelled import predict_samples
from motes.io.area import extent
from motes.models.network import Network
from motes.training.data.gsd import sample_scale
from motes.utils.errors import ImageError

logger = logging.getLogger(__name__)

MOST_IMAGES = 1000
LOWEST_SCORE = 0.005
# Thresholds that are tuned on fewer would be worse than a late end.
_FEWEST_OBJECTS = 200
_BLOCK = 6000  # The side, in the network's pixels.


def _some[T](items: list[T]) -> list[T]:
    return random.Random(0).sample(items, min(len(items), MOST_IMAGES))


class Validator:
    """Scores a seeded choice of the validation split, shuffled, so that a validation cut short is still a fair one.

    Attributes:
        work: the pixels that training would get through in the time of one validation, roughly.
        seconds: how long the last one took.
        complete: whether the last one reached the end.
    """

    def __init__(self, dataset: Dataset, card: ModelCard, goal: Goal, device: torch.device) -> None:
        self._card, self._goal, self._device, self._gsd = card, goal, device, dataset.gsd
        self._protocol = PROTOCOLS["points" if dataset.points else "dense"]
        self._reported: set[str] = set()
        scaled = ((x, sample_scale(x, card, dataset.gsd)) for x in _some(dataset.split("val")) if x.readable)
        # An orthomosaic is scored in blocks, so that validation can stop in time.
        blocks = _some([(block, scale) for x, scale in scaled for block in in_blocks(x, _BLOCK / scale)])
        self._samples = [block for block, _ in blocks]
        pixels = sum(math.prod(extent(block.area, block.size)[2:]) * scale**2 for block, scale in blocks)
        # A GPU trains so fast that decoding and scoring on the host dominate.
        self.work = pixels * (10 if device.type == "cuda" else 0.25)
        self.seconds: float | None = None
        self.complete = False

    def __call__(self, network: Network, allowance: float) -> Metrics | None:
        """Metrics on as many images as `allowance` seconds permit, or None if there were no objects among them."""
        began = time.monotonic()
        detector = Detector(TorchBackend(network, self._device), self._card, "the averaged weights")
        scored, found = [], []
        objects, self.complete = 0, True
        for prediction in predict_samples(detector, self._samples, LOWEST_SCORE, self._report, gsd=self._gsd):
            scored.append(self._samples[int(prediction.name)])
            found.append(prediction.detections)
            objects += int((~scored[-1].annotations.ignored).sum())
            late = (time.monotonic() - began) * (1 + 1 / len(scored)) > 0.9 * allowance
            if late and scored[-1] is not self._samples[-1] and objects >= _FEWEST_OBJECTS:
                self.complete = False
                break
        metrics = score(scored, found, self._card.classes, self._protocol, None, self._goal) if scored else None
        self.seconds = time.monotonic() - began
        return metrics if metrics and metrics.objects else None

    def _report(self, error: ImageError) -> None:
        if str(error) not in self._reported:
            self._reported.add(str(error))
            logger.warning("%s; validation goes on without it", error)
