"""Training variants of a model alike, and comparing them on the same held-out images."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mode

import torch

from motes.ablation.differences import Scores, mean_score, over_images, over_images_and_seeds
from motes.ablation.finished_run import FinishedRun
from motes.ablation.plots import PLOT_SUFFIXES, save_accuracy_against_time, save_learning_curves
from motes.ablation.results import FIGURES, Ablation, RunResult, VariantResult
from motes.ablation.variants import Variant, shared_split, split_fingerprint
from motes.datasets.dataset import Dataset
from motes.datasets.discovery.loading import open_dataset
from motes.evaluation.protocols import PROTOCOLS, Protocol, find_protocol, protocol_for
from motes.evaluation.scoring import assess
from motes.nn.devices import borrowing, choose_device
from motes.training.folder import RunFolder
from motes.training.launch import current_process_group
from motes.training.run import Request
from motes.utils.errors import MotesError, unknown
from motes.utils.files import write_text
from motes.utils.outputs import OutputFolder, check_replaceable, claim_outputs
from motes.workflows.train import train

logger = logging.getLogger(__name__)

# The fraction of a run between two points of its learning curve.
_CURVE_INTERVAL = 0.2
_LONGEST_TIMED_SIDE = 640


def ablate(
    dataset: Dataset | str | os.PathLike[str],
    variants: Sequence[str],
    *,
    minutes: float | None = None,
    epochs: float | None = None,
    seeds: int = 3,
    settings: Mapping[str, object] | None = None,
    images: int | None = None,
    labelled: int | None = None,
    protocol: Protocol | str | None = None,
    out: str | os.PathLike[str] | None = None,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Ablation:
    """Train each variant with each seed, and compare its accuracy and time with those of the first.

    Runs in `out` are kept. So a repeated call continues where it was stopped, and trains only new variants and seeds.

    Args:
        variants: Each is a preset or a model to fine-tune, and then any settings: "mote-s ldm=true". A preset starts
            from random weights, unless it has pretrained=true or a recipe that says so.
        minutes, epochs: The budget of each run, as for `motes.train`.
        seeds: The number of runs of each variant, whose seeds count from 0.
        settings: For every variant. A variant's own settings override them.
        images: Score on only this many evenly spread validation images.
        labelled: Train on only this many evenly spread training images.
        protocol: The rules of scoring. The default is the benchmark's own, or `dense` for any other dataset.
        out: The folder for the runs, ablation.json and curves.png. The default is runs/DATASET-ablation.
        plot: Draw AP against the network's time in this file.
        overwrite: Replace an earlier `plot`.
        device, progress: As for `motes.train`.
    """
    Request(minutes=minutes, epochs=epochs)  # This checks the budget.
    _check_options(variants, plot, seeds=seeds, images=images, labelled=labelled)
    chosen = choose_device(device)
    # Under a time limit, further validations would take their time from training.
    shared = ({"val_interval": _CURVE_INTERVAL} if epochs else {}) | dict(settings or {})
    with borrowing(chosen):
        parsed = _distinct([Variant.parse(text, shared) for text in variants])
    whole = dataset if isinstance(dataset, Dataset) else open_dataset(dataset)
    data = shared_split(whole, parsed, labelled, images)
    rules = (find_protocol(protocol) if isinstance(protocol, str) else protocol) or protocol_for(data)
    rules = replace(rules, bands=() if rules.by_distance else PROTOCOLS["coco"].bands[:1])
    conditions = json.dumps(
        [split_fingerprint(data), minutes and float(minutes), epochs and float(epochs), chosen.type]
    )
    home = Path("runs", f"{data.root.resolve().name or 'dataset'}-ablation") if out is None else Path(out)
    summary, curves, inputs = home / "ablation.json", home / "curves.png", whole.inputs
    with (
        claim_outputs(OutputFolder(home, "ablation", resume=True), inputs=inputs),
        claim_outputs(plot, inputs=inputs, overwrite=overwrite),
        borrowing(chosen),
    ):
        check_replaceable([summary, curves, *([Path(plot)] if plot else [])])
        runs: list[list[tuple[RunResult, Scores]]] = [[] for _ in parsed]
        # Every variant has its first seed before any has its second, so an early stop still leaves a comparison.
        for number, (seed, (at, variant)) in enumerate(product(range(seeds), enumerate(parsed)), 1):
            logger.info("run %d of %d: %s, seed %d", number, seeds * len(parsed), variant.name, seed)
            folder = RunFolder(home / variant.folder_name(conditions, seed))
            train(
                data,
                variant.model,
                out=folder.path,
                minutes=minutes,
                epochs=epochs,
                seed=seed,
                settings=variant.settings,
                resume=True,
                device=chosen,
                progress=progress,
            )
            runs[at].append(_scored(folder, seed, data, rules, chosen))
        ablation = _compared(parsed, runs, data, rules, chosen)
        write_text(summary, json.dumps(ablation.as_json()))
        save_learning_curves(ablation, curves)
        if plot:
            save_accuracy_against_time(ablation, Path(plot))
    logger.info("the runs, %s and %s are in %s", summary.name, curves.name, home)
    return ablation


def _check_options(variants: Sequence[str], plot: str | os.PathLike[str] | None, **counts: int | None) -> None:
    if isinstance(variants, str) or not variants:
        raise MotesError('`variants` must be a list of models with their settings, such as ["mote-s", "mote-s bins=0"]')
    for name, count in counts.items():
        if count is not None and count < 1:
            raise MotesError(f"`{name}` must be at least 1, not {count}")
    if plot is not None and Path(plot).suffix.lower() not in PLOT_SUFFIXES:
        raise unknown("kind of plot", Path(plot).suffix, PLOT_SUFFIXES)
    if current_process_group().size > 1:
        raise MotesError("an ablation trains in one process: start it without torchrun")


def _distinct(variants: list[Variant]) -> list[Variant]:
    seen: dict[str, Variant] = {}
    for variant in variants:
        if (first := seen.setdefault(variant.identity, variant)) is not variant:
            raise MotesError(f"the variants {first.name!r} and {variant.name!r} are the same: leave one out")
    return variants


def _scored(
    folder: RunFolder, seed: int, data: Dataset, rules: Protocol, device: torch.device
) -> tuple[RunResult, Scores]:
    finished = FinishedRun(folder, device)
    scores, run = Scores.of(assess(data.split("val"), finished.detections(data), data.classes, rules)), finished.run
    return RunResult(seed, str(folder.path), scores.values, run.step, run.seconds, tuple(run.history)), scores


def _compared(
    variants: Sequence[Variant],
    runs: Sequence[Sequence[tuple[RunResult, Scores]]],
    data: Dataset,
    rules: Protocol,
    device: torch.device,
) -> Ablation:
    """The networks are timed here, one after another, so that their times are comparable whenever they were trained."""
    val = data.split("val")
    usual = mode(sample.size for sample in val)
    timed = next(sample for sample in val if sample.size == usual)
    size = min(usual[0], _LONGEST_TIMED_SIDE), min(usual[1], _LONGEST_TIMED_SIDE)
    baseline = [scores for _, scores in runs[0]]
    results: list[VariantResult] = []
    for variant, own in zip(variants, runs, strict=True):
        details, scores = zip(*own, strict=True)
        compared = FIGURES if results else ()
        results.append(
            VariantResult(
                variant.name,
                details,
                {name: mean_score(scores, name) for name in FIGURES},
                FinishedRun(RunFolder(Path(details[0].folder)), device).milliseconds(timed, size, data.gsd),
                {name: over_images(scores, baseline, name) for name in compared},
                {name: over_images_and_seeds(scores, baseline, name) for name in compared},
            )
        )
    objects = sum(int((~sample.annotations.ignored).sum()) for sample in val)
    return Ablation(tuple(results), rules.name, len(data.split("train")), len(val), objects, str(device), size)
