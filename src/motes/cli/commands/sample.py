import logging
from pathlib import Path
from typing import Annotated

import typer

from motes.cli.flight_options import places_flights
from motes.cli.options import Device, Gsd, KeptClasses, Model, Overwrite, class_names
from motes.flights.config import FlightConfig
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


@places_flights("min_sightings")
def run(
    flight: FlightConfig,
    out: Annotated[Path, typer.Option(help="A folder for the patches' pictures and their table, patches.csv.")],
    sources: Annotated[list[Path] | None, typer.Argument(help="Photos, rasters, or folders of them.")] = None,
    model: Model = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Use results that `motes predict` saved, not a model.")
    ] = None,
    patches: Annotated[int, typer.Option(help="How many patches to draw.")] = 40,
    add: Annotated[int | None, typer.Option(metavar="N", help="Draw N more patches into an existing sample.")] = None,
    patch_size: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="A patch's side. Default: by the objects' size and density.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the draw.")] = 0,
    zones: Annotated[
        Path | None, typer.Option(help="Sample only in the polygons of this GIS file, and estimate each.")
    ] = None,
    zone_field: Annotated[str | None, typer.Option(help="The field that names zones. Default: a unique one.")] = None,
    zone_layer: Annotated[str | None, typer.Option(help="The zones' layer, if the GeoPackage has several.")] = None,
    classes: KeptClasses = None,
    gsd: Gsd = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw patches to check by eye, from which `motes estimate` gives counts with intervals."""
    from motes.workflows.sample import extend_sample, sample

    if add is not None:
        if sources or model or predictions or zones or patch_size or classes or gsd or overwrite:
            raise MotesError("a sample keeps its images and settings: give `add` with `out` alone")
        folder = extend_sample(out, add)
    elif not sources:
        raise MotesError("name the images to sample, or pass `add` to draw more patches into a sample")
    else:
        folder = sample(
            sources,
            out,
            model=model,
            predictions=predictions,
            patches=patches,
            patch_size=patch_size,
            seed=seed,
            zones=zones,
            zone_field=zone_field,
            zone_layer=zone_layer,
            classes=class_names(classes),
            gsd=gsd,
            flight=flight,
            device=device,
            overwrite=overwrite,
        )
    drawn, frame = len(folder.counts()), folder.plan.frame
    logger.info("%s lists %d of %d patches of about %d pixels", folder.table_path, drawn, len(frame.boxes), frame.side)
    logger.info("fill in their true counts from the top, in a spreadsheet or with `motes label`; then `motes estimate`")
