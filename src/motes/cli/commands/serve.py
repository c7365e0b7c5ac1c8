from typing import Annotated

import typer

from motes.cli.options import Device, Gsd, KeptClasses, Model, Scale, Threshold, Tile, class_names
from motes.serving.settings import DEFAULT_HOST, DEFAULT_PORT, Limits, Settings


def run(
    model: Model = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name to answer to, as behind a proxy. Repeatable.")
    ] = None,
    max_megabytes: Annotated[float, typer.Option(help="The largest upload.")] = Limits.megabytes,
    max_megapixels: Annotated[float, typer.Option(help="The largest image, also once enlarged.")] = Limits.megapixels,
    max_requests: Annotated[int, typer.Option(help="With this many in hand, answer busy.")] = Limits.requests,
    threshold: Threshold = None,
    classes: KeptClasses = None,
    scale: Scale = None,
    gsd: Gsd = None,
    tile: Tile = None,
    device: Device = None,
) -> None:
    """Answer images over HTTP with their boxes, and show a page to try the model on."""
    from motes.workflows.serve import serve

    settings = Settings(threshold, scale, tile, gsd, tuple(class_names(classes) or ()) or None)
    limits = Limits(max_megabytes, max_megapixels, max_requests)
    serve(model, host, port, settings=settings, limits=limits, allowed_hosts=allow_host or (), device=device)
