"""Loading a model, and predicting with it."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from motes.checkpoint.card import ModelCard
from motes.checkpoint.weights import WEIGHTS, model_file, named_weights
from motes.geometry.detections import Detections
from motes.inference.backends.base import Backend, BackendInfo
from motes.inference.backends.exported import ExportedBackend, exported_file, read_exported
from motes.inference.backends.runtimes import onnx_engine, openvino_engine
from motes.inference.config import BackendName, OtherSettings, PredictConfig, with_settings
from motes.inference.pipeline import Pipeline, TileExecutor
from motes.io.prediction import Prediction
from motes.io.sources import ImageInput, OnError, Source, list_sources, source_groups, with_frames
from motes.utils.arguments import checked
from motes.utils.errors import ImageError, MotesError
from motes.utils.ledger import Ledger

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


def _raise(error: ImageError) -> None:
    raise error


@dataclass(eq=False)
class Detector:
    """Finds objects in images of any size. Get one from `motes.load` or `motes.train`.

    Attributes:
        backend: runs the network.
        card: the model's classes, scale, thresholds and licence.
        name: what messages call the model.
        path: the model's file, if it has one.
        executor: runs the tiles, in this process or on a cluster.
    """

    backend: Backend
    card: ModelCard
    name: str
    path: Path | None = None
    executor: TileExecutor = Pipeline.execute

    def __repr__(self) -> str:
        return f"Detector({self.name!r}, classes={self.card.classes})"

    @checked
    def predict(
        self,
        image: ImageInput,
        threshold: float | None = None,
        *,
        config: PredictConfig | None = None,
        **settings: Unpack[OtherSettings],
    ) -> Detections:
        """Find the objects in one image.

        Args:
            image: a path, a PIL image, or a NumPy array or tensor that is (H, W, bands) or (bands, H, W), in RGB order.
            threshold, config, settings: see `PredictConfig`.
        """
        sources = list_sources(image)
        results = self.stream(sources, threshold, config=config, **settings)
        folder = isinstance(image, str | os.PathLike) and Path(image).is_dir()
        if folder or len(sources) != 1 or (first := next(results)).frame is not None:
            raise MotesError(
                "`image` is more than one image: use detector.stream() for folders, batches, TIFF stacks and video"
            )
        return first.detections

    @checked
    def stream(
        self,
        sources: ImageInput | Iterable[ImageInput | Source],
        threshold: float | None = None,
        *,
        config: PredictConfig | None = None,
        on_error: OnError | None = None,
        ledger: Ledger | None = None,
        **settings: Unpack[OtherSettings],
    ) -> Iterator[Prediction]:
        """Yield a prediction for each image or video frame, in order.

        Args:
            sources: an image, video, folder, glob pattern or batch, or several of them. A list is read ahead of the
                network. Any other iterable, such as a camera, is asked for an item only when the last one is done.
            on_error: receives the ImageError of each unusable image, which is skipped. By default it is raised.
            ledger: records the pages, frames and bands that are not used. By default they are logged at the end.
            threshold, config, settings: see `PredictConfig`.
        """
        config = with_settings(config, settings)
        config = config if threshold is None else replace(config, threshold=threshold)
        pipeline, on_error = Pipeline(self.backend, self.card, config, ledger or Ledger()), on_error or _raise
        _ = pipeline.thresholds  # An unknown class is reported now, and not at the first image.
        if config.gsd and not self.card.resolution:
            logger.warning("%s does not know its ground resolution, so `gsd` changes nothing", self.name)
        groups = (with_frames(group, on_error, pipeline.ledger) for group in source_groups(sources))
        results = (prediction for group in groups for prediction in pipeline.run(group, on_error, self.executor))
        return results if ledger else _then_logging(results, pipeline.ledger)


def _then_logging(results: Iterator[Prediction], ledger: Ledger) -> Iterator[Prediction]:
    try:
        yield from results
    finally:
        ledger.log()


def load(
    model: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    *,
    backend: BackendName | None = None,
) -> Detector:
    """Open a model. An ONNX or OpenVINO export needs no torch.

    Args:
        model: a model file, a run's folder, an export or `hf://owner/name`. The default is the bundled drone weights.
        device: "cpu", "cuda", "cuda:N" or "mps", and for ONNX Runtime also "directml". By default torch uses a GPU if
            there is one, and the other backends use the CPU.
        backend: the library that runs the network. By default the kind of file decides. With "onnx" or "openvino",
            a .safetensors file is converted in memory.
    """
    path = Path("" if model is None else model)
    weights = WEIGHTS["bundled"] if model is None else named_weights(path)
    file, name = (weights.file, weights.description) if weights else (model_file(path), str(model))
    if export := exported_file(file if file.exists() else path):
        return Detector(*read_exported(export, str(device or "cpu"), backend), name, export)
    return Detector(*_load_weights(file, device, backend or "torch"), name, file)


def as_detector(
    model: Detector | str | os.PathLike[str] | None, device: str | None = None, backend: BackendName | None = None
) -> Detector:
    """`load`, unless `model` is a detector already."""
    if not isinstance(model, Detector):
        return load(model, device, backend=backend)
    if backend and backend != model.backend.info.name:
        raise MotesError(f"{model.name} is loaded already: pass `backend` to motes.load()")
    return model


def _load_weights(file: Path, device: str | torch.device | None, backend: BackendName) -> tuple[Backend, ModelCard]:
    from motes.inference.backends.pytorch import TorchBackend
    from motes.models.registry import PRESETS
    from motes.models.serialization import load_model
    from motes.nn.devices import choose_device

    if str(file) in PRESETS and not file.exists():
        raise MotesError(f"{file} is a preset, without weights: train it first, or leave the model out")
    network, card = load_model(file)
    if backend == "torch":
        return TorchBackend(network, choose_device(device)), card

    from motes.models.to_onnx import drift, forward_graph

    info = replace(BackendInfo.of(network), name=backend, device=str(device or "cpu"))
    engine = (onnx_engine if backend == "onnx" else openvino_engine)(forward_graph(network, card.bands), info.device)
    if fault := drift(engine, network, card.bands):
        raise MotesError(f"with `backend={backend!r}` the results differ from those of torch: {fault}")
    return ExportedBackend(engine, info), card
