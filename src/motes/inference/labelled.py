"""Predicting on a dataset's samples."""

import logging
from collections.abc import Iterator, Sequence

from motes.datasets.dataset import Sample
from motes.inference.detector import Detector
from motes.io.prediction import Prediction
from motes.io.sources import OnError, Source
from motes.utils.errors import ImageError, TooManyDetections

logger = logging.getLogger(__name__)


def predict_samples(
    detector: Detector,
    samples: Sequence[Sample],
    threshold: float,
    on_error: OnError,
    scale: float | None = None,
    gsd: float | None = None,
) -> Iterator[Prediction]:
    """Predict inside each readable sample's area. A prediction's `name` is the position of its sample.

    A barely trained model of many classes scores them all just above a low `threshold`, which is then raised.
    """
    sources = [Source(str(at), x.path, x.path, area=x.area) for at, x in enumerate(samples) if x.readable]
    done, lowest = -1, threshold
    reported: set[str] = set()

    def report_once(error: ImageError) -> None:
        if str(error) not in reported:
            reported.add(str(error))
            on_error(error)

    while True:
        try:
            rest = [source for source in sources if int(source.name) > done]
            for prediction in detector.stream(rest, lowest, scale, on_error=report_once, gsd=gsd):
                if lowest > threshold:
                    note = "%s sees many classes everywhere at a score of %g, so it is run only down to %g"
                    logger.warning(note, detector.name, threshold, lowest)
                done, threshold = int(prediction.name), lowest
                yield prediction
            return
        except TooManyDetections:
            if not 0 < lowest <= 0.5:
                raise
            lowest *= 2
