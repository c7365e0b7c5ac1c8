"""Result files: writing a stream of predictions, and reading any tool's back for scoring."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import ResultTarget
from motes.datasets.formats.registry import format_named, format_of_suffix, formats
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import open_text
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError
from motes.utils.files import atomic, atomic_folder


def plan_output(out: Path, format: str | None) -> str:
    """The name of the format in which to write `out`, or an error, before any work is done."""
    by_suffix = format_of_suffix(out.suffix, "write_results")
    chosen = format_named(format, "write_results") if format else by_suffix
    if chosen is None:
        folders = "|".join(known.name for known in formats("write_results") if not known.suffix)
        raise MotesError(
            f"cannot tell a format from {out}: end it in {_suffixes('write_results')}, "
            f"or for a folder pass `format={folders}`"
        )
    if chosen.suffix and (out.is_dir() or out.suffix.lower() != chosen.suffix):
        raise MotesError(f"the {chosen.name} format is one file that ends in {chosen.suffix}, which {out} is not")
    if not chosen.suffix and (out.is_file() or (by_suffix and not out.is_dir())):
        raise MotesError(f"the {chosen.name} format is a folder of files, but {out} names one file")
    return chosen.name


def _suffixes(need: str) -> str:
    return ", ".join(sorted({str(format.suffix) for format in formats(need, "suffix")}))


def write_predictions(
    predictions: Iterable[Prediction],
    out: Path | TextIO,
    format: str,
    classes: Sequence[str],
    class_ids: Sequence[int],
    image_ids: Mapping[str, int | str] | None = None,
) -> None:
    """Write predictions as they arrive. Nothing appears at `out` until all are written.

    Args:
        out: a path, or an open stream for a text format. A folder's files of other names are left as they are.
        format: from `plan_output`.
        image_ids: for `coco-results`, the id of each file name.
    """
    chosen = format_named(format, "write_results")
    assert chosen.write_results
    if isinstance(out, Path):
        with atomic(out) if chosen.suffix else atomic_folder(out) as scratch:
            chosen.write_results(predictions, ResultTarget(scratch, classes, class_ids, image_ids))
        return
    with tempfile.TemporaryDirectory() as folder:
        write_predictions(predictions, file := Path(folder, "results"), format, classes, class_ids, image_ids)
        with open_text(file, "r") as stream:
            shutil.copyfileobj(stream, out)


def read_predictions(path: str | os.PathLike[str], dataset: Dataset, split: str) -> list[Detections]:
    """The saved detections of each sample of a split, in float64 and in the order of their file.

    Labels are positions in the dataset's classes. The one exception is ANY_CLASS for VisDrone's unscored classes.
    """
    path, samples = Path(path), dataset.split(split)
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    tree = Tree(path) if path.is_dir() else Tree(path.parent, deep=False)
    named = [] if path.is_dir() else [File((), path.name)]
    offered = tree.only(named.__contains__) if named else tree
    able = [format for format in formats("read_results") if named or not format.suffix]
    found = ((x, x.find_results(offered, dataset) if x.find_results else x.files_in(offered)) for x in able)
    chosen, files = next((pair for pair in found if pair[1]), (format_of_suffix(path.suffix, "read_results"), named))
    if not files:
        raise MotesError(f"{path} holds no .txt or .xml results: for JSON or CSV, name the file itself")
    if not chosen or not chosen.read_results:
        raise MotesError(f"{path}: predictions are a folder, or a file that ends in .txt, {_suffixes('read_results')}")
    chosen.read_results(tree, files, results := ResultBuilder(path, dataset, samples))
    return results.resolve()
