"""Objects counted by image and class."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from motes.data.formats.table import as_text
from motes.data.formats.writing import open_text
from motes.data.prediction import Prediction
from motes.files import atomic


def counted(predictions: Iterable[Prediction], out: Path, classes: Sequence[str], framed: bool) -> Iterator[Prediction]:
    """Pass predictions through, and write a row of counts for each, zeros included. `framed` adds a frame column."""
    with atomic(out) as scratch, open_text(scratch) as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(["image", *["frame"] * framed, *map(as_text, classes)])
        for prediction in predictions:
            counts = np.bincount(prediction.detections.labels, minlength=len(classes))
            writer.writerow([as_text(prediction.name), *[prediction.frame] * framed, *counts.tolist()])
            yield prediction
