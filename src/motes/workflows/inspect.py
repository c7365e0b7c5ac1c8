"""Looking inside one or two models, on a sample of any images."""

import logging
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from motes.datasets.dataset import Annotations, Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.inference.backends.exported import refuse_exported
from motes.inference.config import PredictConfig
from motes.inference.detector import Detector, load
from motes.inspection.inspection import Inspection, transform_costs
from motes.inspection.probe import Probe
from motes.inspection.windows import draw_views, object_energies, overview
from motes.io.area import extent, open_within
from motes.io.images import is_image
from motes.io.reader import ImageReader
from motes.io.sources import Source, list_sources
from motes.io.video import is_video
from motes.models.registry import PRESETS
from motes.models.serialization import load_model
from motes.nn.devices import choose_device
from motes.utils.errors import ImageError, MotesError, NoLabels, unknown
from motes.utils.files import write_text
from motes.utils.outputs import claim_outputs
from motes.utils.progress import progress_bar

logger = logging.getLogger(__name__)

Model = Detector | str | os.PathLike[str] | None
_WINDOWS, _SIDES = range(1, 1001), range(64, 2049)
_PICTURED = 3


class _Image(NamedTuple):
    source: Source
    labels: Annotations | None = None
    gsd: float | None = None


def inspect(
    model: Model | Sequence[Model] = None,
    images: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    layer: str | Sequence[str] | None = None,
    windows: int = 12,
    side: int = 640,
    scale: float | None = None,
    gsd: float | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    overwrite: bool = False,
) -> Inspection:
    """Measure a model's layers and, given images, their spectra and what the papers' blocks make of them.

    Args:
        model: a detector, a model file, a preset, None for the bundled weights, or a list of two to compare.
        images: a dataset, or one or many image files, folders, arrays or PIL images.
        out: a .html file for the page with the figures.
        split: train, val, test or all. The default is val, else all.
        layer: the module whose features are pictured, or one for each model. By default, what the head reads.
        windows: how many square windows to sample. Each comes from a different image, if there are enough.
        side: the side of a window, and of the input for which costs are given, in pixels after resizing.
        scale: enlarge images by this factor in place of the models' own.
        gsd: metres a pixel in images with no georeference.
    """
    models = list(model) if isinstance(model, list | tuple) else [model]
    layers: list[str | None] = [layer] if layer is None or isinstance(layer, str) else list(layer)
    if len(models) not in (1, 2) or len(layers) not in (1, len(models)):
        raise MotesError("give one model or two, and at most one layer for each")
    for name, value, allowed in (("windows", windows, _WINDOWS), ("side", side, _SIDES), ("seed", seed, range(2**63))):
        if not isinstance(value, int) or value not in allowed:
            raise MotesError(f"{name} must be a whole number from {allowed[0]} to {allowed[-1]:,}, not {value}")
    PredictConfig(scale=scale, gsd=gsd)  # Checks their ranges.
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise MotesError(f"{out}: the page needs a name that ends in .html")

    with claim_outputs(out, overwrite=overwrite):
        chosen = choose_device(device)
        source, listed = _list_images(images, split, gsd)
        probes = [_probe(x, chosen, side, layers[at % len(layers)]) for at, x in enumerate(models)]
        inspection = Inspection([probe.findings for probe in probes], source, seed)
        if listed:
            _Survey(inspection, [probe for probe in probes if probe.card], side, scale).run(listed, windows)
            inspection.transforms = transform_costs(inspection.views[0].grey().to(chosen))
        if out is not None:
            from motes.inspection.document import document

            write_text(Path(out), document(inspection))
    return inspection


def _probe(model: Any, device: torch.device, side: int, layer: str | None) -> Probe:
    if str(model) in PRESETS and not Path(model).exists():
        with torch.random.fork_rng(devices=[]):
            return Probe(str(model), PRESETS[str(model)].build(bands=3, classes=10), None, device, side, layer)
    if isinstance(model, str) and re.fullmatch(r"\w+(-\w+)+", model) and not Path(model).exists():
        raise unknown("preset or model file", model, PRESETS)
    detector = model if isinstance(model, Detector) else load(model, "cpu")
    if detector.path is None:
        raise MotesError(f"{detector.name} has no model file to inspect")
    refuse_exported(detector.path, "inspecting")
    return Probe(detector.name, *load_model(detector.path), device, side, layer)


def _list_images(given: Any, split: str | None, gsd: float | None) -> tuple[str | None, list[_Image]]:
    """What to call the images, and those that can be drawn from."""
    if isinstance(given, str | os.PathLike) and (Path(given).is_dir() or not is_image(given)):
        if (str(given) in PRESETS and not Path(given).exists()) or Path(given).suffix == ".safetensors":
            raise MotesError(f"{given} is a model, where images are expected: name it with --model")
        if is_video(given):
            raise MotesError(f"{given} is a video: save some of its frames as images, and inspect those")
        with suppress(NoLabels):
            given = open_dataset(given, gsd=gsd)
    if isinstance(given, Dataset):
        split = split or ("val" if any(x.readable for x in given.splits.get("val", ())) else "all")
        samples = given.samples if split == "all" else given.split(split)
        images = [
            _Image(Source(x.name, x.path, area=x.area), x.annotations, gsd or given.gsd) for x in samples if x.readable
        ]
        if not images:
            raise MotesError(f"{given.root} has no image that can be read in the split {split!r}")
        return f"{given.root}, split {split}", images
    if split:
        raise MotesError("--split chooses among the images of a labelled dataset, and none was given")
    if given is None:
        return None, []
    if not (images := [_Image(source, None, gsd) for source in list_sources(given)]):
        raise MotesError("the list of images is empty")
    more = f" and {len(images) - 1} more" * (len(images) > 1)
    return str(given) if isinstance(given, str | os.PathLike) else images[0].source.name + more, images


class _Survey:
    """Shows every probe the same windows of the images, each at its model's own scale."""

    def __init__(self, inspection: Inspection, probes: list[Probe], side: int, scale: float | None) -> None:
        self._inspection, self._probes, self._side, self._scale = inspection, probes, side, scale
        self._random = np.random.default_rng(inspection.seed)

    def run(self, images: list[_Image], windows: int) -> None:
        # Images with objects go first, since what a model does with those is the question.
        shuffled = (images[at] for at in self._random.permutation(len(images)))
        drawn = sorted(shuffled, key=lambda x: x.labels is None or bool(x.labels.ignored.all()))[:windows]
        failures = []
        with progress_bar("inspecting") as update:
            for number, image in enumerate(drawn):
                before = self._inspection.windows
                try:
                    with open_within(image.source.content, image.source.area) as picture:
                        self._measure(picture, image, math.ceil((windows - before) / (len(drawn) - number)))
                except ImageError as error:
                    failures.append(error)
                self._inspection.images += self._inspection.windows > before
                update((number + 1) / len(drawn), None, f"{self._inspection.windows} windows")
        if not self._inspection.windows:
            raise failures[0]
        for failure in failures:
            logger.warning("%s; going on without it", failure)

    def _measure(self, picture: ImageReader, image: _Image, count: int) -> None:
        inspection, (source, labels, gsd) = self._inspection, image
        size = picture.width, picture.height
        region, resolution = extent(source.area, size), picture.resolution(gsd)
        scales = {x: self._scale or x.card.scale_for(size, resolution) for x in self._probes if x.card}
        # The allowance keeps an image whole that is fitted to the side exactly.
        span = min((int(x.side / scale + 1e-6) for x, scale in scales.items()), default=self._side)
        views = draw_views(
            picture, source.name, region, labels, span=max(1, span), side=self._side, count=count, random=self._random
        )
        for view in views:
            # Every model must take the window before any counts it, so that they are compared on the same ones.
            inputs = {probe: probe.feed(picture, view.window, scale) for probe, scale in scales.items()}
            if pictured := len(inspection.views) < _PICTURED:
                inspection.overviews.append(overview(picture, view))
                inspection.views.append(view)
            for probe, (batch, tile) in inputs.items():
                probe.look(view, batch, tile, pictured)
            inspection.windows += 1
        if labels is not None:
            inspection.objects = np.vstack([inspection.objects, object_energies(picture, region, labels, self._random)])
