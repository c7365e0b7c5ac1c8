"""The model that makes suggestions, with what it has found so far."""

import secrets
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from motes.datasets.names import loose
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.io.sources import OnError, Source
from motes.labelling.labels import Box, Labels
from motes.labelling.project import Place
from motes.labelling.scoring import score_new_patches

if TYPE_CHECKING:
    from motes.inference.detector import Detector

# The page's slider shows suggestions down to this fraction of their class's threshold.
_FAINTEST = 1 / 3
# The model sees this many pixels around a patch, and at least its largest object, so that none is cut at the edge.
_MARGIN = 32


class Model:
    """A detector whose labels are the project's class ids. Run it from one thread.

    `labels` are those of the moment when it was trained or opened.

    Attributes:
        own: whether it was trained in this folder, so that its class ids hold even after a class is renamed.
        patches: the detections that touch each patch that it has been run on, down to low scores.
        counted: its prediction for each image that has been counted.
        unsuited: the images that it failed on.
    """

    def __init__(self, detector: Detector, labels: Labels, own: bool) -> None:
        self.detector, self.own, card = detector, own, detector.card
        by_name = {loose(each.name): key for key, each in labels.classes.items()}
        ids = card.class_ids if own else [by_name.get(loose(name), -1) for name in card.classes]
        self._ids = np.array(ids)
        self._thresholds = dict(zip(ids, card.thresholds, strict=True))
        self._score = lru_cache(1)(lambda now, _: score_new_patches(self.patches.copy(), labels, now))
        self._version = secrets.token_hex(4)
        self.patches: dict[Place, Detections] = {}
        self.counted: dict[str, Prediction] = {}
        self.unsuited: set[str] = set()

    def describe(self, labels: Labels) -> dict[str, Any]:
        """`scores` come from training's own validation, which it skips if there are few labels."""
        return {
            "version": self._version,
            "own": self.own,
            "name": self.detector.name,
            "scores": self.detector.card.scores if self.own else {},
            "new_patches": self._score(labels, len(self.patches)),
        }

    def thresholds(self, found: Detections) -> list[float]:
        """That of each detection's class."""
        return [self._thresholds[key] for key in found.labels.tolist()]

    def find_around(self, path: Path, size: tuple[int, int], patch: Box) -> Detections:
        card = self.detector.card
        margin = max(_MARGIN, (card.largest or 0) / card.scale_for(size))
        area = shapely.box(*np.add(patch, (-margin, -margin, margin, margin)).round().clip(0, size * 2))
        source = Source(path.name, path, area=area)
        (prediction,) = self.detector.stream([source], threshold=_FAINTEST * min(card.thresholds))
        found = self._with_ids(prediction.detections)
        touching = ((found.boxes[:, :2] < patch[2:]) & (found.boxes[:, 2:] > patch[:2])).all(1)
        return found[touching & (found.scores >= _FAINTEST * np.array(self.thresholds(found)))]

    def find_in(self, paths: dict[str, Path], on_error: OnError) -> Iterator[Prediction]:
        """As `motes predict` does by default. A source has no `path`, so that only a stack's first page is read."""
        sources = [Source(name, path) for name, path in paths.items()]
        for prediction in self.detector.stream(sources, on_error=on_error):
            yield replace(prediction, detections=self._with_ids(prediction.detections))

    def _with_ids(self, found: Detections) -> Detections:
        found = replace(found, labels=self._ids[found.labels], classes=())
        return found[found.labels >= 0]
