import json
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING, Annotated

import typer

from motes.cli.console import print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Device, Json, Settings, parse_settings
from motes.datasets.label_options import LabelOptions

if TYPE_CHECKING:
    from motes.ablation.results import Ablation, VariantResult


@reads_labels()
def run(
    dataset: Annotated[Path, typer.Argument(help="A folder of labelled images, in any known layout.")],
    variants: Annotated[
        list[str],
        typer.Argument(help='Models with their settings, such as "mote-s ldm=true". The first is the baseline.'),
    ],
    labels: LabelOptions,
    minutes: Annotated[float | None, typer.Option(help="A time limit for each run. Default: 10.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Each run's budget in passes over the images, instead.")] = None,
    seeds: Annotated[int, typer.Option(help="The number of runs of each variant.")] = 3,
    settings: Settings = None,
    images: Annotated[int | None, typer.Option(help="Score on only this many validation images.")] = None,
    labelled: Annotated[int | None, typer.Option(help="Train on only this many images.")] = None,
    protocol: Annotated[str | None, typer.Option(help="The rules of scoring, as for eval.")] = None,
    out: Annotated[Path | None, typer.Option(help="The folder for the runs. Default: runs/DATASET-ablation.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw AP against time in this .png, .svg or .pdf.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier --plot.")] = False,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Train variants of a model alike, and compare them. Repeat the command to resume it."""
    from motes.datasets.discovery.loading import open_dataset

    changes, data = parse_settings(settings), open_dataset(dataset, **vars(labels))

    from motes.workflows.ablate import ablate

    ablation = ablate(
        data,
        variants,
        minutes=minutes,
        epochs=epochs,
        seeds=seeds,
        settings=changes,
        images=images,
        labelled=labelled,
        protocol=protocol,
        out=out,
        plot=plot,
        overwrite=overwrite,
        device=device,
    )
    if as_json:
        print(json.dumps(ablation.as_json(), allow_nan=False))
    else:
        _print_scores(ablation)
        if len(ablation.variants) > 1:
            _print_differences(ablation)


def _print_scores(ablation: Ablation) -> None:
    first, (width, height) = ablation.variants[0], ablation.timed_size
    print(
        f"Trained on {ablation.training_images:,} images. Scored on {ablation.images:,} others, "
        f"with {ablation.objects:,} objects, by the protocol {ablation.protocol}.\n"
    )
    rows = [
        [
            variant.name,
            *(_with_range(variant, name) for name in variant.scores),
            f"{mean(run.steps for run in variant.runs):,.0f}",
            mean(run.seconds for run in variant.runs) / 60,
            variant.milliseconds,
        ]
        for variant in ablation.variants
    ]
    print_table(["variant", *first.scores, "steps", "minutes", "ms"], rows)
    seeds = f"means of {len(first.runs)} seeds, +/- half their range" if len(first.runs) > 1 else "from one seed"
    print(f"\nScores are {seeds}. ms is the network's time for {width}x{height} pixels on {ablation.device}.")


def _with_range(variant: VariantResult, name: str) -> str | None:
    if not (scores := [score for run in variant.runs if (score := run.scores[name]) is not None]):
        return None
    return f"{mean(scores):.1f}" + (f" +/- {(max(scores) - min(scores)) / 2:.1f}" if len(scores) > 1 else "")


def _print_differences(ablation: Ablation) -> None:
    rows = [
        [variant.name, name, *change.as_cells(), variant.over_images_and_seeds[name].as_cells()[1]]
        for variant in ablation.variants
        for name, change in variant.over_images.items()
        if change.difference is not None
    ]
    print(f"\nDifferences from {printable(ablation.variants[0].name)}, with 95% intervals:\n")
    print_table(["variant", "", "difference", "over images", "over images and seeds"], rows)
