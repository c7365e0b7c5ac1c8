"""The model file: unfolded weights and a card in one safetensors file, which cannot run code."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from motes.checkpoint.card import METADATA_KEY, ModelCard
from motes.models.network import Network
from motes.models.registry import from_description
from motes.utils.errors import MotesError
from motes.utils.files import atomic


def build(card: ModelCard) -> Network:
    """An untrained network as the card describes it."""
    return from_description(card.architecture).build(card.bands, len(card.classes), card.oriented)


def save_model(path: Path, network: Network, card: ModelCard, half: bool = False) -> None:
    """With `half`, matrices and kernels are stored in 16 bits. Norms stay in 32, because a variance can overflow 16."""
    weights = {name: x.half() if half and x.ndim > 1 else x for name, x in network.state_dict().items()}
    write_tensors(path, weights, {METADATA_KEY: card.to_json()})


def load_model(path: Path) -> tuple[Network, ModelCard]:
    """The network, on the CPU in float32 and in evaluation mode, and its card."""
    weights, metadata = read_tensors(path)
    card = ModelCard.from_json(metadata.get(METADATA_KEY), path)
    try:
        config = from_description(card.architecture)
    except ValueError as error:
        raise MotesError(f"{path} has a damaged model card: {error}") from error
    with torch.random.fork_rng(devices=[]):
        network = config.build(card.bands, len(card.classes), card.oriented)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:  # How torch reports missing, extra and misshapen weights.
        raise MotesError(f"{path} is damaged: its weights do not fit the architecture on its card") from error
    return network.eval(), card


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}
    with atomic(path, durable=True) as scratch:
        scratch.write_bytes(save(plain, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    how_to_import = f"convert a YOLO checkpoint first, with: motes import {path} --out model.safetensors"
    if path.suffix.lower() in (".pt", ".pth") and not path.exists():
        raise MotesError(f"{path}: no such model file. Motes does not download YOLO's weights; {how_to_import}")
    if not path.is_file():
        raise MotesError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in list(file.keys())}, file.metadata() or {}
    except SafetensorError as error:
        with path.open("rb") as raw:
            pickled = raw.read(4).startswith((b"PK\3\4", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"))
        if pickled:
            raise MotesError(f"{path} is a pickle, which could run code: {how_to_import}") from error
        raise MotesError(f"{path} is truncated or is not a safetensors file") from error
