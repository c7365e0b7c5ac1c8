"""Detections as other libraries hold them: supervision, pandas and GeoPandas. None is needed until it is used."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from motes.datasets.formats.csv import CORNERS
from motes.datasets.formats.geo import write_geopackage
from motes.datasets.parsing.writing import ImageBoxes
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError, import_extra, unknown

# The keys in supervision's `data` for columns of ours. Its annotators and writers know the first.
_DATA_KEYS = {"corners": "xyxyxyxy", "uncertainty": "uncertainty", "runner_up": "runner_up"}
_NAME_KEY = "class_name"
_MOST_CLASSES = 100_000
_BOX = ("x1", "y1", "x2", "y2")
_ALWAYS = ("image", "label", "score", *_BOX)
_WHOLE = ("object_id", "frame", "track")


def to_supervision(found: Detections | Prediction) -> Any:
    """A `supervision.Detections` with copies of the boxes, scores, labels, names, tracks, corners and uncertainty."""
    supervision = import_extra("supervision", "supervision")
    found = found.detections if isinstance(found, Prediction) else found
    columns = {name: column.copy() for name, column in found.columns().items()}
    data = {key: columns[name] for name, key in _DATA_KEYS.items() if name in columns}
    return supervision.Detections(
        xyxy=columns["boxes"],
        confidence=columns["scores"],
        class_id=columns["labels"],
        tracker_id=columns.get("tracks"),
        data=(data | {_NAME_KEY: found.names.astype(str)}) if found.classes else data,
    )


def from_supervision(detections: Any, classes: Sequence[str] | Mapping[int, str] | None = None) -> Detections:
    """The boxes of a `supervision.Detections`. Masks are left behind, and boxes without a confidence score 1.

    Args:
        classes: the names that labels are to be positions in. Boxes are matched to them by name or, if they have
            none, by class id. By default labels are the class ids, and a class with no name is called by its id.
            A mapping from ids to names serves too.
    """
    if isinstance(classes, Mapping):
        classes = [classes.get(label, str(label)) for label in range(max(classes, default=-1) + 1)]
    classes = None if classes is None else list(map(str, classes))
    count, data = len(detections), detections.data
    names = list(map(str, data[_NAME_KEY])) if _NAME_KEY in data else None
    labels, known = _labels(detections.class_id, names, classes, count)
    columns = {name: np.array(data[key]) for name, key in _DATA_KEYS.items() if key in data}
    if "corners" in columns:
        columns["corners"] = _floats(columns["corners"]).reshape(count, 4, 2)
    if detections.tracker_id is not None:
        columns["tracks"] = np.array(detections.tracker_id, np.int64)
    scores = np.ones(count, np.float32) if detections.confidence is None else _floats(detections.confidence)
    return Detections(_floats(detections.xyxy), scores, labels, known, **columns)


def to_pandas(results: Detections | Prediction | Iterable[Prediction]) -> Any:
    """A DataFrame with the columns and numbers of `motes predict`'s CSV. Bare `Detections` have no `image`."""
    pandas = import_extra("pandas", "pandas")
    if isinstance(results, Detections):
        return to_pandas(Prediction("", (0, 0), results)).drop(columns="image")
    parts = [_columns(prediction) for prediction in _each(results)]
    parts = parts or [_columns(Prediction("", (0, 0), Detections.empty()))]
    present = {name for part in parts for name in part}
    present |= {"frame"} if "track" in present else set()
    names = [name for name in (*_ALWAYS, *CORNERS, "uncertainty", *_WHOLE, "speed_kmh") if name in present]
    # A photo among a video's frames has no frame number.
    parts = [dict.fromkeys(names, np.full(len(part["score"]), np.nan)) | part for part in parts]
    frame = pandas.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in names})
    return frame.astype({name: "Int64" for name in _WHOLE if name in names})


def to_geopandas(results: Detections | Prediction | Iterable[Prediction]) -> Any:
    """A GeoDataFrame of what `motes predict` writes to a GeoPackage: polygons in the first raster's own system.

    It needs results of `detector.stream`. Detections alone have no georeference, and are refused.
    """
    geopandas = import_extra("geopandas", "pandas")
    with tempfile.TemporaryDirectory(prefix="motes-") as folder:
        write_geopackage(map(_on_earth, _each(results)), file := Path(folder, "detections.gpkg"))
        return geopandas.read_file(file)


def _floats(values: np.ndarray) -> np.ndarray:
    return np.array(values, np.promote_types(values.dtype, np.float32))


def _labels(
    ids: np.ndarray | None, names: list[str] | None, classes: Sequence[str] | None, count: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each box's position among the classes, and those classes."""
    if ids is None and names is None:
        if count and classes is not None and len(classes) != 1:
            raise MotesError(f"the boxes have no class_id or {_NAME_KEY} that would say which class each is")
        return np.zeros(count, np.int64), tuple(classes or ["object"])
    if ids is not None and names is not None:
        pairs = set(zip(ids.tolist(), names, strict=True))
        # Ids that disagree with the names come from several models, and mean nothing.
        agree = len(pairs) == len(set(names)) == len(dict(pairs))
        ids = ids if agree and classes is None else None
    if ids is None:
        assert names is not None
        known = tuple(dict.fromkeys(names) if classes is None else classes)
        positions = {name: position for position, name in enumerate(known)}
        if strangers := set(names) - set(known):
            raise unknown("class", min(strangers), known)
        return np.array([positions[name] for name in names], np.int64), known
    labels, limit = np.array(ids, np.int64), _MOST_CLASSES if classes is None else len(classes)
    if (astray := labels[(labels < 0) | (labels >= limit)]).size:
        raise MotesError(f"class id {astray[0]} is not from 0 to {limit - 1:,}")
    named = dict(zip(labels.tolist(), names or (), strict=False))
    return labels, tuple(classes or [named.get(label, str(label)) for label in range(labels.max(initial=-1) + 1)])


def _each(results: Any) -> Iterator[Prediction]:
    for result in [results] if isinstance(results, Prediction | Detections) else results:
        if not isinstance(result, Prediction):
            kind = type(result).__name__
            raise MotesError(f"expected the predictions of detector.stream(), which know their images, not {kind}")
        yield result


def _on_earth(prediction: Prediction) -> Prediction:
    if prediction.georeference is None:
        raise MotesError(f"{prediction.name} has no georeference, so it cannot go on a map: use to_pandas")
    return prediction


def _columns(prediction: Prediction) -> dict[str, np.ndarray]:
    found, item = prediction.detections, ImageBoxes.of(prediction)
    columns = {
        "image": np.full(len(found), item.name, object),
        "label": found.names if found.classes else found.labels.astype(object),
        "score": item.scores,
        **dict(zip(_BOX, item.boxes.T, strict=True)),
        **({} if item.corners is None else dict(zip(CORNERS, item.outlines.T, strict=True))),
        "uncertainty": item.uncertainty,
        "frame": None if item.frame is None else np.full(len(found), item.frame),
        "track": item.tracks,
        "object_id": None if item.objects is None else np.where(item.objects > 0, item.objects, np.nan),
        "speed_kmh": item.speeds,
    }
    return {name: column for name, column in columns.items() if column is not None}
