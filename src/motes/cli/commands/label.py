from pathlib import Path
from typing import Annotated

import typer

from motes.cli.labels import reads_labels
from motes.cli.options import Device
from motes.datasets.label_options import LabelOptions


@reads_labels()
def run(
    folder: Annotated[Path, typer.Argument(help="Images, with or without labels, or a folder from `motes sample`.")],
    model: Annotated[str | None, typer.Option(help="A model that makes suggestions from the start.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Default: the first free one from 8020.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    fresh: Annotated[bool, typer.Option("--fresh", help="Do not read the folder's labels of other formats.")] = False,
    device: Device = None,
    *,
    labels: LabelOptions,
) -> None:
    """Label images, train, correct and count in the browser."""
    from motes.workflows.label import label

    label(folder, model, port, browser=browser, fresh=fresh, options=labels, device=device)
