"""Writing COCO JSON, and reading detections from it: a list of results, or a dataset with scores."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.formats import coco
from motes.datasets.formats.coco import key, parse_box, parse_quadrilateral
from motes.datasets.formats.format import Format, ResultTarget
from motes.datasets.names import Endings, path_parts
from motes.datasets.parsing.result_builder import ImageId, ResultBuilder
from motes.datasets.parsing.text import RECORD_ERRORS, explain, load
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.writing import NUMBER, ImageBoxes, format_rows, open_text
from motes.datasets.problems import Problems
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    file = tree.path(files[0])
    content = load(file, results.problems)
    try:
        records, images, classes = content, {}, {}
        if isinstance(content, dict):
            records = content["annotations"]
            images = {key(image["id"]): results.image(_name(image)) for image in content.get("images", ())}
            classes = {key(category["id"]): str(category["name"]) for category in content.get("categories", ())}
        records = list(records)
    except RECORD_ERRORS as error:
        raise MotesError(f"{file} is neither a list of COCO results nor a COCO dataset: {explain(error)}") from None

    for number, record in enumerate(records, 1):
        try:
            image_id, class_id = key(record["image_id"]), key(record["category_id"])
            if "file_name" in record:
                image = results.image(_name(record))
            elif (image := images.get(image_id, -1)) < 0:
                image = images[image_id] = results.image(ImageId(image_id))
            outline = record.get("poly") or parse_quadrilateral(record)
            points = [float(outline[index]) for index in range(8)] if outline else parse_box(record)
            label = classes.get(class_id) or int(class_id)
            results.add(image, label, float(record["score"]), points, record.get("uncertainty"))
        except RECORD_ERRORS as error:
            raise MotesError(f"{file}: detection {number}: {explain(error)}") from None


def _name(image: dict[str, Any]) -> str:
    return f"{image['file_name']}#{image['frame']}" if image.get("frame") else str(image["file_name"])


def read_image_ids(file: Path) -> dict[str, int | str]:
    """The id of each image in a COCO file, which need hold no annotations."""
    try:
        return {str(image["file_name"]): image["id"] for image in load(file, Problems())["images"]}
    except RECORD_ERRORS:
        raise MotesError(f"{file} is no COCO file with the `file_name` and `id` of each image") from None


def _records(item: ImageBoxes, image_id: int | str, class_ids: Sequence[int], first_id: int | None = None) -> list[str]:
    """Each box as JSON: an annotation if it gets an id, and otherwise a result."""
    # COCO has no region for all classes, and a crowd for each of them acts as one.
    regions = item.labels == ANY_CLASS
    rows = np.arange(len(regions)).repeat(np.where(regions, len(class_ids), 1))
    labels = item.labels[rows]
    labels[regions[rows]] = np.tile(np.arange(len(class_ids)), regions.sum())
    xywh = item.xywh[rows]
    fields = {'"category_id":%d': np.array(class_ids, int)[labels], f'"bbox":[{",".join([NUMBER] * 4)}]': xywh}
    if item.scores is not None:
        fields[f'"score":{NUMBER}'] = item.scores[rows]
    if item.uncertainty is not None:
        fields[f'"uncertainty":{NUMBER}'] = item.uncertainty[rows]
    if item.corners is not None:
        fields[f'"segmentation":[[{",".join([NUMBER] * 8)}]]'] = item.outlines[rows]
    if item.tracks is not None:
        fields['"track_id":%d'] = item.tracks[rows]
    if item.objects is not None:
        fields['"object_id":%d'] = item.objects[rows]
    if first_id is not None:
        fields[f'"area":{NUMBER}'] = xywh[:, 2:].prod(axis=1) if item.areas is None else item.areas[rows]
        fields |= {'"iscrowd":%d': item.ignored[rows], '"id":%d': first_id + np.arange(len(rows))}
    start = f'{{"image_id":{json.dumps(image_id)},'.replace("%", "%%")
    return format_rows(*fields.values(), template=start + ",".join(fields) + "}")


class _List:
    """Streams the items of a JSON list, one on each line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.length = stream, 0

    def extend(self, items: list[str]) -> None:
        if items:
            self._stream.write((",\n" if self.length else "\n") + ",\n".join(items))
            self.length += len(items)


def write_dataset(
    items: Iterable[ImageBoxes], stream: TextIO, classes: Sequence[str], class_ids: Sequence[int]
) -> None:
    categories = [{"id": int(class_id), "name": name} for class_id, name in zip(class_ids, classes, strict=True)]
    stream.write(f'{{"info":{{}},\n"categories":{json.dumps(categories)},\n"annotations":[')
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        annotations, images = _List(stream), _List(waiting)
        for image_id, item in enumerate(items, 1):
            image = {"id": image_id, "file_name": item.name, "width": int(item.size[0]), "height": int(item.size[1])}
            images.extend([json.dumps(image if item.frame is None else image | {"frame": item.frame})])
            annotations.extend(_records(item, image_id, class_ids, annotations.length + 1))
        stream.write('\n],\n"images":[')
        waiting.seek(0)
        shutil.copyfileobj(waiting, stream)
    stream.write("\n]}\n")


def write_labels(dataset: Dataset, out: Path) -> None:
    for split, samples in dataset.splits.items():
        with open_text(out / "annotations" / f"instances_{split}.json") as stream:
            write_dataset(map(ImageBoxes.of_sample, samples), stream, dataset.classes, dataset.class_ids)


def write_results(predictions: Iterable[Prediction], out: ResultTarget) -> None:
    with open_text(out.path) as stream:
        write_dataset(map(ImageBoxes.of, predictions), stream, out.classes, out.class_ids)


def write_list(predictions: Iterable[Prediction], out: ResultTarget) -> None:
    """Without `image_ids`, an image's stem must be its id, as in COCO itself."""
    image_ids = out.image_ids
    ids, names = list((image_ids or {}).values()), Endings([("", *path_parts(name)) for name in image_ids or ()])
    with open_text(out.path) as stream:
        results, taken = _List(stream), set()
        stream.write("[")
        for item in map(ImageBoxes.of, predictions):
            if image_ids is None:
                stem = Path(item.name).stem
                found: list[int | str] = [int(stem)] if stem.isdecimal() else []
            else:
                found = [ids[position] for position in names.find(("", *path_parts(item.name)))[0]]
            if len(found) != 1 or found[0] in taken:
                raise MotesError(f"{item.name} has no image id of its own: name the COCO file that lists these images")
            taken.add(found[0])
            results.extend(_records(item, found[0], out.class_ids))
        stream.write("\n]\n")


FORMATS = (
    Format("coco-results", ".json", ("tinyperson", "aitod", "soda-d", "soda-a"), write_results=write_list),
    Format(
        "coco",
        ".json",
        ("json",),
        find=coco.find,
        read_labels=coco.read,
        write_labels=write_labels,
        holds=("oriented boxes", "ignored objects", "ignored regions", "class ids", "areas"),
        read_results=read_results,
        write_results=write_results,
    ),
)
