"""The options that say how a dataset's labels are read."""

from collections.abc import Callable
from typing import Annotated, Literal

import typer

from motes.cli.options import Command, Gsd, class_names, option_group
from motes.datasets.label_options import OTHER_CLASSES, LabelOptions
from motes.utils.errors import MotesError


def _gather(
    classes: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Keep only these classes. The rest become background.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a class, before --classes. Repeat it to merge.")
    ] = None,
    label_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The CSV column or GIS attribute with the class, or none.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE[:LAYER]", help="The labels to read, if the folder holds several. May be repeated."),
    ] = None,
    unlabelled: Annotated[
        Literal["skip", "background"] | None, typer.Option(help="What to do with images that have no labels.")
    ] = None,
    oriented: Annotated[
        bool | None,
        typer.Option("--oriented/--horizontal", help="The kind of box to make of outlines.", show_default=False),
    ] = None,
    area: Annotated[
        str | None, typer.Option(metavar="FILE[:LAYER]", help="Polygons around what was labelled. The rest is ignored.")
    ] = None,
    gsd: Gsd = None,
    point_size: Annotated[
        list[str] | None,
        typer.Option(metavar="[CLASS=]SIZE", help="The width of objects that points mark: 12 pixels, 1.5m, or egg=8."),
    ] = None,
    stored_pixels: Annotated[
        bool | None,
        typer.Option(
            "--stored-pixels/--upright-pixels",
            help="Whether photos were labelled before or after their EXIF rotation.",
            show_default=False,
        ),
    ] = None,
) -> LabelOptions:
    return LabelOptions(
        class_names(classes),
        _renames(rename or []),
        label_field,
        labels,
        oriented,
        area,
        gsd,
        _point_size(point_size or []),
        unlabelled,
        stored_pixels,
    )


def _point_size(given: list[str]) -> str | None:
    if len(given) < 2:
        return next(iter(given), None)
    return ";".join(text if "=" in text else f"{OTHER_CLASSES}={text}" for text in given)


def _renames(given: list[str]) -> dict[str, str]:
    renames: dict[str, str] = {}
    for text in given:
        for pair in text.split(",") if all("=" in part for part in text.split(",")) else [text]:
            old, _, new = map(str.strip, pair.rpartition("="))
            if not old:
                raise MotesError(f"--rename takes OLD=NEW, not {pair!r}")
            if renames.setdefault(old, new) != new:
                raise MotesError(f"--rename gives {old!r} two names")
    return renames


def reads_labels(*without: str) -> Callable[[Command], Command]:
    """Give a command all label options but those named. It receives them together, as its argument `labels`."""
    return option_group("labels", _gather, *without)
