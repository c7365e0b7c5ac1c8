"""Keeping count, and showing progress, as predictions go by."""

import logging
import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from motes.io.prediction import Prediction
from motes.io.video import is_video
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

    def watch(
        self, predictions: Iterable[Prediction], paths: Sequence[Path | None], title: str
    ) -> Generator[Prediction]:
        """Pass on the predictions for the files `paths`, under a progress bar."""
        began, order = time.monotonic(), {path: position for position, path in enumerate(paths)}
        with progress_bar(title) as update:
            for prediction in predictions:
                self.images += 1
                self.objects += len(prediction.detections)
                in_video = prediction.path is not None and is_video(prediction.path)
                done = (order[prediction.path] + (not in_video)) / len(paths)
                update(done, None if in_video else (time.monotonic() - began) * (1 / done - 1), str(self))
                yield prediction
        if not self.images:  # Raised here, before an empty result can replace an earlier one.
            raise NothingRead("no image could be used")

    def __str__(self) -> str:
        skipped = f"; {len(self.failures)} could not be used" if self.failures else ""
        objects = f"{self.objects} object{'s' * (self.objects != 1)}"
        return f"{objects} in {self.images} image{'s' * (self.images != 1)}{skipped}"
