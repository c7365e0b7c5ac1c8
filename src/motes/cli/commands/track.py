from pathlib import Path
from typing import Annotated

import typer

from motes.cli.options import Device, Model, Overwrite, Scale, Threshold, Tile


def run(
    source: Annotated[Path, typer.Argument(help="A video, or a folder of frames.")],
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="A .txt file (MOT) or a .csv file. Default: print CSV.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for the annotated video or frames.")] = None,
    threshold: Threshold = None,
    scale: Scale = None,
    tile: Tile = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow objects through a video, and give each an identity."""
    from motes.workflows.track import track

    tally = track(
        source,
        model,
        out=out,
        draw=draw,
        threshold=threshold,
        scale=scale,
        tile=tile,
        device=device,
        overwrite=overwrite,
    )
    if tally.failures:
        raise typer.Exit(1)
