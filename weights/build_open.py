"""Rebuild the open weights: python weights/build_open.py {open-s,open-n} DATA WORK [--minutes T]

DATA holds `open/NAME` for each open dataset, and `hituav`. WORK receives the generated scenes, the training run and the
finished NAME.safetensors. An interrupted build resumes. The ImageNet backbone is downloaded from the Hugging Face hub.
"""

import argparse
import logging
import math
from dataclasses import replace
from pathlib import Path

import torch
from generated_scenes import write_scenes

import motes
from motes.checkpoint.card import UNTUNED_THRESHOLD, ModelCard
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.splitting import with_validation
from motes.evaluation.calibration import choose_operating_point
from motes.models.backbones.timm_backbone import load_pretrained
from motes.models.registry import PRESETS, describe
from motes.models.serialization import build, load_model, save_model
from motes.models.transfer import transfer
from motes.training.validation import Validator

MODELS = {"open-s": "mote-convnext", "open-n": "mote-mobilenet"}
# How often each is drawn. Datasets with crowded images are drawn less, so that they do not dominate the loss.
# The open datasets maritime, sky, turbines and bees are left out, to test few-label training on.
WEIGHTS = {"open/trees": 5, "open/nuclei": 13, "open/apples": 16, "open/aquarium": 27, "hituav": 17}
GENERATED_WEIGHT, GENERATED_SCENES = 22, 1200
IMAGENET_MEANS, IMAGENET_SPREADS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LICENSE = (
    "The starting weights {name} are under Apache-2.0, and allow commercial use. Keep these credits with them. "
    "Backbone: {backbone} of timm, by Ross Wightman, trained on ImageNet (Apache-2.0). "
    "Data: Urban Tree Detection, Ventura et al. (CC BY 4.0), "
    "Data Science Bowl 2018, Broad Institute (CC0), "
    "AppleBBCH76, Rezekne Academy of Technologies and LatHort (CC BY 4.0), "
    "Aquarium, Roboflow (CC BY 4.0), "
    "HIT-UAV, Suo et al. (CC BY 4.0)."
)
MOST_VALIDATION_IMAGES = 150
CONFIG = motes.TrainConfig(
    scale=1.25,
    scale_jitter=2,
    crop=256,
    batch=4,
    freeze=("backbone",),
    lr=4e-3,
    warmup=0.01,
    ema_window=0.02,
    focus=0.8,
    upright=False,
    colour=1.3,
    cache_mb=5000,
)


def imagenet_start(preset: str, path: Path) -> Path:
    """Save a model whose backbone has its ImageNet weights and whose other layers are untrained."""
    card = ModelCard(describe(PRESETS[preset]), ("none",), (0,), IMAGENET_MEANS, IMAGENET_SPREADS, (0.5,))
    network = build(card)
    load_pretrained(network)
    save_model(path, network, card)
    return path


def training_data(real: list[Dataset], scenes: Path) -> Dataset:
    if not (scenes / "labels.json").exists():
        photos = [sample.path for dataset in real[:-1] for sample in dataset.split("train")]
        write_scenes(scenes, photos, GENERATED_SCENES)
    datasets = [*real, with_validation(motes.open_dataset(scenes))]
    # A few validation images show that training works. The finished model is scored on all of them.
    datasets = [replace(x, splits={"train": x.split("train"), "val": x.split("val")[:4]}) for x in datasets]
    # The datasets show different worlds, so each is background for the others' classes.
    return motes.merge_datasets(datasets, [*WEIGHTS.values(), GENERATED_WEIGHT], partial_labels=False)


def finish(trained: Path, real: list[Dataset], name: str, path: Path) -> None:
    """Drop the generated classes, calibrate on held-out images, print their scores, and save in half precision."""
    source, source_card = load_model(trained)
    every = [math.ceil(len(dataset.split("val")) / MOST_VALIDATION_IMAGES) for dataset in real]
    held_out = [replace(x, splits={"val": x.split("val")[::step]}) for x, step in zip(real, every, strict=True)]
    data = motes.merge_datasets(held_out, partial_labels=False)
    card = replace(
        source_card,
        classes=data.classes,
        class_ids=tuple(range(1, len(data.classes) + 1)),
        thresholds=(UNTUNED_THRESHOLD,) * len(data.classes),
        calibration=None,
        largest=CONFIG.crop,
        license=LICENSE.format(name=name, backbone=source_card.architecture["layers"]["backbone"]),
    )
    network = build(card).eval()
    transfer(source, source_card, network, card)
    assessment = Validator(data, "val", card, torch.device("cpu"))(network, math.inf)
    metrics = assessment.metrics
    scores = {key: metrics.summary[key] for key in ("AP", "AP50", "F1")} | {"images": metrics.images}
    save_model(path, network, replace(card, **choose_operating_point(assessment)._asdict(), scores=scores), half=True)
    print(scores)
    for row in metrics.per_class:
        print(f"| {row.name} | {row.objects:,} | {row.AP50:.1f} |")
    # Trees are labelled as points, so the size of their boxes means nothing.
    print("trees, matched by distance:", motes.evaluate(path, held_out[0], protocol="points").summary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    real = [with_validation(motes.open_dataset(args.data / name)) for name in WEIGHTS]
    data = training_data(real, args.work / "generated")
    start = imagenet_start(MODELS[args.name], args.work / f"{args.name}-start.safetensors")
    trained = motes.train(data, start, out=args.work / args.name, minutes=args.minutes, config=CONFIG, resume=True)
    finish(trained.path, real, args.name, args.work / f"{args.name}.safetensors")


if __name__ == "__main__":
    main()
