"""Writes a dataset again in another format."""

import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from motes.datasets.dataset import ANY_CLASS, Dataset, Sample
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.formats import coco_results, dota, visdrone, voc, yolo
from motes.datasets.label_options import AS_THEY_ARE, LabelOptions
from motes.datasets.names import SPLITS, stem_of
from motes.datasets.parsing.classes import CLASSES_FILE
from motes.datasets.parsing.writing import Page, Stems, lines, open_text, save, save_classes
from motes.utils.errors import MotesError, unknown
from motes.utils.files import atomic, refuse_existing

logger = logging.getLogger(__name__)

Splits = dict[str, list[Page]]


def _write_coco(dataset: Dataset, splits: Splits, out: Path) -> None:
    for split, pages in splits.items():
        with open_text(out / "annotations" / f"instances_{split}.json") as stream:
            coco_results.write_dataset(pages, stream, dataset.classes, dataset.class_ids)


def _write_yolo(dataset: Dataset, splits: Splits, out: Path) -> None:
    for split, pages in splits.items():
        yolo.write_labels(pages, out / "labels" / split)
    config = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(dataset.classes))}
    save(out / "data.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def _write_voc(dataset: Dataset, splits: Splits, out: Path) -> None:
    save_classes(out, dataset.classes)
    for split, pages in splits.items():
        voc.write(pages, out / "Annotations", dataset.classes)
        save(out / "ImageSets" / "Main" / f"{split}.txt", lines(stem_of(page.name) for page in pages))


def _write_dota(dataset: Dataset, splits: Splits, out: Path) -> None:
    save_classes(out, dataset.classes)
    for split, pages in splits.items():
        dota.write_labels(pages, out / split / "labelTxt", dataset.classes)


def _write_visdrone(dataset: Dataset, splits: Splits, out: Path) -> None:
    for split, pages in splits.items():
        visdrone.write(pages, out / split / "annotations", dataset.classes, classes_folder=out)


class _Target(NamedTuple):
    """A format, where it keeps a split's images, and what it can hold."""

    write: Callable[[Dataset, Splits, Path], None]
    images: str
    oriented: bool = False
    ignored_objects: bool = True
    regions: bool = False


TARGETS = {
    "coco": _Target(_write_coco, "images/{}", oriented=True, regions=True),
    "yolo": _Target(_write_yolo, "images/{}", oriented=True, ignored_objects=False),
    "voc": _Target(_write_voc, "JPEGImages"),
    "dota": _Target(_write_dota, "{}/images", oriented=True),
    "visdrone": _Target(_write_visdrone, "{}/images", regions=True),
}
_OWN_NAMES = {
    "images",
    "labels",
    "annotations",
    "Annotations",
    "JPEGImages",
    "ImageSets",
    "data.yaml",
    CLASSES_FILE,
    *SPLITS,
}


def convert(
    source: Path, out: Path, format: str, overwrite: bool = False, labels: LabelOptions = AS_THEY_ARE
) -> Dataset:
    """Copy the dataset at `source` to the folder `out`, and log what `format` cannot hold. Returns the source."""
    if format.lower() not in TARGETS:
        raise unknown("format", format, TARGETS)
    target = TARGETS[format.lower()]
    if labels.area:
        raise MotesError(f"{format} cannot hold an area: convert all labels, and pass --area when you train")
    refuse_existing(out, overwrite)
    dataset = open_dataset(source, **vars(labels))
    _refuse_harm(source, dataset, out)
    for loss in _losses(dataset, format.lower(), target):
        logger.warning("%s", loss)

    labels_only = not dataset.has_images
    with atomic(out.resolve()) as scratch:
        splits: Splits = {}
        stems: dict[str, Stems] = {}
        scratch.mkdir()
        for split, samples in dataset.splits.items():
            folder = target.images.format(split)
            for sample in samples:
                # VOC's tools expect all images in one folder.
                name = sample.name.replace("/", "_") if target.write is _write_voc else sample.name
                name = stems.setdefault(folder, Stems(numbered=True)).claim(name) + sample.path.suffix
                if sample.readable:
                    (scratch / folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(sample.path, scratch / folder / name)
                if sample.readable or labels_only:
                    splits.setdefault(split, []).append(_page(sample, name, target))
        target.write(dataset, splits, scratch)
        if out.exists():
            out.resolve().rename(scratch.with_name(f"{scratch.name}.old"))
    return dataset


def _refuse_harm(source: Path, dataset: Dataset, out: Path) -> None:
    """Replacing a folder must take with it neither the source nor anything that is no dataset."""
    home, root = out.resolve(), dataset.root.resolve()
    files = {file for sample in dataset.samples for file in (sample.path, sample.label_file) if file}
    folders = {Path(file).parent for file in files}
    if home.is_relative_to(source.resolve()) or any(
        folder.resolve().is_relative_to(home) for folder in (root, *folders)
    ):
        raise MotesError(f"{out} overlaps the dataset in {dataset.root}: choose a folder outside it")
    if out.is_file():
        raise MotesError(f"{out} is a file, and a dataset is a folder")
    if out.is_dir() and (foreign := sorted({path.name for path in out.iterdir()} - _OWN_NAMES - {".DS_Store"})):
        raise MotesError(f"{out} holds {foreign[0]}, which no conversion wrote: choose another folder")


def _page(sample: Sample, name: str, target: _Target) -> Page:
    labels = sample.annotations
    regions = labels.labels == ANY_CLASS
    kept = np.where(regions, target.regions, target.ignored_objects | ~labels.ignored)
    boxes, corners = labels.boxes[kept], labels.corners[kept] if labels.corners is not None else None
    areas = None if labels.areas is None else labels.areas[kept]
    if target.write is _write_yolo:
        boxes = boxes.clip(0, np.tile(sample.size, 2))
    return Page(name, sample.size, boxes, labels.labels[kept], labels.ignored[kept], corners, areas=areas)


def _losses(dataset: Dataset, format: str, target: _Target) -> Iterator[str]:
    samples = dataset.samples
    labels = np.concatenate([sample.annotations.labels for sample in samples])
    regions = int((labels == ANY_CLASS).sum())
    ignored = sum(int(sample.annotations.ignored.sum()) for sample in samples) - regions
    if regions and not target.regions:
        yield f"{format} cannot hold ignored regions: {regions} are left out, and become background"
    if regions and format == "coco":
        yield f"coco cannot hold ignored regions: each of the {regions} becomes a crowd of every class"
    if ignored and not target.ignored_objects:
        yield f"{format} cannot hold crowds or difficult objects: {ignored} are left out, and become background"
    if dataset.points:
        yield f"{format} cannot hold points: each becomes a square, which `eval --protocol points` scores by distance"
    if dataset.oriented and not target.oriented:
        yield f"{format} cannot hold oriented boxes: each becomes the horizontal box around it"
    if not dataset.oriented and format == "dota":
        yield "dota cannot hold horizontal boxes: each becomes an upright quadrilateral, and trains an oriented model"
    first_id = {"coco": None, "visdrone": 1}.get(format, 0)
    if first_id is not None and dataset.class_ids != tuple(range(first_id, first_id + len(dataset.classes))):
        yield f"{format} cannot hold class ids: the classes are numbered from {first_id}"
    if format != "coco" and any(_has_own_areas(sample) for sample in samples):
        yield f"{format} cannot hold areas: size bands will follow the boxes"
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
