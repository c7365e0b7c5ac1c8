"""The options of commands that place a survey flight's photos."""

from typing import Annotated

import typer

Height = Annotated[
    float | None, typer.Option(metavar="METRES", help="A flight's height above the ground. Default: the photos' tags.")
]
GroundElevation = Annotated[
    float | None, typer.Option(metavar="METRES", help="The ground's height above sea level, to go with GPS altitudes.")
]
Pitch = Annotated[
    float | None, typer.Option(metavar="DEGREES", help="The camera's pitch, -90 for straight down. Default: the tags.")
]
Focal35mm = Annotated[
    float | None, typer.Option(metavar="MM", help="The 35 mm equivalent focal length. Default: the photos' tags.")
]
MinSightings = Annotated[
    int | None, typer.Option(metavar="N", help="Keep a flight's objects that N photos detect. Default: by the data.")
]
Merge = Annotated[bool, typer.Option(help="Place drone photos on a map, and count what several show once.")]
