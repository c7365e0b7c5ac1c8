"""The model families with their presets and recipes, and how a model's config is stored.

Families load on first use, because they import torch.
"""

import functools
import importlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

from motes.checkpoint import compat
from motes.utils.errors import MotesError
from motes.utils.plugins import load_plugins
from motes.utils.typed_values import as_type

if TYPE_CHECKING:
    from motes.models.network import ModelConfig


ENTRY_POINT_GROUP = "motes.families"
_BUILT_IN = ("mote", "mote_backbone", "dernet", "dyfrdet", "yolo", "rtdetr", "rtmdet", "picodet")
_registered: dict[str, Family] = {}


@dataclass(frozen=True)
class Family:
    """A kind of network, with its named sizes.

    Attributes:
        name: Is stored in model files, as are the fields of `config`.
        config: A frozen dataclass, whose fields are settings for `--set`. Either it is a `ModelConfig`, which builds
            a whole network, or it is the `Layers` of a `OneStageConfig`, which build just a body and a head.
        presets: The model config behind each name that `--model` takes.
        recipes: Named groups of settings, for `--set recipe=NAME`.
    """

    name: str
    config: type
    presets: Mapping[str, ModelConfig]
    recipes: Mapping[str, Mapping[str, object]] = field(default_factory=dict)

    @property
    def is_layers(self) -> bool:
        """Whether `config` is the `Layers` of a `OneStageConfig`."""
        return not hasattr(self.config, "build")

    def describes(self, config: object) -> bool:
        return type(getattr(config, "layers", None) if self.is_layers else config) is self.config


def register_family(family: Family) -> None:
    """Make a model family known to this process. Registering its name again replaces it.

    An installed package does the same for every process with an entry point in the group `motes.families`.
    """
    if not is_dataclass(family.config):
        raise MotesError(f"the config of the family {family.name} must be a dataclass")
    for name, preset in family.presets.items():
        if not (hasattr(preset, "build") and family.describes(preset)):
            kind = f"OneStageConfig({family.config.__name__}(...))" if family.is_layers else family.config.__name__
            raise MotesError(f"the preset {name} of the family {family.name} must be a {kind}")
    for other in (*_built_in(), *(known for name, known in _registered.items() if name != family.name)):
        shared = (other.presets.keys() & family.presets.keys()) | (other.recipes.keys() & family.recipes.keys())
        if other.name == family.name or shared:
            raise MotesError(f"the name {min(shared or {family.name})!r} is taken by the family {other.name}")
        if other.config is family.config:
            raise MotesError(f"the family {other.name} has the config {other.config.__name__}: use a subclass of it")
    _registered[family.name] = family


def added_families() -> list[Family]:
    """The families from outside the package. If there are none, torch is not imported."""
    _load_entry_points()
    return list(_registered.values())


def families() -> list[Family]:
    return [*_built_in(), *added_families()]


@functools.cache
def _built_in() -> list[Family]:
    return [importlib.import_module(f"motes.models.families.{name}").FAMILY for name in _BUILT_IN]


@functools.cache
def _load_entry_points() -> None:
    load_plugins(ENTRY_POINT_GROUP, "model family", Family, register_family)


class _AcrossFamilies[V](Mapping[str, V]):
    """A live view of one table of every family."""

    def __init__(self, table: Callable[[Family], Mapping[str, V]]) -> None:
        self._table = table

    def __getitem__(self, name: str) -> V:
        # A plugin may look up a built-in preset while it is being imported, which must not load the plugins.
        for source in (_built_in, added_families):
            for table in map(self._table, source()):
                if name in table:
                    return table[name]
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return (name for known in families() for name in self._table(known))

    def __len__(self) -> int:
        return sum(1 for _ in self)


PRESETS = _AcrossFamilies(lambda known: known.presets)
RECIPES = _AcrossFamilies(lambda known: known.recipes)


def family(config: ModelConfig) -> Family:
    if found := next((known for known in families() if known.describes(config)), None):
        return found
    kind = type(getattr(config, "layers", config)).__name__
    raise MotesError(f"{kind} belongs to no model family, so it cannot be saved: call motes.register_family first")


def describe(config: ModelConfig) -> dict[str, Any]:
    """The whole config as a model card stores it, so that a file does not depend on what a preset means later."""
    owner, values = family(config), asdict(config)
    if owner.is_layers:
        values = compat.flatten_loss(values)
    elif owner.name == "two-stage":
        values = compat.to_stored(values, compat.TWO_STAGE)
    return json.loads(json.dumps({"family": owner.name, **values}))


def from_description(description: Mapping[str, Any]) -> ModelConfig:
    """The inverse of `describe`. A missing field keeps its default, and a wrong one raises ValueError."""
    from motes.models.one_stage.network import LossConfig, OneStageConfig

    values = dict(description)
    name = values.pop("family", None)
    if not (owner := next((known for known in families() if known.name == name), None)):
        raise MotesError(f"unknown model family {name!r}: install the package that has it, or call register_family")
    if not owner.is_layers:
        return as_type(compat.from_stored(values, compat.TWO_STAGE) if name == "two-stage" else values, owner.config)
    values = compat.nest_loss(values, {key.name for key in fields(LossConfig)})
    return as_type(values | {"layers": as_type(values.get("layers"), owner.config)}, OneStageConfig)
