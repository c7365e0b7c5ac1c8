from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from motes.cli.console import print_table, printable
from motes.cli.options import Device, Overwrite


def run(
    out: Annotated[Path | None, typer.Option(help="Default: a new folder, motes-demo.")] = None,
    minutes: Annotated[float, typer.Option(help="How long to train.")] = 0.6,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Make scenes, train briefly, score and draw. Needs no data and no network."""
    from motes.utils.outputs import new_folder
    from motes.workflows.demo import demo

    default = Path("motes-demo")
    with nullcontext(out or default) if out or overwrite else new_folder(default) as folder:
        metrics = demo(folder, minutes, device, overwrite)
    rows = [(row.name, row.objects, row.AP, row.AP50) for row in metrics.per_class]
    print_table(
        ("class", "objects", "AP", "AP50"), [*rows, ("all", metrics.objects, *map(metrics.summary.get, ("AP", "AP50")))]
    )
    print(printable(f"Scored on {metrics.images} scenes that the model never saw. Look at them in {folder / 'drawn'}"))
