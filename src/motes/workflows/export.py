"""Exporting a model to ONNX or OpenVINO. An export is compared with the model before it is kept."""

import logging
import os
import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.discovery.splitting import with_validation
from motes.evaluation.metrics import Metrics
from motes.exporting.quantisation import CALIBRATION_TILES, TileCollector, quantise
from motes.inference.backends.base import BackendInfo
from motes.inference.backends.exported import SUFFIXES, XML_NAME, parts, read_exported, refuse_exported, write_exported
from motes.inference.backends.runtimes import import_openvino
from motes.inference.detector import Detector, as_detector
from motes.io.sources import Source
from motes.models.serialization import load_model
from motes.models.to_onnx import drift, forward_graph
from motes.utils.errors import MotesError, unknown
from motes.utils.files import atomic
from motes.utils.outputs import claim_outputs
from motes.workflows.evaluate import evaluate

logger = logging.getLogger(__name__)

# In points of AP50. An INT8 export that loses more than the first gets a warning, and more than the second fails.
NOTABLE_LOSS, MAX_LOSS = 1.0, 5.0


@dataclass(frozen=True)
class Export:
    """What was written. For INT8, `before` and `after` score the source model and the export on validation."""

    path: Path
    before: Metrics | None = None
    after: Metrics | None = None


def export(
    model: Detector | str | os.PathLike[str] | None,
    out: str | os.PathLike[str],
    *,
    format: str | None = None,
    int8: Dataset | str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model for ONNX Runtime, TensorRT or OpenVINO. If the result differs from the model, nothing is written.

    Args:
        model: a detector or a model file. None stands for the bundled weights.
        out: a .onnx file or, for OpenVINO, a .xml file, whose .bin goes beside it, or a folder for the two.
        format: onnx or openvino. By default the suffix of `out` decides.
        int8: quantise, calibrating on this dataset's training images and scoring on its validation images.
    """
    path, format = _destination(Path(out), format)
    if format == "openvino":
        import_openvino()
    source = as_detector(model, "cpu")
    if source.path is None:
        raise MotesError(f"{source.name} has no model file to export")
    refuse_exported(source.path, "exporting")
    data = None if int8 is None else int8 if isinstance(int8, Dataset) else open_dataset(int8)
    network, card = load_model(source.path)
    info = BackendInfo.of(network)

    claim = claim_outputs(*parts(path), inputs=[source.path, *(data.inputs if data else ())], overwrite=overwrite)
    with claim, tempfile.TemporaryDirectory() as folder:
        draft, graph = Path(folder, f"draft{path.suffix}"), forward_graph(network, card.bands)
        write_exported(draft, graph, card, info)
        if fault := drift(read_exported(draft)[0].engine, network, card.bands):
            raise MotesError(f"the export differs from {source.name}, so it was not written: {fault}")
        result = Export(path)
        if data:
            data = replace(data, benchmark=None)  # Not every benchmark's protocol has size bands.
            before = evaluate(source, data)
            graph = quantise(graph, _calibration(with_validation(data), card, network.stride).tiles, format)
            # The card's scores were measured in float32.
            write_exported(draft, graph, replace(card, scores={}), info)
            quantised = Detector(read_exported(draft)[0], card, str(path))
            result = Export(path, before, _judged(evaluate(quantised, data), before))
        for written, part in zip(parts(draft), parts(path), strict=True):
            with atomic(part, durable=True) as scratch:
                scratch.write_bytes(written.read_bytes())
    if card.license:
        logger.warning("%s has the terms of its weights: %s", path, card.license)
    return result


def _destination(out: Path, format: str | None) -> tuple[Path, str]:
    named = next((name for name, suffix in SUFFIXES.items() if out.suffix.lower() == suffix), None)
    format = format.lower() if format else named or "onnx"
    if format not in SUFFIXES:
        raise unknown("export format", format, SUFFIXES)
    if format == named:
        return out, format
    if format == "openvino" and not named and not out.is_file():
        return out / XML_NAME, format
    raise MotesError(f"{out} does not suit the format {format}: onnx takes a .onnx file, openvino a .xml or a folder")


def _calibration(data: Dataset, card: ModelCard, stride: int) -> TileCollector:
    samples = [sample for sample in data.split("train") if sample.readable]
    drawn = random.Random(0).sample(samples, min(len(samples), CALIBRATION_TILES))
    chosen = [Source(str(number), sample.path, area=sample.area) for number, sample in enumerate(drawn)]
    logger.info("calibrating on %d training images", len(chosen))
    collector = TileCollector(stride)
    for _ in Detector(collector, card, "").stream(
        chosen, gsd=data.gsd, on_error=lambda error: logger.warning("%s", error)
    ):
        pass
    if not collector.tiles:
        raise MotesError(f"none of the training images of {data.root} can be read, so there is nothing to calibrate on")
    return collector


def _judged(after: Metrics, before: Metrics) -> Metrics:
    was, now = (metrics.summary["AP50"] or 0.0 for metrics in (before, after))
    if was - now > MAX_LOSS:
        raise MotesError(f"INT8 takes AP50 from {was:.1f} to {now:.1f}, so it was not written: export without `int8`")
    if was - now > NOTABLE_LOSS:
        logger.warning("INT8 takes AP50 from %.1f to %.1f", was, now)
    elif was <= MAX_LOSS:
        logger.warning("the model has an AP50 of only %.1f on this dataset, which cannot show what INT8 costs", was)
    return after
