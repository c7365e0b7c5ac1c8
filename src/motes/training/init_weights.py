"""The model and the weights from which a run starts."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import WEIGHTS, model_file
from motes.inference.backends.exported import refuse_exported
from motes.models.backbones.timm_backbone import load_pretrained
from motes.models.families.mote import MoteConfig
from motes.models.network import ModelConfig, Network
from motes.models.registry import PRESETS, from_description
from motes.models.serialization import build, load_model
from motes.models.transfer import resize_into, transfer
from motes.training.config import TrainConfig, apply_settings, flat_settings
from motes.training.run import Request
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

DEFAULT_WEIGHTS = "open-s"


class StartingPoint(NamedTuple):
    """What a request stands for.

    Attributes:
        model: The request's model, or the default for it.
        architecture, config: With the request's settings applied.
        name, file, network, card: Of the trained weights to start from, if there are any.
    """

    model: str | dict[str, Any]
    architecture: ModelConfig
    config: TrainConfig
    name: str | None = None
    file: Path | None = None
    network: Network | None = None
    card: ModelCard | None = None


def starting_point(request: Request) -> StartingPoint:
    """Find the model that a request names, and load its weights."""
    settings = request.settings or {}
    model = request.model or _default_model(settings)
    if isinstance(model, dict) or model in PRESETS:
        preset = from_description(model) if isinstance(model, dict) else PRESETS[model]
        config, architecture = apply_settings(settings, TrainConfig(), preset)
        if not (name := _weights_for(architecture, config.pretrained)):
            return StartingPoint(model, architecture, config)
        network, card = load_model(WEIGHTS[name].file)
        architecture = _keeping_features(architecture, card, settings)
        return StartingPoint(model, architecture, config, name, WEIGHTS[name].file, network, card)

    file = model_file(Path(model))
    if not file.exists() and file.stem == model:
        raise unknown("preset", model, [*PRESETS, *WEIGHTS])
    refuse_exported(file if file.exists() else Path(model), "training")
    network, card = load_model(file)
    stored = from_description(card.architecture)
    config, architecture = apply_settings(settings, TrainConfig(), stored)
    if _backbone(architecture) != _backbone(stored):
        raise MotesError(f"the weights of {model} are for the backbone {_backbone(stored)}: name a preset as `model`")
    return StartingPoint(model, _keeping_features(architecture, card, settings), config, model, file, network, card)


def load_start(start: StartingPoint, network: Network, card: ModelCard) -> None:
    """Give a new network its starting weights, if it has any."""
    if start.network and start.card:
        source, source_card = start.network, start.card
        if isinstance(_layers(start.architecture), MoteConfig) and start.name != start.model:
            source, source_card = _resized(source, source_card, card)
        fraction = transfer(source, source_card, network, card)
        logger.info("starting from %.0f%% of the weights of %s", 100 * fraction, start.name)
        if "research" in source_card.license.lower():
            logger.warning("the new model inherits these terms: %s", source_card.license)
    elif start.config.pretrained:
        load_pretrained(network)
    elif card.architecture.get("frozen") or set(start.config.freeze) - {"none"}:
        raise MotesError("freezing would keep random weights untrained: freeze nothing, or set pretrained=true")


def _keeping_features(architecture: ModelConfig, source: ModelCard, settings: Mapping[str, object]) -> ModelConfig:
    """A D2FM that is added to trained weights is residual by default, so that the network starts with their outputs."""
    before, after = (
        flat_settings(x).get("d2fm", "none") for x in (from_description(source.architecture), architecture)
    )
    if before != "none" or after == "none" or "d2fm_residual" in settings:
        return architecture
    return apply_settings({"d2fm_residual": True}, TrainConfig(), architecture)[1]


def _default_model(settings: Mapping[str, object]) -> str:
    """The open weights, unless the settings ask for something that they cannot give."""
    if "backbone" in settings:
        return "mote-convnext"
    from_scratch = str(settings.get("pretrained")).lower() == "false" or settings.get("recipe", "default") != "default"
    other_layers = settings.keys() & {field.name for field in fields(MoteConfig)}
    return "mote-s" if from_scratch or other_layers else DEFAULT_WEIGHTS


def _weights_for(architecture: ModelConfig, pretrained: bool | None) -> str | None:
    """The named weights of a preset with the same layers. The research-only drone weights have to be asked for."""
    layers = _layers(architecture)
    if pretrained and isinstance(layers, MoteConfig):
        return "drone-s"
    by_layers = ((name, _layers(PRESETS[preset])) for name, one in WEIGHTS.items() for preset in one.default_for)
    return None if pretrained is False else next((name for name, known in by_layers if known == layers), None)


def _layers(architecture: ModelConfig) -> object:
    return getattr(architecture, "layers", None)


def _backbone(architecture: ModelConfig) -> object:
    return getattr(_layers(architecture), "backbone", None)


def _resized(stored: Network, card: ModelCard, like: ModelCard) -> tuple[Network, ModelCard]:
    """A stored `mote` model, cut or widened to the layers of another."""
    card = replace(card, architecture=card.architecture | {key: like.architecture[key] for key in ("family", "layers")})
    with torch.random.fork_rng(devices=[]):
        resized = build(card)
    resize_into(stored, resized)
    return resized, card
