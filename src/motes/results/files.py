"""Result files: writing a stream of predictions, and reading any tool's back for scoring."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from motes.datasets.dataset import Dataset
from motes.datasets.formats import coco_results, csv, cvat, dota, label_studio, uavdt, visdrone, voc, yolo
from motes.datasets.parsing.pairing import text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import first_rows
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import Page, open_text
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError, unknown
from motes.utils.files import atomic, atomic_folder

logger = logging.getLogger(__name__)

_FILES = {"csv": ".csv", "coco": ".json", "coco-results": ".json", "geojson": ".geojson", "gpkg": ".gpkg"}
_FILES |= {"cvat": ".xml", "label-studio": ".json"}
_STREAMS = {"csv": csv.write, "cvat": cvat.write, "label-studio": label_studio.write}
_FOLDERS: dict[str, Callable[[Iterable[Page], Path, Sequence[str]], None]] = {
    "yolo": yolo.write_results,
    "voc": voc.write,
    "voc-results": voc.write_submission,
    "visdrone": visdrone.write,
    "dota": dota.write_task1,
    "dota-task2": dota.write_task2,
    "uavdt": uavdt.write_results,
}
_ALIASES = {"json": "coco", "geopackage": "gpkg", "dota-task1": "dota", "labelstudio": "label-studio"}
_ALIASES |= dict.fromkeys(("tinyperson", "aitod", "soda-d", "soda-a"), "coco-results")
FORMATS = (*_FILES, *_FOLDERS)


def plan_output(out: Path, format: str | None) -> str:
    """The format in which to write `out`, or an error, before any work is done."""
    by_suffix = next((name for name, suffix in _FILES.items() if suffix == out.suffix.lower()), None)
    chosen = _ALIASES.get(format.lower(), format.lower()) if format else by_suffix
    if chosen is None:
        raise MotesError(
            f"cannot tell a format from {out}: end it in {', '.join(dict.fromkeys(_FILES.values()))}, "
            f"or for a folder pass --format {'|'.join(_FOLDERS)}"
        )
    if chosen not in FORMATS:
        raise unknown("format", format, FORMATS)
    if chosen in _FILES and (out.is_dir() or out.suffix.lower() != _FILES[chosen]):
        raise MotesError(f"the {chosen} format is one file that ends in {_FILES[chosen]}, which {out} is not")
    if chosen in _FOLDERS and (out.is_file() or (by_suffix and not out.is_dir())):
        raise MotesError(f"the {chosen} format is a folder of files, but {out} names one file")
    return chosen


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
        out: a path, or for CSV, JSON and XML an open text stream. A folder's files of other names are left as they are.
        format: from `plan_output`.
        image_ids: for `coco-results`, the id of each file name.
    """
    pages = map(Page.of, predictions)
    if format in (*_STREAMS, "coco", "coco-results") and isinstance(out, Path):
        with atomic(out) as scratch, open_text(scratch) as stream:
            write_predictions(predictions, stream, format, classes, class_ids, image_ids)
    elif isinstance(out, Path) and format in _FOLDERS:
        with atomic_folder(out) as scratch:
            _FOLDERS[format](pages, scratch, classes)
    elif isinstance(out, Path):
        from motes.datasets.formats import geo

        (geo.write_geojson if format == "geojson" else geo.write_geopackage)(predictions, out)
    elif format in _STREAMS:
        _STREAMS[format](pages, out, classes)
    elif format == "coco":
        coco_results.write_dataset(pages, out, classes, class_ids)
    elif format == "coco-results":
        coco_results.write_list(pages, out, class_ids, image_ids)
    else:
        raise MotesError(f"the {format} format needs a path to write to")


def read_predictions(path: str | os.PathLike[str], dataset: Dataset, split: str) -> list[Detections]:
    """The saved detections of each sample of a split, in float64 and in the order of their file.

    Labels are positions in the dataset's classes. The one exception is ANY_CLASS for VisDrone's unscored classes.
    """
    path, samples = Path(path), dataset.split(split)
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    findings, suffix = ResultBuilder(path), path.suffix.lower()
    if suffix == ".xml" and cvat.is_cvat(path):
        cvat.read_results(path, findings)
    elif suffix == ".json" and label_studio.is_label_studio(path):
        label_studio.read_results(path, findings)
    elif path.is_dir() or suffix in (".txt", ".xml"):
        _read_folder(path, dataset, findings)
    elif suffix == ".json":
        coco_results.read_results(path, findings)
    elif suffix in (".csv", ".tsv"):
        csv.read_results(path, findings)
    elif suffix in (".geojson", ".gpkg"):
        from motes.datasets.formats import vector

        vector.read_results(path, samples, findings)
    else:
        raise MotesError(f"{path}: predictions are a folder, or a .json, .csv, .txt, .xml, .geojson or .gpkg file")
    return findings.resolve(dataset, samples)


def _read_folder(path: Path, dataset: Dataset, findings: ResultBuilder) -> None:
    tree = Tree(path) if path.is_dir() else Tree(path.parent, deep=False)
    files = text_labels(tree) + tree.files("xml") if path.is_dir() else [File((), path.name)]
    texts = [file for file in files if file.name.lower().endswith(".txt")]
    rows = first_rows(map(tree.path, texts))
    if not files:
        raise MotesError(f"{path} holds no .txt or .xml results: for JSON or CSV, name the file itself")
    if not texts:
        voc.read_results(tree, files, findings)
    elif any(dota.SUBMISSION.fullmatch(file.stem) for file in texts):
        dota.read_results(tree, texts, findings)
    elif (
        dataset.format == "uavdt"
        and all(len(row) > 6 for row in rows)
        and not any("img" in file.name for file in texts[:1])
    ):
        uavdt.read_results(tree, texts, findings)
    elif rows and visdrone.is_row(rows[0]):
        visdrone.read_results(tree, texts, findings)
    else:
        yolo.read_results(tree, texts, findings, dataset)
