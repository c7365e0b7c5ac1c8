"""The weights from which a run starts."""

import logging
from dataclasses import replace
from pathlib import Path

import torch

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import BUNDLED, model_file
from motes.inference.backends.exported import refuse_exported
from motes.models.backbones.timm_backbone import load_pretrained
from motes.models.families import mote
from motes.models.network import Network
from motes.models.registry import PRESETS, from_description
from motes.models.serialization import build, load_model
from motes.models.transfer import resize_into, transfer
from motes.utils.errors import MotesError, unknown

logger = logging.getLogger(__name__)

Source = tuple[Network, ModelCard]


def named_source(model: str) -> Source | None:
    """The model to fine-tune, or None for a preset."""
    if model in PRESETS:
        return None
    path = model_file(Path(model))
    if not path.exists() and path.stem == model:
        raise unknown("preset", model, [*PRESETS, "bundled"])
    refuse_exported(path if path.exists() else Path(model), "training")
    return load_model(path)


def start_preset(network: Network, card: ModelCard, pretrained: bool | None) -> str:
    """Give a preset's network its starting weights, and return their terms of use.

    Unless told, that is the bundled weights for the `mote` presets' layers, and nothing that needs a download.
    """
    if card.architecture.get("frozen") and not pretrained:
        raise MotesError("frozen=true would keep random weights untrained: set frozen=false, or pretrained=true")
    if pretrained is False:
        return ""
    layers = getattr(from_description(card.architecture), "layers", None)
    if layers in mote.SIZES.values() or (pretrained and isinstance(layers, mote.MoteConfig)):
        bundled, bundled_card = _bundled_as(card.architecture["layers"])
        transfer(bundled, bundled_card, network, card)
        logger.info("starting from the bundled, research-only weights; --set pretrained=false starts from scratch")
        return bundled_card.license
    if pretrained:
        load_pretrained(network)
    return ""


def _bundled_as(layers: object) -> Source:
    """The bundled model, cut or widened to the described layers."""
    bundled, card = load_model(BUNDLED)
    with torch.random.fork_rng(devices=[]):
        resized = build(card := replace(card, architecture=card.architecture | {"layers": layers}))
    resize_into(bundled, resized)
    return resized, card
