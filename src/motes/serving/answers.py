"""From predictions and model cards to what clients get."""

import base64
import json
import secrets
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from starlette.responses import Response

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import MODEL_NAME
from motes.datasets.names import choose_classes
from motes.datasets.parsing.writing import ImageBoxes
from motes.drawing import class_colour, save_drawing
from motes.geometry.detections import Detections
from motes.inference.config import PredictConfig
from motes.inference.detector import Detector
from motes.io.images import open_image
from motes.io.prediction import Prediction
from motes.results.files import write_predictions
from motes.serving.schema import Class, Model, Options

FILE_TYPES = {"csv": "text/csv", "geojson": "application/geo+json"}


def answer(
    prediction: Prediction,
    upload: Path,
    card: ModelCard,
    options: Options,
    classes: str | int | Collection[str | int] | None,
) -> Response:
    """In the format that was asked for. Scratch files go beside the `upload`."""
    if options.format in FILE_TYPES:
        out = upload.with_name("answer")
        write_predictions([prediction], out, options.format, card.classes, card.class_ids)
        return Response(out.read_bytes(), media_type=FILE_TYPES[options.format])
    counts = np.bincount(prediction.detections.distinct().labels, minlength=len(card.classes)).tolist()
    # Plain values in the shape of `schema.Answer`, since an object a box would take several times as long.
    content: dict[str, Any] = {
        "image": prediction.name,
        "width": prediction.size[0],
        "height": prediction.size[1],
        "counts": {card.classes[label]: counts[label] for label in choose_classes(card.classes, classes)},
        "detections": _rows(prediction),
    }
    if prediction.georeference:
        content["georeference"] = asdict(prediction.georeference)
    if options.preview:
        content["preview"] = _preview(upload)
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")


def describe(detector: Detector, config: PredictConfig) -> Model:
    """Of the model's path it tells only the last step, which for a run is its folder."""
    card = detector.card
    classes = [
        Class(name=name, threshold=threshold, colour=f"#{bytes(class_colour(label)).hex()}")
        for label, (name, threshold) in enumerate(zip(card.classes, card.thresholds, strict=True))
    ]
    path = Path(detector.name)
    name = (path.parent.name if path.name == MODEL_NAME else "") or path.name
    return Model(
        name=name,
        classes=classes,
        bands=card.bands,
        oriented=card.oriented,
        scores=card.scores,
        license=card.license,
        threshold=config.threshold,
        kept_classes=[card.classes[label] for label in choose_classes(card.classes, config.classes)],
        instance=secrets.token_hex(8),
    )


def _rows(prediction: Prediction) -> list[dict[str, Any]]:
    found, item = prediction.detections, ImageBoxes.of(prediction)
    columns = {"label": found.names, "score": item.scores, "box": item.boxes, "corners": item.corners}
    columns |= {"uncertainty": item.uncertainty, "runner_up": found.runner_up}
    present = {name: column.tolist() for name, column in columns.items() if column is not None}
    return [dict(zip(present, row, strict=True)) for row in zip(*present.values(), strict=True)]


def _preview(upload: Path) -> str:
    """A browser shows no TIFF, and would not stretch 16 bits."""
    with open_image(upload) as picture:
        save_drawing(picture, Detections.empty(), out := upload.with_name("preview.jpg"))
    return f"data:image/jpeg;base64,{base64.b64encode(out.read_bytes()).decode()}"
