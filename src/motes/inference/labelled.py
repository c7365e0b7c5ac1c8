"""Predicting on a dataset's samples."""

from collections.abc import Iterator, Sequence

from motes.data.dataset import Sample
from motes.data.prediction import Prediction
from motes.inference.detector import Detector
from motes.inference.sources import OnError, Source


def predict_samples(
    detector: Detector,
    samples: Sequence[Sample],
    threshold: float,
    on_error: OnError,
    scale: float | None = None,
    gsd: float | None = None,
) -> Iterator[Prediction]:
    """Predict inside each readable sample's area. A prediction's `name` is the position of its sample."""
    sources = [Source(str(at), x.path, x.path, area=x.area) for at, x in enumerate(samples) if x.readable]
    return detector.stream(sources, threshold, scale, on_error=on_error, gsd=gsd)
