"""Opens a dataset in whatever layout it has."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from motes.datasets.dataset import Dataset
from motes.datasets.discovery import accounting
from motes.datasets.discovery.area import within_labelled_area
from motes.datasets.discovery.detect import LabelSearch
from motes.datasets.discovery.merging import merge
from motes.datasets.formats.registry import formats
from motes.datasets.label_options import DEFAULT_OPTIONS, OTHER_CLASSES, FileLayer, LabelOptions, PointSize
from motes.datasets.names import loose
from motes.datasets.parsing.builder import RESULTS
from motes.datasets.parsing.layers import read_polygons
from motes.datasets.parsing.remap import remap_classes
from motes.datasets.parsing.tree import OUTPUT
from motes.datasets.problems import MALFORMED, MISSING, Problems
from motes.io.images import is_image
from motes.utils.errors import MotesError, NoLabels, unknown

logger = logging.getLogger(__name__)


def open_dataset(
    path: str | os.PathLike[str],
    *,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    label_field: str | None = None,
    labels: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    oriented: bool | None = None,
    area: str | os.PathLike[str] | None = None,
    gsd: float | None = None,
    point_size: PointSize | None = None,
    unlabelled: Literal["skip", "background"] | None = None,
    stored_pixels: bool | None = None,
) -> Dataset:
    """Open a dataset's folder, or one label file such as a data.yaml, a COCO file or a CSV.

    A malformed label raises MotesError, and so does a folder that could be read in two ways. Whatever is left out is
    summarised in the log and listed in the dataset's `ledger`. Missing and unreadable images keep their samples, which
    are marked as not `readable`.

    Args:
        classes: the classes to keep. The objects of the others become background.
        rename: the new name for each old one, applied before `classes`. Classes that get one name merge.
        label_field: the CSV column or GIS attribute that holds the class, or "none" if all objects are of one class.
        labels: the file, folder or "FILE:LAYER" to read, even if it holds predictions. Of several that label the same
            classes on an image, the last counts.
        oriented: True makes outlines their smallest rectangles, and False makes every box horizontal.
        area: a GIS file or "FILE:LAYER" with polygons around what was labelled. All else is left out.
        gsd: metres a pixel in images with no georeference.
        point_size: the side of the square that stands for a point, in pixels, or on the ground as in "1.5m".
            Classes may differ, as in {"adult": 20, "chick": 8}, where "*" stands for the rest.
        unlabelled: whether to skip the images that have no labels, or to use them as background.
        stored_pixels: whether the labels were drawn before EXIF rotation, as by a tool that ignores it.
    """
    problems = Problems()
    options = LabelOptions(
        classes, rename, label_field, labels, oriented, area, gsd, point_size, unlabelled, stored_pixels
    )
    dataset = read_dataset(Path(path), problems, options)
    if not dataset.has_images:
        logger.warning("%s has labels but no readable image, so it can only score saved predictions", path)
        problems[:] = [problem for problem in problems if problem.kind != MISSING]
    problems.log()
    problems.ledger.log()
    problems.record_losses()
    if "val" in dataset.splits:
        validated = {str(sample.path) for sample in dataset.splits["val"]}
        if both := sum(str(sample.path) in validated for sample in dataset.splits.get("train", ())):
            logger.warning("%d images are in both train and val, so scores on val will flatter the model", both)
    return dataset


def read_dataset(path: Path, problems: Problems, options: LabelOptions = DEFAULT_OPTIONS) -> Dataset:
    """Open a dataset, and add what is wrong with it to `problems`."""
    path, ledger = path.expanduser(), problems.ledger
    if not path.exists():
        raise MotesError(f"{path} does not exist")
    search = LabelSearch(path, problems, options)
    area = FileLayer.find(options.area, search.root) if options.area else None
    if area:  # An error in the area is reported before its layers can be mistaken for labels.
        read_polygons(*area, "areas", f"`area={area.file}:LAYER`")
        ledger.use(search.tree.spelled(str(area.file)))
    if readings := [reading for reading in search.read() if reading.dataset.splits]:
        if options.unlabelled == "background":
            readings.append(accounting.unlisted_images(search, readings, problems, options))
        dataset = replace(merge([x for x in readings if x.dataset.splits], ledger), ledger=ledger)
        dataset = accounting.settle_unlabelled(dataset, options.unlabelled)
        ledger.used.update(str(sample.path) for sample in dataset.samples if sample.readable)
    accounting.account_for_the_rest(search, problems)
    if not readings:
        raise _nothing_read(path, search, problems)
    dataset = remap_classes(dataset, options.rename or {}, options.classes)
    accounting.note_similar_classes(dataset, problems)
    if MALFORMED not in problems.by_kind():
        _refuse_unused_options(options, dataset)
    return within_labelled_area(dataset, *area) if area else dataset


def _nothing_read(path: Path, search: LabelSearch, problems: Problems) -> MotesError:
    if problems:
        return MotesError(str(problems[0]))
    start = f"{path} has {len(search.tree.images)} images, but no labels for them"
    for entry in problems.ledger.entries:
        if entry.reason == OUTPUT and not is_image(entry.file):
            return NoLabels(f"{start}; {entry.file} is left out: {RESULTS}")
        if entry.status == "left out" and entry.part != "image":
            return NoLabels(f"{start}; {entry.file} is left out: {entry.reason}")
    return NoLabels(f"{start} in a known format ({', '.join(format.name for format in formats('read_labels'))})")


def _refuse_unused_options(options: LabelOptions, dataset: Dataset) -> None:
    """An option that changes nothing shows that other labels were read than the user had in mind."""
    read = f"the {dataset.format} labels of {dataset.root}"
    if options.label_field and dataset.format not in [format.name for format in formats("has_fields")]:
        raise MotesError(
            f"`label_field` is for CSV and GIS files and others with attributes, but {read} have no fields"
        )
    if options.point_size and not dataset.points:
        raise MotesError(f"{read} hold no points: leave `point_size` out, or name other labels with `labels`")
    names = dict.fromkeys([*dataset.classes, *(origin.name for origin in dataset.origins)])
    for name in options.point_sizes:
        if name != OTHER_CLASSES and loose(name) not in map(loose, names):
            raise unknown("class in `point_size`", name, names)
    if options.oriented and not dataset.oriented:
        raise MotesError(f"{read} hold no outlines or rotated boxes, so `oriented=True` has no angles to take")
