import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from motes.cli.console import print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Backend, Device, Json, Model, Overwrite, predicts
from motes.datasets.label_options import LabelOptions
from motes.inference.config import PredictConfig

if TYPE_CHECKING:
    from motes.evaluation.metrics import Comparison, Metrics


@reads_labels()
@predicts("threshold", "classes", "gsd")
def run(
    dataset: Annotated[Path, typer.Argument(help="A folder of labelled images, in any known layout.")],
    labels: LabelOptions,
    config: PredictConfig,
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
    baseline_model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Compare with this model, or with `bundled`.")
    ] = None,
    baseline_predictions: Annotated[Path | None, typer.Option(help="Compare with these saved results.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with curves, errors and the worst images.")
    ] = None,
    overwrite: Overwrite = False,
    backend: Backend = None,
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a model, or any tool's predictions, against labels."""
    from motes.datasets.discovery.loading import open_dataset
    from motes.workflows.evaluate import evaluate

    data = open_dataset(dataset, **vars(labels))
    metrics = evaluate(
        model,
        data,
        predictions=predictions,
        split=split,
        protocol=protocol,
        device=device,
        backend=backend,
        config=config,
        baseline_model=baseline_model,
        baseline_predictions=baseline_predictions,
        report=report,
        overwrite=overwrite,
    )
    if as_json:
        print(json.dumps(metrics.as_json(), allow_nan=False))
    else:
        _print_tables(metrics)
        if metrics.comparison:
            _print_comparison(metrics, metrics.comparison)


def _print_tables(metrics: Metrics) -> None:
    from motes.evaluation.protocols import PROTOCOLS

    protocol, figures = PROTOCOLS[metrics.protocol], dict(metrics.summary)
    print(f"Model     {printable(str(metrics.model))}")
    print(f"Split     {metrics.split}: {metrics.images_and_objects}")
    print(f"Protocol  {metrics.rules}\n")

    columns = ["AP", *(protocol.named_ious if protocol.bands_by_iou else ())]
    bands = [
        [band.name, band.sides, *(figures.pop(column + band.name) for column in columns)] for band in protocol.bands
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
    print(f"\nPrecision, recall, F1 and count bias are in percent, at {metrics.operating_rule}.")
    if errors := metrics.counting:
        print()
        print_table(
            errors[0].HEADER, [row.as_row() for row in (errors[1:] if len(errors) == 2 else errors[1:] + errors[:1])]
        )
        print("\nAn image's error is its detections minus its objects. The intervals treat images as independent.")


def _print_comparison(metrics: Metrics, comparison: Comparison) -> None:
    baseline = comparison.baseline
    rows: list[list[object]] = [
        [name.replace("_", " "), metrics.summary[name], baseline.summary[name], *change.as_cells()]
        for name, change in comparison.summary.items()
    ]
    if len(metrics.per_class) > 1:
        classes = zip(metrics.per_class, baseline.per_class, comparison.per_class, strict=True)
        rows += [[f"AP of {ours.name}", ours.AP, theirs.AP, *change.as_cells()] for ours, theirs, change in classes]
    print(f"\nBaseline  {printable(str(baseline.model))}, at {baseline.operating_rule}\n")
    print_table(["", "model", "baseline", "difference", "95% interval"], rows)
    print(f"\nIntervals are from {comparison.resamples:,} resamples of the images, the same for both.")
