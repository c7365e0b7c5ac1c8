"""Turns a request into a run: builds the starting network, and chooses every setting that the user left open."""

import math
import shutil
from dataclasses import replace
from typing import Any

import torch

from motes.checkpoint.card import UNTUNED_THRESHOLD, ModelCard
from motes.datasets.dataset import Dataset
from motes.models.families.mote_backbone import BackboneConfig
from motes.models.network import Network, backbone_modules
from motes.models.registry import describe
from motes.models.serialization import build
from motes.nn.devices import has_triton_support, set_seed
from motes.training.config import TrainConfig, apply_settings, flat_settings
from motes.training.data.band_stats import BandStats, band_stats
from motes.training.data.orientation import looks_upright
from motes.training.data.patches import cut_patches
from motes.training.data.sizing import (
    Sizes,
    choose_batch,
    choose_crop,
    choose_scale,
    choose_scale_jitter,
    measure,
    share_batch,
)
from motes.training.few_labels import has_few_labels
from motes.training.freezing import freeze
from motes.training.init_weights import StartingPoint, load_start, starting_point
from motes.training.memory import affordable_pixels, cache_megabytes
from motes.training.run import Compilation, Request, Run, fingerprint
from motes.utils.errors import MotesError

DEFAULT_MINUTES = 10.0
# On a GPU, compiling augmentation and loss takes some 20 s and the layers a minute or two. Runs this long gain.
_COMPILE_FROM_SECONDS: dict[Compilation, float] = {"whole": 480, "light": 90}
# Rough guesses, which only have to tell a short run from a long one.
_TYPICAL_PIXELS_PER_SECOND = {"cpu": 2e6, "mps": 1e7, "cuda": 3e8}


def prepare(
    dataset: Dataset, request: Request, device: torch.device, processes: int = 1, start: StartingPoint | None = None
) -> tuple[Run, Network]:
    """A new run on the dataset's training split, and its starting network. `start` saves finding it again."""
    samples = dataset.split("train")
    start, settings = start or starting_point(request), request.settings or {}
    model, architecture, config = start.model, start.architecture, start.config
    typed = flat_settings(architecture) | flat_settings(config)
    settings = {key: typed.get(key, value) for key, value in settings.items()}
    minutes, epochs = request.minutes, request.epochs
    if minutes is None and epochs is None:
        minutes, epochs = (None, config.epochs) if config.epochs else (DEFAULT_MINUTES, None)
    request = Request(model, minutes, epochs, request.seed or 0, settings)
    if all(sample.annotations.ignored.all() for sample in samples):
        raise MotesError(f"{dataset.root} has no labelled objects to train on")

    stats, measured = band_stats(samples), measure(samples, dataset.gsd)
    if (start.file or config.pretrained) and isinstance(getattr(architecture, "layers", None), BackboneConfig):
        chosen = _fine_tuning(dataset, measured, stats, device)
        if "backbone_lr_scale" in settings:
            chosen.pop("freeze", None)
        config, architecture = apply_settings({x: chosen[x] for x in chosen.keys() - settings}, config, architecture)
    card = _card(dataset, measured, config, stats, describe(architecture), start.card)
    patches = cut_patches(samples, card, dataset.gsd)
    card = replace(card, largest=max(patch.longest_object() for patch in patches))
    set_seed(device, request.seed or 0)
    network = build(card)
    load_start(start, network, card)
    inherited = start.card.license if start.card else ""
    # Only whole terms count as stated already: the open weights' credits name "CC BY 4.0" and others in passing.
    added = "" if f"; {config.license}; " in f"; {inherited}; " else config.license
    card = replace(card, license="; ".join(filter(None, (added, inherited))))

    if dataset.partially_labelled and not network.partial_labels:
        raise MotesError("this model cannot learn from datasets with different classes: use a one-stage model")
    freeze(network, config.freeze)
    if config.backbone_lr_scale != 1 and not backbone_modules(network):
        raise MotesError("backbone_lr_scale needs a backbone: list this model's in `backbone_layers` of its body")
    crop = config.crop or (32 * math.ceil(config.imgsz / 32) if config.imgsz else None)
    crop = max(64, crop or choose_crop(measured, card.scale, device.type))
    crop = network.stride * math.ceil(crop / network.stride)
    card = replace(card, tile=crop if network.fixed_view else None)
    crops = len(samples) if config.imgsz else sum(patch.pixels * patch.zoom**2 for patch in patches) / crop**2
    speed = _TYPICAL_PIXELS_PER_SECOND[device.type]
    seconds = 60 * minutes if minutes else (request.epochs or 0) * crops * crop**2 / speed
    affordable = math.inf if config.batch else affordable_pixels(network, card.bands, crop, config.precision, device)
    own = choose_batch(crop, device.type, affordable, seconds * speed)
    batch = config.batch or share_batch(own, processes, (request.epochs or math.inf) * crops / own)
    config = replace(
        config,
        scale=card.scale,
        crop=crop,
        batch=batch,
        scale_jitter=config.scale_jitter or (1.25 if device.type == "cpu" else 1.5),
        upright=not stats.georeferenced if config.upright is None else config.upright,
        cache_mb=config.cache_mb or cache_megabytes(device),
    )
    compilation = choose_compilation(config.compile, seconds, device)
    return Run(request, config, card, fingerprint(dataset), stats.eight_bit, crops / batch, compilation), network


def _fine_tuning(dataset: Dataset, measured: Sizes, stats: BandStats, device: torch.device) -> dict[str, Any]:
    """The settings that suit a `mote` model whose backbone is already trained."""
    few_labels = has_few_labels(dataset)
    chosen: dict[str, Any] = {"backbone_lr_scale": 0.1, "dropout": 0.25 * few_labels}
    # A frozen backbone gives a CPU three times the steps, and cannot overfit a few labels.
    if few_labels or device.type == "cpu":
        chosen["freeze"] = ("backbone",)
    if few_labels:
        chosen["hard_negatives"] = 0.5
        chosen["scale_jitter"] = choose_scale_jitter(measured)
        chosen["upright"] = not stats.georeferenced and looks_upright(dataset.split("train"))
    return chosen


def choose_compilation(wanted: bool | None, seconds: float, device: torch.device) -> Compilation:
    """By default, compile only on a GPU that has the tools, and only as much as pays off in `seconds` of training."""
    if wanted is not None:
        return "whole" if wanted else "none"
    if not (has_triton_support(device) and (shutil.which("gcc") or shutil.which("clang"))):
        return "none"
    return next((level for level, least in _COMPILE_FROM_SECONDS.items() if seconds >= least), "none")


def _card(
    dataset: Dataset,
    measured: Sizes,
    config: TrainConfig,
    stats: BandStats,
    architecture: dict[str, object],
    source: ModelCard | None,
) -> ModelCard:
    means, spreads = stats.means, stats.spreads
    # Trained weights keep their input normalisation for photos. A colour model takes grey as three equal bands.
    if source and stats.eight_bit and (source.bands, len(means)) in ((1, 1), (3, 1), (3, 3)):
        means, spreads = source.band_means, source.band_spreads
    return ModelCard(
        architecture,
        dataset.classes,
        dataset.class_ids,
        means,
        spreads,
        thresholds=(UNTUNED_THRESHOLD,) * len(dataset.classes),
        oriented=dataset.oriented,
        scale=config.scale or (1.0 if config.imgsz else choose_scale(measured)),
        imgsz=config.imgsz,
        resolution=measured.resolution,
    )
