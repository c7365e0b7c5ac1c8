from pathlib import Path
from typing import Annotated

import typer

from motes.cli.options import Backend, Device, Model, Overwrite, predicts
from motes.inference.config import PredictConfig
from motes.utils.errors import MotesError


@predicts("multi_label")
def run(
    source: Annotated[
        str, typer.Argument(help="A video, a folder of frames, a stream such as rtsp://HOST/PATH, or camera:0.")
    ],
    config: PredictConfig,
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="A .txt file (MOT) or a .csv file. Default: print CSV.")] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for the annotated video or frames.")] = None,
    lines: Annotated[
        list[str] | None,
        typer.Option("--line", metavar="X1,Y1,X2,Y2", help="Count what crosses this line of the first frame."),
    ] = None,
    counts: Annotated[Path | None, typer.Option(help="A .csv file for the crossings. Default: print them.")] = None,
    zones: Annotated[
        list[str] | None,
        typer.Option("--zone", metavar="NAME=X,Y,X,Y,...", help="Count movements between two or more such polygons."),
    ] = None,
    movements: Annotated[Path | None, typer.Option(help="A .csv file for the movements. Default: print them.")] = None,
    bin_seconds: Annotated[
        float | None,
        typer.Option("--bin", metavar="SECONDS", help="Count in bins this long. Default: one bin, or 60 if live."),
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Frames a second, for a folder of frames or a time-lapse.")] = None,
    stabilize: Annotated[bool, typer.Option(help="Follow the camera's motion, and keep lines on the ground.")] = True,
    reconnect: Annotated[float, typer.Option(metavar="SECONDS", help="How long to try a lost stream again.")] = 60,
    device: Device = None,
    backend: Backend = None,
    overwrite: Overwrite = False,
) -> None:
    """Follow objects through a video or a live stream, and count those that cross lines or move between zones."""
    from motes.workflows.track import track

    tally = track(
        source,
        model,
        out=out,
        draw=draw,
        lines=[_numbers(text, "a line is X1,Y1,X2,Y2") for text in lines or []],
        counts=counts,
        zones=_zones(zones or []),
        movements=movements,
        bin_seconds=bin_seconds,
        fps=fps,
        stabilize=stabilize,
        reconnect=reconnect,
        device=device,
        backend=backend,
        overwrite=overwrite,
        config=config,
    )
    if tally.failures:
        raise typer.Exit(1)


def _zones(texts: list[str]) -> dict[str, list[list[float]]]:
    """A zone without a name gets its number, and one of two corners is a rectangle."""
    zones = {}
    for position, text in enumerate(texts, 1):
        name, _, corners = text.rpartition("=")
        numbers = _numbers(corners, "a zone is NAME=X,Y,X,Y,...")
        if (name := name.strip() or str(position)) in zones:
            raise MotesError(f"two zones are called {name}")
        if len(numbers) == 4:
            numbers = [numbers[place] for place in (0, 1, 2, 1, 2, 3, 0, 3)]
        zones[name] = [numbers[start : start + 2] for start in range(0, len(numbers), 2)]
    return zones


def _numbers(text: str, form: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise MotesError(f"{form} in pixels, not {text!r}") from None
