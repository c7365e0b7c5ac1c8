import logging
import sys
from io import TextIOBase
from pathlib import Path
from typing import Annotated, cast

import typer

from motes.cli.flight_options import places_flights
from motes.cli.options import Backend, Device, Model, Overwrite, predicts
from motes.flights.config import FlightConfig
from motes.inference.config import PredictConfig

logger = logging.getLogger(__name__)


@places_flights()
@predicts()
def run(
    sources: Annotated[list[Path], typer.Argument(help="Photos, rasters, videos, folders or glob patterns.")],
    config: PredictConfig,
    flight: FlightConfig,
    model: Model = None,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .json, .geojson or .gpkg file, or a folder. Default: print CSV.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(help="For a folder: yolo, voc, visdrone, dota or uavdt. Also cvat, label-studio, coco-results."),
    ] = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for images with the boxes drawn on.")] = None,
    counts: Annotated[
        Path | None, typer.Option(help="A .csv file for each class's count in each image or zone.")
    ] = None,
    zones: Annotated[
        Path | None, typer.Option(help="Count in the polygons of this GeoPackage, GeoJSON or shapefile.")
    ] = None,
    zone_field: Annotated[str | None, typer.Option(help="The field that names zones. Default: a unique one.")] = None,
    zone_layer: Annotated[str | None, typer.Option(help="The zones' layer, if the GeoPackage has several.")] = None,
    image_ids: Annotated[Path | None, typer.Option(help="A COCO file whose ids --format coco-results uses.")] = None,
    backend: Backend = None,
    device: Device = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster: HOST:PORT or auto.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find objects in images of any size."""
    from motes.workflows.predict import predict

    results = predict(
        sources,
        model,
        out=out if out or counts or draw or zones else cast(TextIOBase, sys.stdout),
        format=format,
        draw=draw,
        counts=counts,
        zones=zones,
        zone_field=zone_field,
        zone_layer=zone_layer,
        image_ids=image_ids,
        flight=flight,
        device=device,
        backend=backend,
        cluster=cluster,
        overwrite=overwrite,
        keep_results=False,
        config=config,
    )
    logger.info("%s", results.tally)
    if results.flights:
        logger.info("%s", results.flights)
    if results.tally.failures:
        raise typer.Exit(1)
