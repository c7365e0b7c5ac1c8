"""The named architectures and recipes, and how any architecture is written down."""

from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any, get_type_hints

from motes.checkpoint import compat
from motes.models.families import dernet, dyfrdet, mote, picodet, rtdetr, rtmdet, yolo
from motes.models.network import ModelConfig
from motes.models.one_stage.network import OneStageConfig
from motes.utils.errors import unknown

DEFAULT_PRESET = "mote-s"
_MODULES: tuple[Any, ...] = (mote, dernet, dyfrdet, yolo, rtdetr, rtmdet, picodet)
PRESETS: dict[str, ModelConfig] = {name: preset for module in _MODULES for name, preset in module.PRESETS.items()}
# The settings with which each family's authors trained it.
RECIPES: dict[str, dict[str, object]] = {name: keys for module in _MODULES for name, keys in module.RECIPES.items()}
# These names, and the fields of these classes, are part of the model file's format. A one-stage family is its layers.
_FAMILIES: dict[str, type] = {name: kind for module in _MODULES for name, kind in module.FAMILIES.items()}


def family(architecture: ModelConfig) -> str:
    kind = type(getattr(architecture, "layers", architecture))
    return next(name for name, known in _FAMILIES.items() if kind is known)


def describe(architecture: ModelConfig) -> dict[str, Any]:
    """The whole architecture as JSON values, so that a file does not depend on what a preset means later."""
    return {"family": family(architecture), **compat.to_stored(asdict(architecture), compat.MODEL)}


def from_description(description: Mapping[str, Any]) -> ModelConfig:
    fields = compat.from_stored(description, compat.MODEL)
    name = fields.pop("family")
    if name not in _FAMILIES:
        raise unknown("model family", name, _FAMILIES)
    if "layers" in fields:
        fields.pop("gaussian", None)  # Files of release 0.2.0 hold this weight of a loss term, which no layer reads.
        return _made(OneStageConfig, fields | {"layers": _made(_FAMILIES[name], fields["layers"])})
    return _made(_FAMILIES[name], fields)


def _made(kind: Any, value: Any) -> Any:
    """Undo `asdict` and JSON. A field that a file lacks keeps its default."""
    if is_dataclass(kind) and isinstance(value, dict):
        kinds = get_type_hints(kind)
        return kind(**{name: _made(kinds[name], inner) for name, inner in value.items()})  # type: ignore[operator]
    return tuple(_made(None, inner) for inner in value) if isinstance(value, list) else value
