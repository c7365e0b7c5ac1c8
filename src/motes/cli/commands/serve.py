from typing import Annotated

import typer

from motes.cli.options import Backend, Device, Model, predicts
from motes.inference.config import PredictConfig
from motes.serving.settings import DEFAULT_HOST, DEFAULT_PORT, Limits


@predicts()
def run(
    config: PredictConfig,
    model: Model = None,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 lets other machines in.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    allowed_hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A name to answer to, as behind a proxy. Repeatable."),
    ] = None,
    max_megabytes: Annotated[float, typer.Option(help="The largest upload.")] = Limits.megabytes,
    max_megapixels: Annotated[float, typer.Option(help="The largest image, also once enlarged.")] = Limits.megapixels,
    max_requests: Annotated[int, typer.Option(help="Answer 503 while this many are open.")] = Limits.requests,
    backend: Backend = None,
    device: Device = None,
) -> None:
    """Serve a model over HTTP, with a page for trying it."""
    from motes.workflows.serve import serve

    limits = Limits(max_megabytes, max_megapixels, max_requests)
    serve(
        model,
        host,
        port,
        config=config,
        limits=limits,
        allowed_hosts=allowed_hosts or (),
        device=device,
        backend=backend,
    )
