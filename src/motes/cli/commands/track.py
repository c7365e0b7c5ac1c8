from pathlib import Path
from typing import Annotated

import typer

from motes.cli.options import Device, Gsd, KeptClasses, Model, Overwrite, Scale, Threshold, Tile, class_names


def run(
    source: Annotated[Path, typer.Argument(help="A video, or a folder of frames.")],
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="A .txt file (MOT) or a .csv file. Default: print CSV.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for the annotated video or frames.")] = None,
    lines: Annotated[
        list[str] | None,
        typer.Option("--line", metavar="X1,Y1,X2,Y2", help="Count what crosses this line, in pixels. Repeatable."),
    ] = None,
    counts: Annotated[Path | None, typer.Option(help="A .csv file for the crossings. Default: print them.")] = None,
    bin_seconds: Annotated[
        float | None, typer.Option("--bin", metavar="SECONDS", help="Count in bins this long. Default: one bin.")
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Frames a second, for a folder of frames or a time-lapse.")] = None,
    classes: KeptClasses = None,
    threshold: Threshold = None,
    scale: Scale = None,
    gsd: Gsd = None,
    tile: Tile = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow objects through a video, give each an identity, and count those that cross lines."""
    from motes.counting.line_counts import Traffic
    from motes.geometry.lines import Line
    from motes.workflows.track import track

    tally = track(
        source,
        model,
        out=out,
        draw=draw,
        counts=counts,
        traffic=Traffic([Line.parse(text) for text in lines or []], bin_seconds, fps),
        threshold=threshold,
        scale=scale,
        tile=tile,
        gsd=gsd,
        classes=class_names(classes),
        device=device,
        overwrite=overwrite,
    )
    if tally.failures:
        raise typer.Exit(1)
