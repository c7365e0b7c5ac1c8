"""Predicting on a dataset's samples."""

import logging
from collections.abc import Iterator, Sequence
from typing import Unpack

from motes.datasets.dataset import Sample
from motes.inference.config import OtherSettings, PredictConfig, with_settings
from motes.inference.detector import Detector
from motes.io.prediction import Prediction
from motes.io.sources import OnError, Source
from motes.utils.errors import ImageError, TooManyDetections

logger = logging.getLogger(__name__)


def predict_samples(
    detector: Detector,
    samples: Sequence[Sample],
    min_score: float,
    on_error: OnError,
    config: PredictConfig | None = None,
    **settings: Unpack[OtherSettings],
) -> Iterator[Prediction]:
    """Predict for scoring, inside each readable sample's area. A prediction's `name` is the index of its sample.

    `multi_label` is on by default. A barely trained model can score all of its many classes just above a low
    `min_score`, which is then raised with a warning.
    """
    config = with_settings(config, settings)
    config = with_settings(config, {"multi_label": config.multi_label in (None, True)})
    sources = [Source(str(at), x.path, x.path, area=x.area) for at, x in enumerate(samples) if x.readable]
    # Calibration can shrink low scores, which must not shorten the tail of the precision-recall curve.
    min_score = min(min_score, float(detector.card.calibrated_scores([min_score] * len(detector.card.classes)).min()))
    done, lowest = -1, min_score
    reported: set[str] = set()

    def report_once(error: ImageError) -> None:
        if str(error) not in reported:
            reported.add(str(error))
            on_error(error)

    while True:
        try:
            rest = [source for source in sources if int(source.name) > done]
            for prediction in detector.stream(rest, config=config, threshold=lowest, on_error=report_once):
                if lowest > min_score:
                    note = "%s sees many classes everywhere at a score of %g, so it is run only down to %g"
                    logger.warning(note, detector.name, min_score, lowest)
                done, min_score = int(prediction.name), lowest
                yield prediction
            return
        except TooManyDetections:
            if not 0 < lowest <= 0.5:
                raise
            lowest *= 2
