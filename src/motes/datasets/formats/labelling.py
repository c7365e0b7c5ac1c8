"""The file that `motes label` saves: COCO JSON in which each image says which parts of it are finished."""

from dataclasses import replace

import numpy as np

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.discovery.area import restrict
from motes.datasets.formats import coco
from motes.datasets.formats.format import Format
from motes.datasets.names import LABELLING_FILE
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.text import RECORD_ERRORS, explain, load
from motes.datasets.parsing.tree import File, Tree

_UNFINISHED = "not marked as finished in `motes label`"


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    areas: dict[tuple[str | None, str], np.ndarray] = {}
    points = False
    for file in files:
        source = tree.path(file)
        if not coco.read_content(tree, file, content := load(source, builder.problems), builder):
            continue
        try:
            points |= bool(content.get("info", {}).get("points"))
            for record in (record for record in content["images"] if "labelled_area" in record):
                areas[source, coco.key(record["id"])] = np.array(record["labelled_area"], float).reshape(-1, 4)
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, f"`info` or a `labelled_area`: {explain(error)}")

    def finished_part(sample: Sample) -> Sample | None:
        rectangles = areas.get((sample.label_file, coco.key(sample.source_id)))
        part = sample if rectangles is None else _inside(sample, rectangles)
        if part is None:
            builder.ledger.leave_out(sample.path, _UNFINISHED, "image")
        if lost := len(sample.annotations.labels) - (len(part.annotations.labels) if part else 0):
            builder.ledger.leave_out(sample.label_file or "", _UNFINISHED, "object", lost)
        return part

    dataset = builder.build("coco", only_if_rotated=True)
    splits = {split: list(filter(None, map(finished_part, own))) for split, own in dataset.splits.items()}
    return replace(dataset, points=points, splits={split: own for split, own in splits.items() if own})


def _inside(sample: Sample, rectangles: np.ndarray) -> Sample | None:
    """The part of a sample in (N, 4) rectangles x, y, width, height."""
    import shapely

    area = shapely.union_all(shapely.box(*rectangles[:, :2].T, *(rectangles[:, :2] + rectangles[:, 2:]).T))
    return sample if area.covers(shapely.box(0, 0, *sample.size)) else restrict(sample, area)


FORMATS = (
    Format("motes", find=lambda tree: [x for x in tree.files("json") if x.name == LABELLING_FILE], read_labels=read),
)
