"""A model that is ready to use."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import BUNDLED, model_file
from motes.datasets.names import choose_classes
from motes.geometry.detections import Detections
from motes.inference.backends.exported import exported_file, read_exported
from motes.inference.backends.pytorch import Backend, CpuRunner, ExportedBackend, TorchBackend
from motes.inference.pipeline import LARGEST_SCALE, Pipeline
from motes.inference.tiling import FIXED_TILINGS, FixedTiling
from motes.io.prediction import Prediction
from motes.io.sources import OnError, list_sources, with_frames
from motes.models.registry import PRESETS
from motes.models.serialization import load_model
from motes.nn.devices import choose_device
from motes.utils.errors import ImageError, MotesError, unknown

logger = logging.getLogger(__name__)

_TILE_SIDES = range(128, 16385)


def _raise(error: ImageError) -> None:
    raise error


class Detector:
    """Finds objects in images of any size. Get one from `motes.load` or `motes.train`.

    Attributes:
        name: what messages call the model.
        card: its classes, scale, thresholds and terms of use.
        path: its file, if it has one.
    """

    def __init__(self, runner: Backend, card: ModelCard, name: str, path: Path | None = None) -> None:
        self.runner, self.card, self.name, self.path = runner, card, name, path

    def __repr__(self) -> str:
        return f"Detector({self.name!r}, classes={self.card.classes})"

    def predict(
        self,
        image: Any,
        threshold: float | None = None,
        scale: float | None = None,
        tile: int | str | None = None,
        *,
        gsd: float | None = None,
        classes: Sequence[str] | None = None,
    ) -> Detections:
        """The objects in one image: a path, an (H, W, bands) array with colour as RGB, or a PIL image.

        Args:
            threshold: keep every class of every box that scores this much. By default each class has the threshold
                that was tuned on validation, and each object has one class.
            scale: enlarge the image by this factor in place of the model's own.
            tile: the largest tile's side in the network's pixels, or "soda" or "dota" for those benchmarks' slicing.
            gsd: metres a pixel, if the image has no georeference. A model that knows its own rescales to that.
            classes: the names of the classes to keep. Labels stay positions among all the model's classes.
        """
        results = self.stream([image], threshold, scale, tile, gsd=gsd, classes=classes)
        folder = isinstance(image, str | os.PathLike) and Path(image).is_dir()
        if folder or (first := next(results)).frame is not None:
            raise MotesError(f"{image} is more than one image: use detector.stream() for folders and video")
        return first.detections

    def stream(
        self,
        sources: Any,
        threshold: float | None = None,
        scale: float | None = None,
        tile: int | str | None = None,
        on_error: OnError | None = None,
        *,
        gsd: float | None = None,
        classes: Sequence[str] | None = None,
    ) -> Iterator[Prediction]:
        """A prediction for each image or video frame, in order, from one or many files, folders or arrays.

        Reading overlaps with the network. An unreadable file raises ImageError or, if `on_error` is given,
        is passed to that and skipped. The other arguments are as for `predict`.
        """
        if threshold is not None and not 0 <= threshold <= 1:
            raise MotesError(f"the threshold must be from 0 to 1, not {threshold}")
        check_scaling(scale, gsd)
        if gsd and not self.card.resolution:
            logger.warning("%s does not know its ground resolution, so the one given changes nothing", self.name)
        thresholds = [math.inf] * len(self.card.classes)
        for label in choose_classes(self.card.classes, classes):
            thresholds[label] = self.card.thresholds[label] if threshold is None else threshold
        pipeline = Pipeline(self.runner, self.card, thresholds, scale, _tiling(tile), gsd)
        listed = list_sources(sources)
        self.runner.expect(len(listed))
        results = pipeline.run(with_frames(listed, on_error or _raise), on_error or _raise)
        return results if threshold is not None else map(Prediction.distinct, results)


def check_scaling(scale: float | None, gsd: float | None) -> None:
    if scale is not None and not 0 < scale <= LARGEST_SCALE:
        raise MotesError(f"the scale must be above 0 and at most {LARGEST_SCALE:g}, not {scale}")
    if gsd is not None and not 0 < gsd < math.inf:
        raise MotesError(f"the ground resolution must be above 0 metres a pixel, not {gsd}")


def _tiling(tile: int | str | None) -> int | FixedTiling | None:
    if tile is None:
        return None
    if str(tile) in FIXED_TILINGS:
        return FIXED_TILINGS[str(tile)]
    if not str(tile).isdecimal():
        raise unknown("tiling", tile, [*FIXED_TILINGS, "a side in pixels"])
    if int(tile) not in _TILE_SIDES:
        raise MotesError(f"a tile's side must be from {_TILE_SIDES[0]} to {_TILE_SIDES[-1]} pixels, not {tile}")
    return int(tile)


def load(model: str | os.PathLike[str] | None = None, device: str | torch.device | None = None) -> Detector:
    """Open a model file, an exported one, `hf://owner/name[@revision]` or, by default, the bundled drone weights.

    The default device is the fastest at hand. Exported files always run on the CPU.
    """
    path = BUNDLED if model is None else Path(model)
    if str(model) in PRESETS and not path.exists():
        raise MotesError(f"{model} is a preset, without weights: train it first, or leave the model out")
    chosen, file = choose_device(device), model_file(path)
    name = "the bundled mote-s, trained on drone photos" if file == BUNDLED else str(model)
    if export := exported_file(file if file.exists() else path):
        exported = read_exported(export)
        if chosen.type != "cpu":
            logger.warning("%s is an export, so it runs on the CPU: for %s, use its .safetensors file", name, chosen)
        return Detector(ExportedBackend(exported, name), exported.card, name, export)
    network, card = load_model(file)
    converts = chosen.type == "cpu" and network.gains_from_onnx
    runner = CpuRunner(network, card.bands) if converts else TorchBackend(network, chosen)
    return Detector(runner, card, name, file)
