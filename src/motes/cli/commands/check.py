import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from motes.cli.console import handler, print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Device, Json, Overwrite
from motes.datasets.label_options import LabelOptions
from motes.utils.errors import MotesError, unknown
from motes.utils.ledger import group
from motes.utils.outputs import claim_outputs

if TYPE_CHECKING:
    from motes.audit.label_errors import DoubtfulLabel
    from motes.audit.missing_labels import MissingLabel
    from motes.workflows.check import Summary

_SHOWN_OF_A_KIND = 10
_SHOWN_OF_A_RANKING = 20


@reads_labels()
def run(
    dataset: Annotated[Path, typer.Argument(help="A dataset's folder or label file.")],
    labels: LabelOptions,
    model: Annotated[
        str | None, typer.Option(help="A model with which to look for missing and doubtful labels.")
    ] = None,
    rank: Annotated[
        str, typer.Option(help="Order labels by doubt, which is how far the model's box is off, or by uncertainty.")
    ] = "doubt",
    sheet: Annotated[Path | None, typer.Option(help="A .png or .jpg for crops of the first of those labels.")] = None,
    device: Device = None,
    as_json: Json = False,
    overwrite: Overwrite = False,
) -> None:
    """Say what is in a dataset, what is wrong with it, and how it would be trained."""
    from motes.audit.label_errors import save_doubts
    from motes.datasets.problems import MALFORMED
    from motes.workflows.check import check

    if model is None and (sheet or rank != "doubt"):
        raise MotesError("--sheet and --rank need a --model with which to judge the labels")
    if sheet:
        _refuse_unfit(sheet)
    with claim_outputs(sheet, overwrite=overwrite):
        summary = check(dataset, model=model, device=device, rank=rank, options=labels)
        if as_json:
            print(json.dumps(vars(summary), indent=1, default=asdict))
        else:
            _print(summary)
        if sheet:
            save_doubts(summary.doubtful_labels or [], sheet)
    if malformed := summary.problems.by_kind().get(MALFORMED):
        raise MotesError(
            f"{malformed[0]}" + f" (and {len(malformed) - 1} more malformed labels)" * (len(malformed) > 1)
        )


def _refuse_unfit(sheet: Path) -> None:
    from motes.drawing.images import ENCODINGS

    if sheet.suffix.lower() not in ENCODINGS:
        raise unknown("kind of drawing", sheet.suffix, ENCODINGS)


def _print(summary: Summary) -> None:
    boxes = "points" if summary.points else "oriented boxes" if summary.oriented else "horizontal boxes"
    protocol = f", scored as the {summary.benchmark} benchmark" if summary.benchmark else ""
    print(f"{summary.format} labels with {boxes}{protocol}")
    print(f"{summary.images} images, {summary.backgrounds} of them with no object")
    print(f"{summary.objects} objects, and {summary.ignored} ignored objects or regions\n")
    print_table(["split", "images", "objects"], ([name, *counts.values()] for name, counts in summary.splits.items()))
    for title, counts in (("class", summary.classes), ("size in pixels", summary.size_bands)):
        print()
        rows = ([name, count, 100 * count / max(1, summary.objects)] for name, count in counts.items())
        print_table([title, "objects", "%"], rows)
    if summary.sizes:
        print(
            "\nObject sizes run from {least:.1f} to {most:.1f} pixels, with a median of {median:.1f}.".format(
                **summary.sizes
            )
        )
    if summary.training:
        plan = "Training uses {train_images} images and validates on {val_images}, at scale {scale:g},"
        print(
            f"{plan} with crops of {{crop_cpu}} pixels on a CPU and {{crop_cuda}} on a GPU.".format(**summary.training)
        )
    for kind, problems in (kinds := summary.problems.by_kind()).items():
        print(f"\n{kind}: {len(problems)}")
        _print_some([handler.with_flags(str(problem)) for problem in problems], _SHOWN_OF_A_KIND)
    # The problems above have named what was lost through them.
    groups = group(entry for entry in summary.ledger if entry.reason not in kinds)
    print(f"\n{summary.files_used} files were used.")
    for heading, entries in groups.items():
        print(f"\n{handler.with_flags(heading)}")
        _print_some([entry.place for entry in entries], _SHOWN_OF_A_KIND if entries[0].status == "left out" else 3)
    if summary.missing_labels is not None:
        _print_missing(summary.missing_labels)
    if not (summary.problems or summary.missing_labels or any(entry.status == "left out" for entry in summary.ledger)):
        print("\nNo problems found.")
    if summary.doubtful_labels:
        _print_doubtful(summary.doubtful_labels)


def _print_some(lines: list[str], most: int) -> None:
    for line in lines[:most]:
        print(f"  {printable(line)}")
    if len(lines) > most:
        print(f"  and {len(lines) - most} more, which --json lists")


def _print_doubtful(ranked: list[DoubtfulLabel]) -> None:
    shown = ranked[:_SHOWN_OF_A_RANKING]
    uncertain = any(entry.uncertainty is not None for entry in shown)
    print(f"\nmost doubtful labels: {len(shown)} of {len(ranked)}, which --json lists and --sheet draws")
    rows = []
    for entry in shown:
        sigma = "" if entry.uncertainty is None else f"{entry.uncertainty:.2f}"
        verdict = [f"{entry.doubt:.2f}", *[sigma] * uncertain, entry.found.label if entry.found else "nothing"]
        rows.append([entry.image, entry.label, *verdict, *entry.box])
    print_table(["image", "class", "doubt", *["uncertainty"] * uncertain, "found", "x1", "y1", "x2", "y2"], rows)


def _print_missing(missing: list[MissingLabel]) -> None:
    print(f"\nprobably missing label: {len(missing)}")
    if shown := missing[:_SHOWN_OF_A_RANKING]:
        rows = ([entry.image, entry.label, f"{entry.score:.2f}", *entry.box] for entry in shown)
        print_table(["image", "class", "score", "x1", "y1", "x2", "y2"], rows)
    if len(missing) > len(shown):
        print(f"and {len(missing) - len(shown)} more, which --json lists")
