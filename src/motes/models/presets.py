"""The named architectures, and how any architecture is written down."""

from dataclasses import asdict
from typing import Any

from motes.errors import unknown
from motes.models.dernet import DERNET_M, DERNET_S, DERNetConfig
from motes.models.mote import MoteConfig
from motes.models.one_stage import Architecture

DEFAULT_PRESET = "mote-s"
PRESETS = {
    "mote-s": Architecture(MoteConfig()),
    "dernet-s": Architecture(DERNET_S, bins=16),
    "dernet-m": Architecture(DERNET_M, bins=16),
}
# These names, and the fields of these classes, are part of the model file's format.
_FAMILIES: dict[str, type] = {"mote": MoteConfig, "dernet": DERNetConfig}


def describe(architecture: Architecture) -> dict[str, Any]:
    """The whole architecture as JSON values, so that a file does not depend on what a preset means later."""
    family = next(name for name, kind in _FAMILIES.items() if isinstance(architecture.layers, kind))
    return {"family": family, **asdict(architecture)}


def from_description(description: dict[str, Any]) -> Architecture:
    fields = dict(description)
    family = fields.pop("family")
    if family not in _FAMILIES:
        raise unknown("model family", family, _FAMILIES)
    layers = {key: tuple(value) if isinstance(value, list) else value for key, value in fields.pop("layers").items()}
    return Architecture(_FAMILIES[family](**layers), **fields)
