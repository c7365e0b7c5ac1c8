from pathlib import Path
from typing import Annotated

import typer

from motes.cli.console import print_table, printable
from motes.cli.labels import reads_labels
from motes.cli.options import Overwrite
from motes.datasets.label_options import LabelOptions


@reads_labels()
def run(
    labels: LabelOptions,
    out: Annotated[Path, typer.Option(help="A .onnx file or, for OpenVINO, a .xml file or a folder.")],
    model: Annotated[str | None, typer.Argument(help="A model file. Default: the bundled drone weights.")] = None,
    format: Annotated[str | None, typer.Option(help="onnx or openvino. Default: by the suffix of --out.")] = None,
    int8: Annotated[
        Path | None, typer.Option(metavar="DATASET", help="Quantise: calibrate and score on this dataset.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model for ONNX Runtime, TensorRT or OpenVINO."""
    from motes.datasets.discovery.loading import open_dataset
    from motes.workflows.export import export

    dataset = open_dataset(int8, **vars(labels)) if int8 else None
    result = export(model, out, format=format, int8=dataset, overwrite=overwrite)
    if result.before and result.after:
        pairs = {name: (was, result.after.summary[name]) for name, was in result.before.summary.items()}
        rows = [
            (name, was, now, f"{now - was:+.1f}")
            for name, (was, now) in pairs.items()
            if name.startswith("AP") and was is not None and now is not None
        ]
        print_table(["", "float32", "INT8", "change"], rows)
    print(printable(f"wrote {result.path}, checked against {model or 'the bundled weights'}"))
