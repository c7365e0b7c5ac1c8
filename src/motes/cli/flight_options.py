"""The options of commands that place a survey flight's photos."""

from collections.abc import Callable
from typing import Annotated

import typer

from motes.cli.options import Command, option_group
from motes.flights.config import FlightConfig


def _flight_config(
    height: Annotated[
        float | None, typer.Option(metavar="METRES", help="A flight's height above the ground. Default: the tags.")
    ] = None,
    ground_elevation: Annotated[
        float | None, typer.Option(metavar="METRES", help="The ground above sea level, to go with GPS altitudes.")
    ] = None,
    pitch: Annotated[
        float | None, typer.Option(metavar="DEGREES", help="The camera's pitch, -90 for down. Default: the tags.")
    ] = None,
    focal_35mm: Annotated[
        float | None, typer.Option(metavar="MM", help="The 35 mm equivalent focal length. Default: the tags.")
    ] = None,
    min_sightings: Annotated[
        int | None, typer.Option(metavar="N", help="Keep a flight's objects that N photos detect. Default: automatic.")
    ] = None,
    merge: Annotated[bool, typer.Option(help="Place drone photos on a map, and count what several show once.")] = True,
) -> FlightConfig:
    return FlightConfig(**locals())


def places_flights(*without: str) -> Callable[[Command], Command]:
    """Give a command the settings of flights, except those named. It gets them as `flight: FlightConfig`."""
    return option_group("flight", _flight_config, *without)
