"""Copying a dataset into another format."""

import logging
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset, Sample
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.formats.format import Format
from motes.datasets.formats.registry import format_named
from motes.datasets.label_options import DEFAULT_OPTIONS, LabelOptions
from motes.datasets.names import stem_of
from motes.datasets.parsing.writing import UniqueStems
from motes.io.sidecars import sidecars
from motes.utils.errors import MotesError
from motes.utils.files import atomic_folder
from motes.utils.outputs import OutputFolder, claim_outputs

logger = logging.getLogger(__name__)


def convert(
    dataset: str | os.PathLike[str] | Dataset,
    out: str | os.PathLike[str],
    format: str,
    *,
    overwrite: bool = False,
    options: LabelOptions = DEFAULT_OPTIONS,
) -> Dataset:
    """Copy a dataset's images and labels into the folder `out`, and warn of what the format cannot hold.

    Args:
        dataset: a folder, a label file, or the result of `open_dataset`.
        format: "coco", "yolo", "voc", "dota", "visdrone", or one that was added with `register_format`.
        overwrite: replace an earlier conversion in `out`. Files that Motes did not write always stay.
        options: how to read the labels, if `dataset` is a path.

    Returns:
        The dataset that was read.
    """
    target, out = format_named(format, "write_labels"), Path(out)
    assert target.write_labels
    source = dataset.root if isinstance(dataset, Dataset) else Path(dataset)
    dataset = dataset if isinstance(dataset, Dataset) else open_dataset(dataset, **vars(options))
    if any(sample.area is not None for sample in dataset.samples):
        raise MotesError(f"only parts of the images in {source} are labelled, which {target.name} cannot express")
    _refuse_overlap(source, dataset, out)
    with claim_outputs(OutputFolder(out, "dataset", is_data=True), overwrite=overwrite), atomic_folder(out) as scratch:
        for loss in _losses(dataset, target):
            logger.warning("%s", loss)
        target.write_labels(replace(dataset, root=out, splits=_copy_images(dataset, target, scratch)), scratch)
    return dataset


def _refuse_overlap(source: Path, dataset: Dataset, out: Path) -> None:
    home = out.resolve()
    folders = {Path(file).parent for sample in dataset.samples for file in (sample.path, sample.label_file) if file}
    if home.is_relative_to(source.resolve()) or any(x.resolve().is_relative_to(home) for x in (dataset.root, *folders)):
        raise MotesError(f"{out} overlaps the dataset in {dataset.root}: choose a folder outside it")


def _copy_images(dataset: Dataset, target: Format, out: Path) -> dict[str, list[Sample]]:
    """Returns the samples under their new names, with only the labels that `target` holds."""
    splits: dict[str, list[Sample]] = {}
    stems: dict[Path, UniqueStems] = {}
    labels_only = not dataset.has_images
    for split, samples in dataset.splits.items():
        folder = out / target.image_folder.format(split=split)
        for sample in (sample for sample in samples if sample.readable or labels_only):
            # Tools that keep all splits in one folder expect no folders inside it.
            name = sample.name if "{split}" in target.image_folder else sample.name.replace("/", "_")
            name = stems.setdefault(folder, UniqueStems(numbered=True)).claim(name) + sample.path.suffix
            if sample.readable:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(sample.path, folder / name)
                for file in sidecars(sample.path):
                    shutil.copyfile(file, folder / (stem_of(name) + file.name.removeprefix(sample.path.stem)))
            labels = sample.annotations
            held = ~labels.ignored | ("ignored objects" in target.holds)
            kept = np.where(labels.labels == ANY_CLASS, "ignored regions" in target.holds, held)
            splits.setdefault(split, []).append(
                replace(sample, path=folder / name, name=name, annotations=labels[kept])
            )
    return splits


def _losses(dataset: Dataset, target: Format) -> Iterator[str]:
    samples, format = dataset.samples, target.name
    labels = np.concatenate([sample.annotations.labels for sample in samples])
    regions = int((labels == ANY_CLASS).sum())
    ignored = sum(int(sample.annotations.ignored.sum()) for sample in samples) - regions
    if regions and "ignored regions" not in target.holds:
        yield f"{format} cannot hold ignored regions: {regions} are left out, and become background"
    if regions and format == "coco":
        yield f"coco cannot hold ignored regions: each of the {regions} becomes a crowd of every class"
    if ignored and "ignored objects" not in target.holds:
        yield f"{format} cannot hold crowds or difficult objects: {ignored} are left out, and become background"
    if dataset.points:
        yield f"{format} cannot hold points: each becomes a square, which `eval --protocol points` scores by distance"
    if dataset.oriented and "oriented boxes" not in target.holds:
        yield f"{format} cannot hold oriented boxes: each becomes the horizontal box around it"
    if not dataset.oriented and format == "dota":
        yield "dota cannot hold horizontal boxes: each becomes an upright quadrilateral, and trains an oriented model"
    first_id = int(format == "visdrone")
    if "class ids" not in target.holds and dataset.class_ids != tuple(range(first_id, first_id + len(dataset.classes))):
        yield f"{format} cannot hold class ids: the classes are numbered from {first_id}"
    if "areas" not in target.holds and any(_has_own_areas(sample) for sample in samples):
        yield f"{format} cannot hold areas: size ranges will follow the boxes"
    if format == "yolo" and (outside := sum(_count_outside(sample) for sample in samples if not dataset.oriented)):
        yield f"yolo cannot hold boxes that cross the image's edge: {outside} are cut there"
    if not dataset.has_images:
        yield "there are no images, so only labels are written, with sizes that the label files state or imply"
    elif missing := sum(not sample.readable for sample in samples):
        yield f"{missing} missing or unreadable images are left out with their labels"


def _has_own_areas(sample: Sample) -> bool:
    boxes, areas = sample.annotations.boxes, sample.annotations.areas
    return areas is not None and not np.allclose(areas, (boxes[:, 2:] - boxes[:, :2]).prod(axis=1), rtol=0.01)


def _count_outside(sample: Sample) -> int:
    boxes = sample.annotations.boxes
    return int((np.abs(boxes - boxes.clip(0, np.tile(sample.size, 2))) > 0.01).any(axis=1).sum())
