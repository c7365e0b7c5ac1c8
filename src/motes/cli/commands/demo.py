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
    from motes.utils.files import numbered
    from motes.workflows.demo import demo

    out = out or next(path for path in numbered(Path("motes-demo")) if overwrite or not path.exists())
    metrics = demo(out, minutes, device, overwrite)
    rows = [(row.name, row.objects, row.AP, row.AP50) for row in metrics.per_class]
    print_table(
        ("class", "objects", "AP", "AP50"), [*rows, ("all", metrics.objects, *map(metrics.summary.get, ("AP", "AP50")))]
    )
    print(printable(f"Scored on {metrics.images} scenes that the model never saw. Look at them in {out / 'drawn'}"))
