"""Scoring the averaged weights during a run, through the same pipeline as any prediction."""

import logging
import math
import random
import time
from typing import Literal

import numpy as np
import torch

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.area import in_blocks
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import Assessment, assess
from motes.geometry.detections import Detections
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
# By split. Thresholds that are tuned on fewer objects would be worse than a late end.
_FEWEST_OBJECTS = {"val": 200, "train": 20}
# By split, the side in the network's pixels of the blocks in which a large image is scored, so as to stop in time.
_BLOCK = {"val": 6000, "train": 2048}


def _some[T](items: list[T]) -> list[T]:
    return random.Random(0).sample(items, min(len(items), MOST_IMAGES))


class Validator:
    """Predicts and scores a seeded choice of a split's images, shuffled, so that a pass cut short is still a fair one.

    Attributes:
        held_out: Whether the split is "val". Training images serve only to choose thresholds and mine hard negatives.
        work: The pixels that training would get through in the time of one pass, roughly.
        seconds: How long the last pass took.
        complete: Whether the last pass reached the end.
    """

    def __init__(self, dataset: Dataset, split: Literal["val", "train"], card: ModelCard, device: torch.device) -> None:
        self._card, self._device, self._gsd = card, device, dataset.gsd
        self._protocol = PROTOCOLS["points" if dataset.points else "dense"]
        self._reported: set[str] = set()
        self.held_out, self._fewest_objects = split == "val", _FEWEST_OBJECTS[split]
        scaled = ((x, sample_scale(x, card, dataset.gsd)) for x in _some(dataset.split(split)) if x.readable)
        blocks = _some([(block, scale) for x, scale in scaled for block in in_blocks(x, _BLOCK[split] / scale)])
        self._samples = [block for block, _ in blocks]
        pixels = sum(math.prod(extent(block.area, block.size)[2:]) * scale**2 for block, scale in blocks)
        # A GPU trains so fast that decoding and scoring on the host dominate.
        self.work = pixels * (10 if device.type == "cuda" else 0.5)
        self.seconds: float | None = None
        self.complete = False

    def __call__(self, network: Network, allowance: float) -> Assessment | None:
        """Scores on as many images as `allowance` seconds permit, or None if there were no objects among them."""
        began = time.monotonic()
        scored, found = self.predict(network, allowance, self._fewest_objects)
        result = assess(scored, found, self._card.classes, self._protocol) if scored else None
        self.seconds = time.monotonic() - began
        return result if result and result.metrics.objects else None

    def predict(
        self, network: Network, allowance: float, fewest_objects: int = 0
    ) -> tuple[list[Sample], list[Detections]]:
        """As many images as `allowance` seconds permit, and their detections of the classes that they label."""
        began = time.monotonic()
        detector = Detector(TorchBackend(network, self._device), self._card, "the averaged weights")
        samples, found = [], []
        objects, self.complete = 0, True
        for prediction in predict_samples(detector, self._samples, LOWEST_SCORE, self._report, gsd=self._gsd):
            samples.append(sample := self._samples[int(prediction.name)])
            found.append(prediction.detections[~np.isin(prediction.detections.labels, sample.source.unlabelled)])
            objects += int((~sample.annotations.ignored).sum())
            late = (time.monotonic() - began) * (1 + 1 / len(samples)) > 0.9 * allowance
            if late and sample is not self._samples[-1] and objects >= fewest_objects:
                self.complete = False
                break
        self.seconds = time.monotonic() - began
        return samples, found

    def _report(self, error: ImageError) -> None:
        if str(error) not in self._reported:
            self._reported.add(str(error))
            logger.warning("%s; validation goes on without it", error)
