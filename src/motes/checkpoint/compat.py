"""Translates between the keys in stored files and the names in the code.

Other programs read a model card, so its keys never change. Each table maps a stored key to its name in the code.
"""

from collections.abc import Mapping
from typing import Any

type Fields = Mapping[str, Any]

CARD = {"fit": "imgsz", "terms": "license"}
LOSS = {"overlap": "iou_loss"}
TWO_STAGE = {"head_rate": "head_lr_scale"}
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
SETTINGS = TRAINING | LOSS | TWO_STAGE


def from_stored(fields: Fields, names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in fields.items()}


def to_stored(fields: Fields, names: Mapping[str, str]) -> dict[str, Any]:
    return from_stored(fields, {name: key for key, name in names.items()})


def flatten_loss(fields: Fields) -> dict[str, Any]:
    """The stored form of a one-stage config, which has the keys of its loss at the top level."""
    return {key: value for key, value in fields.items() if key != "loss"} | to_stored(fields["loss"], LOSS)


def nest_loss(stored: Fields, loss_keys: set[str]) -> dict[str, Any]:
    """The inverse of `flatten_loss`."""
    fields = from_stored(stored, LOSS)
    fields.pop("gaussian", None)  # Files of release 0.2.0 hold this weight of a loss term that no longer exists.
    loss = {key: fields.pop(key) for key in loss_keys & fields.keys()}
    return fields | {"loss": loss}


def upgrade_run(run: Fields) -> dict[str, Any]:
    """The fields of a training state of format 1 or 2, under the names that later formats store."""
    return from_stored(run, {"recipe": "config"}) | {
        "request": run["request"] | {"settings": from_stored(run["request"]["settings"] or {}, SETTINGS)},
        "config": from_stored(run["recipe"], TRAINING),
        "history": [from_stored(row, TRAINING) for row in run["history"]],
    }
