import time
from pathlib import Path
from typing import Annotated

import typer

from motes.cli.labels import reads_labels
from motes.cli.options import Device, Overwrite, Settings, parse_settings
from motes.datasets.label_options import LabelOptions

# What the interpreter and the parser took before `run` could look at the clock.
_START_UP_SECONDS = 0.3


@reads_labels()
def run(
    dataset: Annotated[list[Path], typer.Argument(help="Folders of labelled images, each in any known layout.")],
    labels: LabelOptions,
    model: Annotated[str | None, typer.Option(help="A preset, or weights to fine-tune. Default: open-s.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: a new one in runs/.")] = None,
    minutes: Annotated[float | None, typer.Option(help="A time limit for the whole command. Default: 10.")] = None,
    epochs: Annotated[float | None, typer.Option(help="A budget in passes over the images, instead.")] = None,
    seed: Annotated[int | None, typer.Option(help="The random seed. Default: 0.")] = None,
    settings: Settings = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the last saved state.")] = False,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a detector, and print the path of its model file."""
    started = time.monotonic() - _START_UP_SECONDS
    changes = parse_settings(settings)

    from motes.datasets.discovery.loading import open_dataset
    from motes.training.launch import current_process_group
    from motes.training.process_group import ReportedByMain

    group = current_process_group()
    try:
        # Before torch is loaded, so that a mistake in the labels is named at once.
        with group.sharing_errors():
            data = [open_dataset(folder, **vars(labels)) for folder in dataset]

        from motes.workflows.train import train

        detector = train(
            data,
            model,
            out=out,
            minutes=minutes,
            epochs=epochs,
            seed=seed,
            settings=changes,
            resume=resume,
            overwrite=overwrite,
            device=device,
            started=started,
        )
    except ReportedByMain:
        raise typer.Exit(1) from None
    if group.is_main:
        print(detector.name)
