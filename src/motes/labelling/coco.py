"""The saved labels: a COCO file with a few more keys, which docs/labelling.md lists."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import shapely

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.parsing.boxes import box_corners
from motes.io.area import polygons_of
from motes.labelling.labels import Box, ImageLabels, LabelClass, Labels, Mark
from motes.utils.errors import MotesError

_DESCRIPTION = "Labels made with `motes label`"
_STRIPS = 64
# The JSON text of each image's objects, so that saving an edit encodes only the image that it changed.
_encoded: WeakKeyDictionary[ImageLabels, tuple[object, list[str]]] = WeakKeyDictionary()


def to_text(labels: Labels) -> str:
    """The content of the file, with one image or annotation a line."""
    objects = [mark for image in labels.images.values() for mark in image.objects]
    # A COCO file is oriented only if every annotation has an outline.
    style = any(mark.corners for mark in objects), min(labels.classes)
    images: list[str] = []
    annotations: list[str] = []
    for image_id, (name, image) in enumerate(labels.images.items(), 1):
        images.append(json.dumps({"id": image_id, "file_name": name, **_image_record(image)}))
        if image not in _encoded or _encoded[image][0] != style:
            records = (_annotation(key, mark, *style) for key, mark in image.of_kind("object").items())
            _encoded[image] = style, [json.dumps(record)[1:] for record in records]
        numbered = enumerate(_encoded[image][1], len(annotations) + 1)
        annotations += [f'{{"id": {number}, "image_id": {image_id}, {rest}' for number, rest in numbered]
    info = {"description": _DESCRIPTION, "points": any(x.point for x in objects), "patch_size": labels.patch_size}
    categories = [json.dumps({"id": key, **vars(each)}) for key, each in labels.classes.items()]
    lists = {"categories": categories, "images": images, "annotations": annotations}
    parts = [f'"{name}": [\n{",\n".join(rows)}\n]' for name, rows in lists.items()]
    return f'{{"info": {json.dumps(info)},\n{",\n".join(parts)}}}\n'


def _image_record(image: ImageLabels) -> dict[str, Any]:
    record: dict[str, Any] = {"width": image.size[0], "height": image.size[1]}
    if image.split:
        record["split"] = image.split
    record["labelled_area"] = [_to_bbox(mark.box) for mark in image.of_kind("finished").values()]
    if rejected := image.of_kind("rejected"):
        record["rejected"] = {key: _to_bbox(mark.box) for key, mark in rejected.items()}
    return record


def _annotation(key: str, mark: Mark, oriented: bool, first_class: int) -> dict[str, Any]:
    x, y, width, height = bbox = _to_bbox(mark.box)
    record = {"category_id": mark.label, "bbox": bbox, "area": round(width * height, 2), "iscrowd": int(mark.ignored)}
    if mark.label == ANY_CLASS:
        record |= {"category_id": first_class, "iscrowd": 1, "any_class": True}
    if mark.point:
        record |= {"keypoints": [round(x + width / 2, 3), round(y + height / 2, 3), 2], "num_keypoints": 1}
    if oriented:
        record["segmentation"] = [mark.corners or box_corners(np.array([mark.box])).ravel().tolist()]
    return record | {"uid": key}


def read(file: Path) -> Labels:
    """Raises MotesError for a file that `to_text` did not write, since saving would lose what else it holds."""
    try:
        content = json.loads(file.read_bytes(), parse_constant=int)  # So NaN and Infinity are errors.
        patch_size = int(content["info"]["patch_size"])  # No other program writes this key.
        classes = {int(x["id"]): LabelClass(str(x["name"]), float(x["point_size"])) for x in content["categories"]}
        images = {record["id"]: (record["file_name"], _read_image(record)) for record in content["images"]}
        for record in content["annotations"]:
            marks = images[record["image_id"]][1].marks
            key = record.get("uid")
            if key is None or key in marks:  # Someone has added the annotation with another program.
                key = f"added-{len(marks)}-{record['id']}"
            marks[key] = _read_annotation(record, classes)
        if not classes or len(dict(images.values())) < len(content["images"]):
            raise ValueError("it has no class, or lists an image twice")
        return Labels(classes, dict(images.values()), patch_size)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise MotesError(f"{file} cannot be edited ({cause}): mend it, or give it another name") from error


def _read_image(record: dict[str, Any]) -> ImageLabels:
    size = int(record["width"]), int(record["height"])
    marks = {key: Mark("rejected", _to_box(bbox)) for key, bbox in record.get("rejected", {}).items()}
    for bbox in record.get("labelled_area", [(0, 0, *size)]):
        marks |= _finished(_to_box(bbox))
    return ImageLabels(size, marks, record.get("split"))


def _read_annotation(record: dict[str, Any], classes: dict[int, LabelClass]) -> Mark:
    if int(record["category_id"]) not in classes:
        raise ValueError(f"category {record['category_id']} is not among its categories")
    label = ANY_CLASS if record.get("any_class") else int(record["category_id"])
    box, corners = _to_box(record["bbox"]), None
    if outlines := record.get("segmentation"):
        (outline,) = outlines
        corners = _turned_corners(np.reshape(outline, (4, 2)), box)
    return Mark("object", box, label, "keypoints" in record, bool(int(record.get("iscrowd", 0))), corners)


def from_dataset(dataset: Dataset, names: dict[Path, str]) -> Labels:
    """A copy of labels in any format. Their labelled area is finished. `names` has each resolved path's name."""
    images = {}
    for split, samples in dataset.splits.items():
        for sample in samples:
            if not sample.readable or not (name := names.get(sample.path.resolve())):
                continue
            found, marks = sample.annotations, dict[str, Mark]()
            for finished in [(0, 0, *sample.size)] if sample.area is None else _rectangles_in(sample.area):
                marks |= _finished(finished)
            rows = zip(map(tuple, found.boxes.tolist()), found.labels.tolist(), found.ignored.tolist(), strict=True)
            for row, (box, label, ignored) in enumerate(rows):
                corners = None if found.corners is None else _turned_corners(found.corners[row], box)
                class_id = ANY_CLASS if label == ANY_CLASS else dataset.class_ids[label]
                marks[f"imported-{row}"] = Mark("object", box, class_id, dataset.points, ignored, corners)
            images[name] = ImageLabels(sample.size, marks, split if len(dataset.splits) > 1 else None)
    sides = {mark.label: mark.box[2] - mark.box[0] for image in images.values() for mark in image.objects if mark.point}
    named = zip(dataset.class_ids, dataset.classes, strict=True)
    return Labels({key: LabelClass(name, sides.get(key, LabelClass.point_size)) for key, name in named}, images)


def _rectangles_in(area: Any) -> Iterator[Box]:
    """Rectangles that fill a shapely area without leaving it. Any other shape is cut into horizontal strips."""
    for part in polygons_of(area):
        x1, y1, x2, y2 = part.bounds
        edges = (y1, y2) if part.equals(part.envelope) else np.unique(np.linspace(y1, y2, _STRIPS + 1).round())
        for top, bottom in pairwise(edges):
            strip = shapely.box(x1, top, x2, bottom)
            gaps = [shapely.box(gap.bounds[0], top, gap.bounds[2], bottom) for gap in polygons_of(strip - part)]
            yield from (piece.bounds for piece in polygons_of(strip - shapely.union_all(gaps)))


def _finished(box: Box) -> dict[str, Mark]:
    """A finished rectangle has its coordinates as its key, as the page gives it."""
    return {f"finished-{','.join(f'{value:.0f}' for value in box)}": Mark("finished", box)}


def _turned_corners(corners: np.ndarray, box: Box) -> Any:
    """(4, 2) corners as eight numbers, or None if they are those of the box."""
    return None if np.allclose(corners, box_corners(np.array([box])), 0, 0.01) else tuple(corners.ravel().tolist())


def _to_bbox(box: Box) -> list[float]:
    x1, y1, x2, y2 = box
    return [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]


def _to_box(bbox: list[float]) -> Box:
    x, y, width, height = map(float, bbox)
    return x, y, round(x + width, 3), round(y + height, 3)
