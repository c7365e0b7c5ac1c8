"""Translates between the keys in stored files and the names in the code.

Other programs read the stored keys, so those never change. Each table maps a stored key to its name in the code.
"""

from collections.abc import Callable, Mapping
from typing import Any

type Fields = Mapping[str, Any]
type Names = Mapping[str, str]

CARD = {"fit": "imgsz", "terms": "license"}
MODEL = {"overlap": "iou_loss", "head_rate": "head_lr_scale"}
TRAINING = CARD | {
    "rate": "lr",
    "backbone_rate": "backbone_lr_scale",
    "decay": "weight_decay",
    "clip": "clip_grad",
    "drops": "lr_milestones",
    "average": "ema_window",
    "turn": "degrees",
    "zoom": "scale_jitter",
    "pool": "cache_mb",
}
SETTINGS = TRAINING | MODEL


def from_stored(fields: Fields, names: Names) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in fields.items()}


def to_stored(fields: Fields, names: Names) -> dict[str, Any]:
    return from_stored(fields, {name: key for key, name in names.items()})


def restore_run(fields: Fields) -> dict[str, Any]:
    """The fields of a training state, under the names in the code."""
    return from_stored(_translate_run(fields, from_stored), {"recipe": "config"})


def store_run(fields: Fields) -> dict[str, Any]:
    """The inverse of `restore_run`."""
    return _translate_run(to_stored(fields, {"recipe": "config"}), to_stored)


def _translate_run(run: Fields, translate: Callable[[Fields, Names], Fields]) -> dict[str, Any]:
    settings = run["request"]["settings"]
    return {
        **run,
        "request": {**run["request"], "settings": settings and translate(settings, SETTINGS)},
        "recipe": translate(run["recipe"], TRAINING),
        "history": [translate(row, TRAINING) for row in run["history"]],
    }
