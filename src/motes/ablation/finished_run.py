"""Scoring and timing the final weights of a run.

Its model file has the weights that did best on the validation images, which flatters them there. Those may also be
from before a late part of the schedule, such as DyFrFPN's suppression, which would then not be compared at all.
"""

import logging
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from motes.datasets.dataset import Dataset, Sample
from motes.geometry.detections import Detections
from motes.inference.backends.pytorch import TorchBackend, for_prediction, prediction_dtype
from motes.inference.detector import Detector
from motes.inference.labelled import predict_samples
from motes.models.serialization import build
from motes.nn.devices import memory_layout
from motes.training.data.gsd import sample_scale
from motes.training.folder import RunFolder
from motes.training.validation import LOWEST_SCORE
from motes.utils.errors import ImageError, MotesError
from motes.utils.files import atomic

logger = logging.getLogger(__name__)

_EMA_PREFIX = "averaged."
_TIMED_PASSES = 5


class FinishedRun:
    def __init__(self, folder: RunFolder, device: torch.device) -> None:
        self.run, tensors = folder.load_state()
        self._device, self._saved = device, folder.path / "detections.npz"
        self._network = build(self.run.card).eval()
        self._network.load_state_dict({name: tensors[_EMA_PREFIX + name] for name in self._network.state_dict()})

    def detections(self, data: Dataset) -> list[Detections]:
        """Those of each validation image, best first. They are saved, so that a run is predicted only once."""
        if not self._saved.exists():
            _save(self._predict(data), self._saved)
        with np.load(self._saved) as saved:
            columns = dict(saved)
        bounds = columns.pop("bounds")
        found = Detections(classes=data.classes, **columns)
        return [found[first:last] for first, last in pairwise(bounds)]

    @torch.no_grad()
    def milliseconds(self, sample: Sample, size: tuple[int, int], gsd: float | None) -> float:
        """The folded network's least time for a window of `size` pixels of an image, at the model's own scale."""
        card, device, stride = self.run.card, self._device, self._network.stride
        network, scale = for_prediction(self._network, device), sample_scale(sample, card, gsd)
        height, width = (-(-max(1, round(side * scale)) // stride) * stride for side in size[::-1])
        images = torch.rand(1, card.bands, height, width)
        images = images.to(device, prediction_dtype(device), memory_format=memory_layout(device))
        seconds = []
        for _ in range(_TIMED_PASSES):
            began = time.perf_counter()
            network.scan(images)[-1].sum().item()  # Reading a value waits for the device.
            seconds.append(time.perf_counter() - began)
        return 1000 * min(seconds)

    def _predict(self, data: Dataset) -> list[Detections]:
        def skip(error: ImageError) -> None:
            logger.warning("%s; its objects count as missed", error)

        samples = data.split("val")
        detector = Detector(TorchBackend(self._network, self._device), self.run.card, "the final weights")
        predictions = predict_samples(detector, samples, LOWEST_SCORE, skip, gsd=data.gsd)
        found = {int(x.name): x.detections[np.argsort(-x.detections.scores, stable=True)] for x in predictions}
        if not found:
            raise MotesError(f"none of the validation images of {data.root} can be read")
        nothing = next(iter(found.values()))[:0]
        return [found.get(at, nothing) for at in range(len(samples))]


def _save(found: list[Detections], path: Path) -> None:
    with atomic(path, durable=True) as scratch:
        columns = Detections.concatenate(found).columns() | {"bounds": np.cumsum([0, *map(len, found)])}
        np.savez(scratch, allow_pickle=False, **columns)
