"""Options that several commands share."""

from typing import Annotated

import typer

Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: the fastest at hand.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Model = Annotated[str | None, typer.Option(help="A model file. Default: the bundled drone weights.")]
Scale = Annotated[float | None, typer.Option(help="Enlarge images by this factor. Default: the model's own scale.")]
Threshold = Annotated[
    float | None, typer.Option(min=0, max=1, help="The lowest score to keep. Default: the model's tuned thresholds.")
]
Tile = Annotated[
    str | None, typer.Option(help="The largest tile's side, or soda or dota for their slicing. Default: by device.")
]
