"""The weights from which a run starts."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import WEIGHTS, model_file
from motes.inference.backends.exported import refuse_exported
from motes.models.backbones.timm_backbone import load_pretrained
from motes.models.network import ModelConfig, Network
from motes.models.registry import PRESETS, from_description
from motes.models.serialization import build, load_model
from motes.models.transfer import resize_into, transfer
from motes.training.config import TrainConfig
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

Source = tuple[Network, ModelCard]


def resolve_model(model: str | dict[str, Any]) -> tuple[ModelConfig, Source | None]:
    """The config that `Request.model` stands for and, unless it is a preset or a config, the model to fine-tune."""
    if isinstance(model, dict):
        return from_description(model), None
    if model in PRESETS:
        return PRESETS[model], None
    path = model_file(Path(model))
    if not path.exists() and path.stem == model:
        raise unknown("preset", model, [*PRESETS, *WEIGHTS])
    refuse_exported(path if path.exists() else Path(model), "training")
    network, card = load_model(path)
    return from_description(card.architecture), (network, card)


def start_preset(network: Network, card: ModelCard, config: TrainConfig) -> str:
    """Load the starting weights of a preset's network, and return their license.

    By default those are the named weights that are the default for a preset with the same layers, if there are any.
    """
    layers = getattr(from_description(card.architecture), "layers", None)
    name = None if config.pretrained is False else _default_weights(layers, any_size=bool(config.pretrained))
    if name:
        source, source_card = _resized(WEIGHTS[name].file, card)
        transfer(source, source_card, network, card)
        logger.info(
            "starting from the research-only weights %s; the setting pretrained=false starts from scratch", name
        )
        return source_card.license
    if config.pretrained:
        load_pretrained(network)
    elif card.architecture.get("frozen") or config.freeze:
        raise MotesError("freezing would keep random weights untrained: freeze nothing, or set pretrained=true")
    return ""


def _default_weights(layers: object, any_size: bool) -> str | None:
    """The weights for a preset with these layers or, with `any_size`, with layers of the same class or a base class."""
    known = {name: [getattr(PRESETS[x], "layers", None) for x in one.default_for] for name, one in WEIGHTS.items()}
    exact = [name for name, sizes in known.items() if layers in sizes]
    related = [name for name, sizes in known.items() if any_size and isinstance(layers, tuple(map(type, sizes)))]
    return next(iter(exact + related), None)


def _resized(file: Path, like: ModelCard) -> Source:
    """A stored model, cut or widened to the layers of another."""
    stored, card = load_model(file)
    card = replace(card, architecture=card.architecture | {key: like.architecture[key] for key in ("family", "layers")})
    with torch.random.fork_rng(devices=[]):
        resized = build(card)
    resize_into(stored, resized)
    return resized, card
