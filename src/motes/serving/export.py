"""Turns the detections that the page shows into a file, with the writers of `motes predict`."""

import tempfile
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from motes.checkpoint.card import ModelCard
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.io.reader import Georeference
from motes.results.files import write_predictions
from motes.serving.schema import Answer
from motes.utils.errors import MotesError, unknown


class Export(BaseModel):
    """Answers of /predict, each with only the detections to write."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: Literal["csv", "coco", "geojson"]
    images: list[Answer]


def exported(export: Export, card: ModelCard) -> bytes:
    predictions = [_prediction(answer, card) for answer in export.images]
    with tempfile.TemporaryDirectory(prefix="motes-") as folder:
        write_predictions(predictions, out := Path(folder, "export"), export.format, card.classes, card.class_ids)
        return out.read_bytes()


def _prediction(answer: Answer, card: ModelCard) -> Prediction:
    rows, labels = answer.detections, {name: label for label, name in enumerate(card.classes)}
    if foreign := {row.label for row in rows} - set(labels):
        raise unknown("class", foreign.pop(), card.classes)
    if any((row.corners is not None) != card.oriented for row in rows):
        raise MotesError("these detections are from another model")
    uncertain = rows and all(row.uncertainty is not None for row in rows)
    found = Detections(
        np.array([row.box for row in rows]).reshape(-1, 4),
        np.array([row.score for row in rows]),
        np.array([labels[row.label] for row in rows], int),
        card.classes,
        np.array([row.corners for row in rows]).reshape(-1, 4, 2) if card.oriented else None,
        uncertainty=np.array([row.uncertainty for row in rows]) if uncertain else None,
    )
    place = answer.georeference
    georeference = Georeference(place.transform, _as_wkt(place.crs), place.resolution) if place else None
    return Prediction(answer.image, (answer.width, answer.height), found, georeference=georeference)


def _as_wkt(text: str) -> str:
    """GDAL would take any other text for the name of a file or an address to read."""
    from rasterio.crs import CRS, CRSError

    try:
        return str(CRS.from_wkt(text).to_wkt(version="WKT2_2019"))
    except CRSError:
        raise MotesError("the coordinate system is not valid WKT") from None
