"""From an Ultralytics checkpoint to a model file."""

import logging
import os
from pathlib import Path
from typing import Any

import torch

from motes.checkpoint.card import UNTUNED_THRESHOLD, ModelCard
from motes.checkpoint.weights import MODEL_NAME
from motes.models.families.pickles import PickledModule, read_checkpoint
from motes.models.families.yolo_import import Unsupported, copy_weights, recognise
from motes.models.one_stage.network import OneStage
from motes.models.registry import describe
from motes.models.serialization import save_model
from motes.utils.errors import MotesError
from motes.utils.outputs import claim_outputs

logger = logging.getLogger(__name__)

_USUAL_SIDE = 640
_USUAL_LICENCE = "AGPL-3.0"


def import_weights(
    weights: str | os.PathLike[str], out: str | os.PathLike[str], *, scale: float | None = None, overwrite: bool = False
) -> Path:
    """Turn an Ultralytics YOLOv8, YOLO11 or YOLO12 detector into a model file, whose path is returned.

    No code from the checkpoint is run. The weights keep their licence, which the model card records.

    Args:
        weights: A .pt file.
        out: A .safetensors file, or a folder for `model.safetensors`.
        scale: Enlarge images by this factor and tile them. By default they are resized to the side used in training.
    """
    source, path = Path(weights), Path(out)
    if path.is_dir() or not path.suffix:
        path /= MODEL_NAME
    if path.suffix != ".safetensors":
        raise MotesError(f"{path}: a model file's name ends in .safetensors")
    if scale is not None and not 0.01 <= scale <= 16:
        raise MotesError("`scale` must be from 0.01 to 16")
    loaded = read_checkpoint(source)
    checkpoint = loaded if isinstance(loaded, dict) else {"model": loaded}
    try:
        network, card = _converted(checkpoint, source.name, scale)
    except Unsupported as error:
        raise MotesError(f"{source} {error}: Motes imports YOLOv8, YOLO11 and YOLO12 detectors") from error
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        raise MotesError(f"{source} is not a standard Ultralytics YOLOv8, YOLO11 or YOLO12 detector") from error
    with claim_outputs(path, inputs=[source], overwrite=overwrite):
        save_model(path, network, card)
    logger.warning("%s", card.license)
    if card.imgsz:
        logger.info("images will be resized to %d px, as in training; for tiles, pass `scale=1`", card.imgsz)
    return path


def _converted(checkpoint: dict[Any, Any], name: str, scale: float | None) -> tuple[OneStage, ModelCard]:
    # While training goes on, the averaged weights are the ones that are validated.
    model = PickledModule(checkpoint.get("ema") or checkpoint.get("model"))
    if "model" not in model.parts:
        raise Unsupported("holds no whole network, as the best.pt of a training run does")
    architecture, bands, classes = recognise(model)
    with torch.random.fork_rng(devices=[]):
        network = OneStage(architecture, bands, classes, oriented=False)
    copy_weights(model, network.body, network.head)
    licence = checkpoint.get("license")
    licence = licence if isinstance(licence, str) else f"{_USUAL_LICENCE}, unless their owner has another"
    return network, ModelCard(
        describe(architecture),
        _class_names(model.settings.get("names"), classes),
        tuple(range(classes)),
        (0.0,) * bands,
        (1.0,) * bands,
        (UNTUNED_THRESHOLD,) * classes,
        scale=scale or 1.0,
        imgsz=None if scale else _training_side(checkpoint.get("train_args") or model.settings.get("args")),
        license=f"Imported from {name}. The weights keep their licence: {licence}",
    )


def _class_names(names: Any, count: int) -> tuple[str, ...]:
    """They come as a list or by number, and YAML reads a name such as 7 as a number."""
    pairs = names.items() if isinstance(names, dict) else enumerate(names or ())
    known = {str(number): str(name) for number, name in pairs if isinstance(name, str | int | float)}
    return tuple(known.get(str(number), str(number)) for number in range(count))


def _training_side(arguments: object) -> int:
    side = (arguments if isinstance(arguments, dict) else PickledModule(arguments).settings).get("imgsz") or _USUAL_SIDE
    longest = int(max(side) if isinstance(side, list | tuple) else side)
    if not 0 < longest <= 8192:
        raise Unsupported(f"was trained at an impossible size, {longest} px")
    return longest + -longest % 32  # As training rounds it.
