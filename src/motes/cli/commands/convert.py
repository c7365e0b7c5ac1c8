from pathlib import Path
from typing import Annotated

import typer

from motes.cli.console import printable
from motes.cli.labels import reads_labels
from motes.cli.options import Overwrite
from motes.datasets.label_options import LabelOptions


# No format can hold an area, and the objects outside it would become background.
@reads_labels("area")
def run(
    dataset: Annotated[Path, typer.Argument(help="A dataset's folder or label file.")],
    out: Annotated[Path, typer.Argument(help="The folder to write.")],
    format: Annotated[str, typer.Option(help="coco, yolo, voc, dota, visdrone, or a plugin's format.")],
    labels: LabelOptions,
    overwrite: Overwrite = False,
) -> None:
    """Copy a dataset into another format."""
    from motes.workflows.convert import convert

    source = convert(dataset, out, format, overwrite=overwrite, options=labels)
    print(printable(f"{source.format} to {format.lower()}: wrote {', '.join(source.splits)} to {out}"))
