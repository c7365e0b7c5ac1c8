import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from motes.cli.console import print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Device, Json, Overwrite, Scale
from motes.datasets.label_options import LabelOptions
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


@reads_labels()
def run(
    labels: LabelOptions,
    images: Annotated[
        list[Path] | None, typer.Argument(help="A dataset, or images. Without any, only the layers' costs are given.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model file or a preset. Repeat it to compare two. Default: the bundled drone weights."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The page. Default: a new inspection.html, or none with --json.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="train, val, test or all. Default: val, else all.")] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(help="The layer whose features are pictured, or one a model. Default: what the head reads."),
    ] = None,
    windows: Annotated[int, typer.Option(help="How many windows to draw from the images.")] = 12,
    side: Annotated[int, typer.Option(help="A window's side, in the network's pixels.")] = 640,
    scale: Scale = None,
    seed: Annotated[int, typer.Option(help="Chooses the windows.")] = 0,
    device: Device = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Show a model's costs, spectra and features, layer by layer."""
    from motes.datasets.discovery.loading import open_dataset
    from motes.utils.outputs import numbered
    from motes.workflows.inspect import inspect

    given: Any = images[0] if images and len(images) == 1 else images or None
    if any(value not in (None, {}) for name, value in vars(labels).items() if name != "gsd"):
        if not isinstance(given, Path):
            raise MotesError("options for labels need one dataset")
        given = open_dataset(given, **vars(labels))
    if out is None and not as_json:
        pages = (path.with_suffix(".html") for path in numbered(Path("inspection")))
        out = next(page for page in pages if not page.exists())
    inspection = inspect(
        model or None,
        given,
        out=out,
        split=split,
        layer=layer or None,
        windows=windows,
        side=side,
        scale=scale,
        gsd=labels.gsd,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    if as_json:
        print(json.dumps(inspection.as_json(), allow_nan=False))
    else:
        for findings in inspection.models:
            print(printable(f"{findings.name}: folded, on {'x'.join(map(str, findings.input))}, on {findings.device}"))
            print_table(*findings.cost_table())
            print()
        for row in inspection.left_out():
            whose = f" of {row['model']}" if row["model"] and len(inspection.models) > 1 else ""
            logger.info("left out%s, as %s: %s", whose, row["reason"], "; ".join(row["sections"]))
    if out:
        logger.info("wrote %s", out)
