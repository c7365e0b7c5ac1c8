import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from motes.cli.console import print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Device, Json, Model, Scale
from motes.data.label_options import LabelOptions

if TYPE_CHECKING:
    from motes.evaluation.metrics import Metrics


@reads_labels()
def run(
    dataset: Annotated[Path, typer.Argument(help="A folder of labelled images, in any known layout.")],
    labels: LabelOptions,
    model: Model = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Score saved results instead: COCO JSON, CSV or a benchmark's submission files.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="train, val, test or all. Default: val, else test.")] = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            help="dense, points, coco, visdrone, uavdt, tinyperson, aitod, soda-d, soda-a, dota, voc or voc07. "
            "Default: the benchmark's own, else dense."
        ),
    ] = None,
    scale: Scale = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a model, or any tool's predictions, against labels."""
    from motes.data.loading import open_dataset
    from motes.workflows.evaluate import evaluate

    data = open_dataset(dataset, **vars(labels))
    metrics = evaluate(model, data, predictions=predictions, split=split, protocol=protocol, device=device, scale=scale)
    if as_json:
        print(json.dumps(metrics.as_json(), allow_nan=False))
    else:
        _print_tables(metrics)


def _print_tables(metrics: "Metrics") -> None:
    from motes.evaluation.protocols import PROTOCOLS

    protocol, figures = PROTOCOLS[metrics.protocol], dict(metrics.summary)
    unreadable = f" ({metrics.unreadable:,} unreadable)" if metrics.unreadable else ""
    print(f"Model     {printable(str(metrics.model))}")
    print(f"Split     {metrics.split}: {metrics.images:,} images{unreadable}, {metrics.objects:,} objects")
    print(f"Protocol  {metrics.protocol}, on {metrics.overlap}{' boxes' * (not protocol.by_distance)}\n")

    columns = ["AP", *(protocol.named_ious if protocol.bands_by_iou else ())]
    bands = [
        [band.name, _sides(band.low, band.high), *(figures.pop(column + band.name) for column in columns)]
        for band in protocol.bands
    ]
    overall = [figures.pop(name) for name in ("precision", "recall", "F1", "count_bias")]
    print_table(list(figures), [list(figures.values())])
    if bands:
        print()
        print_table(["size", "pixels", *columns], bands)

    rows: list[list[object]] = []
    for row in metrics.per_class:
        threshold = None if row.threshold is None else f"{row.threshold:.3f}"
        rows.append(
            [row.name, row.objects, row.AP, row.AP50, row.precision, row.recall, row.F1, row.count_bias, threshold]
        )
    if len(rows) > 1:
        rows.append(["all", metrics.objects, figures["AP"], figures.get("AP50"), *overall, None])
    print()
    print_table(["class", "objects", "AP", "AP50", "precision", "recall", "F1", "count bias", "threshold"], rows)
    where = "the model's stored thresholds" if metrics.operating_point == "stored" else "this split's best thresholds"
    match = "half a label's size" if protocol.by_distance else "IoU 0.5"
    print(f"\nPrecision, recall, F1 and count bias are in percent, at {match} and {where}.")


def _sides(low: float, high: float) -> str:
    """A range of areas as the sides of squares."""
    return f"{math.sqrt(low):.0f}+" if math.isinf(high) else f"{math.sqrt(low):.0f}-{math.sqrt(high):.0f}"
