import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from motes.cli.console import print_table
from motes.cli.options import Json

if TYPE_CHECKING:
    from motes.survey import Counts, Estimate, Interval


def run(
    folder: Annotated[Path, typer.Argument(help="A folder from `motes sample`, with counts in its patches.csv.")],
    precision: Annotated[
        float, typer.Option(metavar="PERCENT", help="Say how many more patches an interval of ± this much needs.")
    ] = 10.0,
    blanks: Annotated[
        Literal["zero", "skip"] | None,
        typer.Option(help="What blank cells mean. Default: only rows at the end may be blank, as not yet checked."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give counts with 95% intervals, from the checked patches of a sample."""
    from motes.workflows.estimate import estimate

    result = estimate(folder, precision=precision, blanks=blanks)
    if as_json:
        print(json.dumps(result.as_json(), allow_nan=False))
    else:
        _print_estimate(result)


def _print_estimate(result: Estimate) -> None:
    header = ["estimate", "95% interval", *["per ha", "95% interval"] * bool(result.hectares)]

    def cells(count: Interval, ground: Counts) -> list[str]:
        row = [f"{count.estimate:,.0f}", f"{count.low:,.0f} to {count.high:,.0f}"]
        if result.hectares and ground.hectares:
            density = count.per(ground.hectares)
            digits = 0 if density.high >= 100 else 1 if density.high >= 10 else 3
            row += [f"{density.estimate:,.{digits}f}", f"{density.low:,.{digits}f} to {density.high:,.{digits}f}"]
        return row

    def named(ground: Counts) -> list[tuple[str, Interval]]:
        return [*ground.classes.items(), *[("total", ground.total)] * (len(ground.classes) > 1)]

    print_table(["class", *header], [[name, *cells(count, result)] for name, count in named(result)])
    if result.zones:
        print()
        rows = [
            [zone, name, ground.patches_checked, *cells(count, ground)]
            for zone, ground in result.zones.items()
            for name, count in named(ground)
        ]
        print_table(["zone", "class", "patches checked", *header], rows)

    print(
        f"\nChecked {result.patches_checked:,} of {result.patches:,} patches, which hold {result.objects_checked:,} "
        f"objects in {100 * result.area_checked:.3g}% of the area. The detector counted {result.detections:,} in all."
    )
    if (margin := result.total.margin) is not None:
        advice = f"The total is known to ±{margin:.0f}%."
        if needed := result.patches_needed:
            advice += f" For ±{result.precision:g}%, check about {needed:,} more patches."
            if (new := needed - (result.patches_drawn - result.patches_checked)) > 0:
                advice += f" `motes sample --out FOLDER --add {new}` draws them."
        print(advice)
    print(f"\nMethods\n{result.methods}")
