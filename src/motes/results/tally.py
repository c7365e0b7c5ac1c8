"""Keeping count, and showing progress, as predictions go by."""

import logging
import math
import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from motes.io.prediction import Prediction
from motes.io.video import estimate_frame_count, is_video
from motes.utils.errors import ImageError, NothingRead
from motes.utils.progress import progress_bar

logger = logging.getLogger(__name__)


@dataclass
class Tally:
    """What a run has done so far. A video's frames count as images."""

    images: int = 0
    objects: int = 0
    failures: list[ImageError] = field(default_factory=list)

    def fail(self, error: ImageError) -> None:
        logger.error("%s", error)
        self.failures.append(error)

    def watch[P: Prediction](self, predictions: Iterable[P], paths: Sequence[Path | None], title: str) -> Generator[P]:
        """Pass on the predictions for the files `paths`, under a progress bar. A live stream has no paths."""
        began, order = time.monotonic(), {path: position for position, path in enumerate(paths)}
        frames_in = cache(estimate_frame_count)
        with progress_bar(title) as update:
            for prediction in predictions:
                self.images += 1
                self.objects += len(prediction.detections)
                path, part = prediction.path, 1.0
                if path and prediction.frame and is_video(path):
                    part = min(1, prediction.frame / (frames_in(path) or math.inf))
                done = (order[path] + part) / len(paths) if paths else None
                update(done, (time.monotonic() - began) * (1 / done - 1) if done else None, str(self))
                yield prediction
        if not self.images:  # Raised here, before an empty result can replace an earlier one.
            raise NothingRead("no image could be used")

    def __str__(self) -> str:
        skipped = f"; {len(self.failures)} could not be used" if self.failures else ""
        objects = f"{self.objects} object{'s' * (self.objects != 1)}"
        return f"{objects} in {self.images} image{'s' * (self.images != 1)}{skipped}"
