"""Motes finds small objects in large images."""

import importlib
from types import FunctionType
from typing import TYPE_CHECKING, Any

from motes.utils.arguments import checked
from motes.utils.errors import ImageError, MotesError

if TYPE_CHECKING:
    from motes.ablation.results import Ablation
    from motes.datasets.dataset import Dataset
    from motes.datasets.discovery.loading import open_dataset
    from motes.datasets.formats.format import Format
    from motes.datasets.formats.registry import register_format
    from motes.datasets.label_options import LabelOptions
    from motes.datasets.merging import merge_datasets
    from motes.evaluation.metrics import Metrics
    from motes.flights.config import FlightConfig
    from motes.flights.mapping import map_flights
    from motes.geometry.detections import Detections
    from motes.health.checks import Check
    from motes.inference.cluster.api import on_cluster
    from motes.inference.config import PredictConfig
    from motes.inference.detector import Detector, load
    from motes.io.prediction import Prediction
    from motes.models.registry import Family, register_family
    from motes.results.adapters import from_supervision, to_geopandas, to_pandas, to_supervision
    from motes.tracking.sequences import track_frames
    from motes.training.callbacks import Callback, Status, StopTraining
    from motes.training.config import TrainConfig
    from motes.workflows.ablate import ablate
    from motes.workflows.check import check
    from motes.workflows.convert import convert
    from motes.workflows.doctor import doctor
    from motes.workflows.draw import draw
    from motes.workflows.estimate import estimate
    from motes.workflows.evaluate import evaluate
    from motes.workflows.export import export
    from motes.workflows.importing import import_weights
    from motes.workflows.inspect import inspect
    from motes.workflows.label import label
    from motes.workflows.models import list_models
    from motes.workflows.predict import predict
    from motes.workflows.push import push
    from motes.workflows.sample import extend_sample, sample
    from motes.workflows.serve import serve
    from motes.workflows.track import track
    from motes.workflows.train import train

__all__ = [
    "Ablation",
    "Callback",
    "Check",
    "Dataset",
    "Detections",
    "Detector",
    "Family",
    "FlightConfig",
    "Format",
    "ImageError",
    "LabelOptions",
    "Metrics",
    "MotesError",
    "PredictConfig",
    "Prediction",
    "Status",
    "StopTraining",
    "TrainConfig",
    "ablate",
    "check",
    "convert",
    "doctor",
    "draw",
    "estimate",
    "evaluate",
    "export",
    "extend_sample",
    "from_supervision",
    "import_weights",
    "inspect",
    "label",
    "list_models",
    "load",
    "map_flights",
    "merge_datasets",
    "on_cluster",
    "open_dataset",
    "predict",
    "push",
    "register_family",
    "register_format",
    "sample",
    "serve",
    "to_geopandas",
    "to_pandas",
    "to_supervision",
    "track",
    "track_frames",
    "train",
]

# Imported on first use, because torch takes seconds to load and `motes --help` should not.
_HOMES = {
    "Ablation": "ablation.results",
    "Callback": "training.callbacks",
    "Check": "health.checks",
    "Dataset": "datasets.dataset",
    "Detections": "geometry.detections",
    "Detector": "inference.detector",
    "Family": "models.registry",
    "Format": "datasets.formats.format",
    "LabelOptions": "datasets.label_options",
    "FlightConfig": "flights.config",
    "Metrics": "evaluation.metrics",
    "PredictConfig": "inference.config",
    "Prediction": "io.prediction",
    "Status": "training.callbacks",
    "StopTraining": "training.callbacks",
    "TrainConfig": "training.config",
    "ablate": "workflows.ablate",
    "check": "workflows.check",
    "convert": "workflows.convert",
    "draw": "workflows.draw",
    "doctor": "workflows.doctor",
    "estimate": "workflows.estimate",
    "evaluate": "workflows.evaluate",
    "export": "workflows.export",
    "extend_sample": "workflows.sample",
    "from_supervision": "results.adapters",
    "import_weights": "workflows.importing",
    "inspect": "workflows.inspect",
    "label": "workflows.label",
    "list_models": "workflows.models",
    "load": "inference.detector",
    "map_flights": "flights.mapping",
    "on_cluster": "inference.cluster.api",
    "merge_datasets": "datasets.merging",
    "open_dataset": "datasets.discovery.loading",
    "predict": "workflows.predict",
    "push": "workflows.push",
    "register_family": "models.registry",
    "register_format": "datasets.formats.registry",
    "sample": "workflows.sample",
    "serve": "workflows.serve",
    "to_geopandas": "results.adapters",
    "to_pandas": "results.adapters",
    "to_supervision": "results.adapters",
    "track": "workflows.track",
    "track_frames": "tracking.sequences",
    "train": "workflows.train",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if isinstance(value, FunctionType):  # Every public function checks its arguments.
        value = checked(value)
        value.__module__ = __name__
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
