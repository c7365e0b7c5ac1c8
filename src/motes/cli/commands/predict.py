import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from motes.cli.options import Device, Gsd, KeptClasses, Model, Overwrite, Scale, Threshold, Tile, class_names

logger = logging.getLogger(__name__)


def run(
    sources: Annotated[list[Path], typer.Argument(help="Photos, rasters, videos, or folders of images.")],
    model: Model = None,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .json, .geojson or .gpkg file, or a folder. Default: print CSV.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(help="For a folder: yolo, voc, visdrone, dota or uavdt. Also cvat, label-studio, coco-results."),
    ] = None,
    threshold: Threshold = None,
    draw: Annotated[Path | None, typer.Option(help="A folder for images with the boxes drawn on.")] = None,
    counts: Annotated[
        Path | None, typer.Option(help="A .csv file for each class's count in each image or zone.")
    ] = None,
    zones: Annotated[
        Path | None, typer.Option(help="Count in the polygons of this GeoPackage, GeoJSON or shapefile.")
    ] = None,
    zone_field: Annotated[str | None, typer.Option(help="The field that names zones. Default: a unique one.")] = None,
    zone_layer: Annotated[str | None, typer.Option(help="The zones' layer, if the GeoPackage has several.")] = None,
    classes: KeptClasses = None,
    image_ids: Annotated[Path | None, typer.Option(help="A COCO file whose ids --format coco-results uses.")] = None,
    scale: Scale = None,
    gsd: Gsd = None,
    tile: Tile = None,
    device: Device = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over this Ray cluster: HOST:PORT or auto.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find objects in images of any size."""
    if cluster is not None:
        from motes.inference.cluster.connect import check_address

        check_address(cluster)  # Before torch is loaded, so that a mistake is named at once.

    from motes.inference.detector import load
    from motes.workflows.predict import Outputs, predict

    outputs = Outputs(out, format, counts, draw, image_ids, overwrite, zones, zone_field, zone_layer)
    with ExitStack() as stack:
        if cluster is None:
            detector = load(model, device)
        else:
            from motes.inference.cluster.api import on_cluster

            detector = stack.enter_context(on_cluster(load(model, "cpu"), cluster, device))
        logger.info("model: %s", detector.name)
        tally = predict(detector, sources, outputs, threshold, scale, tile, gsd, class_names(classes))
    logger.info("%s", tally)
    if tally.failures:
        raise typer.Exit(1)
