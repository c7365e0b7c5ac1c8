"""Using only part of an image: what was labelled, or a block that is held out for validation.

An area is a shapely geometry in the image's pixels. Outside it an image holds no data, so nothing there is taught,
predicted or scored.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.parsing.layers import read_polygons
from motes.io.area import extent, polygons_of
from motes.io.images import open_image
from motes.io.reader import Window, map_matrix
from motes.utils.errors import MotesError

_OUTSIDE = "outside the labelled area"
# An object with less of its box inside the area is ignored.
_MIN_INSIDE = 0.7
_HELD_OUT = 0.25
_MIN_OBJECTS = 5


def extents(sample: Sample) -> list[Window]:
    """The whole pixels around each separate part of a sample's area."""
    return [extent(part, sample.size) for part in ([None] if sample.area is None else polygons_of(sample.area))]


def restrict(sample: Sample, area: Any) -> Sample | None:
    """The part of a sample inside `area`, if there is any."""
    import shapely

    area = shapely.intersection(area, shapely.box(0, 0, *sample.size) if sample.area is None else sample.area)
    if area.area < 1:
        return None
    area = shapely.MultiPolygon(polygons_of(area))
    shapely.prepare(area)
    labels = sample.annotations
    boxes = shapely.box(*labels.boxes.clip(0, np.tile(sample.size, 2)).T)
    touching = shapely.intersects(area, boxes)
    rim = touching & ~shapely.covers(area, boxes)
    cut = np.zeros(len(boxes), bool)
    cut[rim] = shapely.area(shapely.intersection(area, boxes[rim])) < _MIN_INSIDE * shapely.area(boxes[rim])
    return replace(sample, annotations=replace(labels, ignored=labels.ignored | cut)[touching], area=area)


def within_labelled_area(dataset: Dataset, file: Path, layer_name: str | None = None) -> Dataset:
    """Limit a dataset to the polygons of a GIS file. Over an image with no georeference they are in its pixels."""
    import shapely

    layer = read_polygons(file, layer_name, "areas", f"`area={file}:LAYER`")
    dataset.ledger.use(file)
    splits: dict[str, list[Sample]] = {}
    by_system: dict[str | None, Any] = {}
    for name, samples in dataset.splits.items():
        for sample in (sample for sample in samples if sample.readable):
            with open_image(sample.path) as image:
                place = image.georeference
            if (crs := place.crs if place else None) not in by_system:
                shapes = (shapely.make_valid(shape) for shape in layer.projected(crs) if shape)
                by_system[crs] = shapely.union_all([polygon for shape in shapes for polygon in polygons_of(shape)])
            to_pixels = np.linalg.inv(map_matrix(place))
            area = shapely.transform(by_system[crs], lambda points, m=to_pixels: points @ m[:2, :2].T + m[:2, 2])
            if part := restrict(sample, shapely.make_valid(area)):
                splits.setdefault(name, []).append(part)
            else:
                dataset.ledger.not_needed(sample.path, _OUTSIDE, "image")
    limited = replace(dataset, splits=splits)
    before, after = (sum(map(_objects, data.samples)) for data in (dataset, limited))
    if not splits or (before and not after):
        raise MotesError(f"no polygon of {file} covers any labelled object of {dataset.root}")
    if before > after:
        dataset.ledger.not_needed(file, _OUTSIDE, "object", before - after)
    return limited


def hold_out_block(sample: Sample) -> tuple[Sample, Sample] | None:
    """One image as a training and a validation part, with a buffer between them, if it has enough objects.

    The block is a strip along one side with about a quarter of the objects. The best side leaves every class in
    training and loses the fewest objects to the buffer.
    """
    if _objects(sample) < 4 * _MIN_OBJECTS:
        return None
    options = [pair for pair in _strips(sample) if min(map(_objects, pair)) >= _MIN_OBJECTS]
    return max(options, key=lambda pair: (*map(_classes, pair), sum(map(_objects, pair))), default=None)


def _strips(sample: Sample) -> Iterator[tuple[Sample, Sample]]:
    import shapely

    boxes = sample.annotations.boxes[~sample.annotations.ignored]
    buffer = float(np.median((boxes[:, 2:] - boxes[:, :2]).max(1)))
    for axis in (0, 1):
        for fraction in (_HELD_OUT, 1 - _HELD_OUT):
            middle = np.quantile(boxes[:, axis] + boxes[:, axis + 2], fraction) / 2
            before, after = np.array([[-1.0, -1.0, *sample.size]] * 2)
            before[axis + 2], after[axis] = round(middle - buffer / 2), round(middle + buffer / 2)
            first, second = (restrict(sample, shapely.box(*bounds)) for bounds in (before, after))
            if first and second:
                yield (second, first) if fraction == _HELD_OUT else (first, second)


def in_blocks(sample: Sample, side: float) -> list[Sample]:
    """A sample in parts of at most about `side` pixels square."""
    left, top, width, height = extent(sample.area, sample.size)
    if width * height <= side**2:
        return [sample]
    import shapely

    xs, ys = (np.linspace(0, length, math.ceil(length / side) + 1).round() for length in (width, height))
    cells = shapely.box(left + xs[:-1], top + ys[:-1, None], left + xs[1:], top + ys[1:, None])
    return [part for cell in cells.flat if (part := restrict(sample, cell))]


def _objects(sample: Sample) -> int:
    return int((~sample.annotations.ignored).sum())


def _classes(sample: Sample) -> int:
    return len(np.unique(sample.annotations.labels[~sample.annotations.ignored]))
