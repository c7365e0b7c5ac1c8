"""Opens a dataset in whatever layout it has."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from motes.datasets.dataset import Dataset
from motes.datasets.discovery.area import within_labelled_area
from motes.datasets.discovery.detect import WITH_FIELDS, read_labels
from motes.datasets.label_options import AS_THEY_ARE, FileLayer, LabelOptions
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.remap import reclass
from motes.datasets.problems import MALFORMED, MISSING, Problems
from motes.utils.errors import MotesError

logger = logging.getLogger(__name__)


def open_dataset(
    path: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    label_field: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    oriented: bool | None = None,
    area: str | os.PathLike[str] | None = None,
    gsd: float | None = None,
    point_size: float | str | None = None,
) -> Dataset:
    """Open a folder, or a data.yaml, COCO, CVAT, Label Studio, CSV or GIS file.

    A malformed label raises MotesError. Missing and unreadable images are named in the log, and their samples are
    marked as not `readable`.

    Args:
        classes: those to keep. The objects of the others become background.
        rename: new names by old ones, applied before `classes`. Classes that get one name merge.
        label_field: the CSV column or GIS attribute that holds the class.
        labels: the file, folder or "FILE:LAYER" to read, where there are several.
        oriented: True makes outlines their smallest rectangles, and False makes every box horizontal.
        area: a GIS file or "FILE:LAYER" with polygons around what was labelled. All else is left out.
        gsd: metres a pixel in images with no georeference.
        point_size: the side of the square that stands for a point, in pixels, or on the ground as in "1.5m".
    """
    problems = Problems()
    options = LabelOptions(classes, rename, label_field, labels, oriented, area, gsd, point_size)
    dataset = read_dataset(Path(path), problems, options)
    if not dataset.has_images:
        logger.warning("%s has labels but no readable image, so it can only score saved predictions", path)
        problems[:] = [problem for problem in problems if problem.kind != MISSING]
    problems.log()
    if "val" in dataset.splits:
        validated = {str(sample.path) for sample in dataset.splits["val"]}
        if both := sum(str(sample.path) in validated for sample in dataset.splits.get("train", ())):
            logger.warning("%d images are in both train and val, so scores on val will flatter the model", both)
    return dataset


def read_dataset(path: Path, problems: Problems, options: LabelOptions = AS_THEY_ARE) -> Dataset:
    """Open a dataset, and add its faults to `problems`."""
    path = path.expanduser()
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    root = path if path.is_dir() else path.parent
    dataset = read_labels(path, Builder(root, problems, options))
    if not dataset.splits:
        raise MotesError(str(problems[0]) if problems else f"{path}: found no labelled images")
    dataset = reclass(dataset, options.rename or {}, options.classes)
    if MALFORMED not in problems.by_kind():
        _refuse_idle(options, dataset)
    return within_labelled_area(dataset, *FileLayer.find(options.area, root)) if options.area else dataset


def _refuse_idle(options: LabelOptions, dataset: Dataset) -> None:
    """An option that changes nothing shows that other labels were read than the user had in mind."""
    read = f"the {dataset.format} labels of {dataset.root}"
    if options.label_field and dataset.format not in WITH_FIELDS:
        raise MotesError(f"--label-field is for CSV and GIS files, but {read} have no fields")
    if options.point_size and not dataset.points:
        raise MotesError(f"{read} hold no points: leave --point-size out, or name other labels with --labels")
    if options.oriented and not dataset.oriented:
        raise MotesError(f"{read} hold no outlines or turned boxes, so --oriented has no angles to take")
