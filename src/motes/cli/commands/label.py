from pathlib import Path
from typing import Annotated

import typer

from motes.cli.options import Device


def run(
    folder: Annotated[Path, typer.Argument(help="Images, with or without labels, or a folder from `motes sample`.")],
    model: Annotated[str | None, typer.Option(help="A model that makes suggestions from the start.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: the first free one from 8020.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not read the folder's labels of other formats.")] = False,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE[:LAYER]", help="The labels to start from, if the folder holds several.")
    ] = None,
    label_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The CSV column or GIS attribute that holds their class.")
    ] = None,
    point_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="If they are points, an object's width: 12 pixels, or 1.5m.")
    ] = None,
    device: Device = None,
) -> None:
    """Label images, train, correct and count in the browser."""
    from motes.workflows.label import label

    label(
        folder,
        model,
        port,
        browser=browser,
        fresh=fresh,
        labels=labels,
        label_field=label_field,
        point_size=point_size,
        device=device,
    )
