"""Pascal VOC: an XML file for each image.

The benchmark counts pixels from 1, and a box includes its last pixel. CVAT and Label Studio count from 0.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format, to_folder
from motes.datasets.formats.voc_masks import SIDES, add_cvat_masks
from motes.datasets.names import stem_of
from motes.datasets.parsing import sidecars
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.fields import is_score
from motes.datasets.parsing.pairing import labelled_images, text_labels
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.tasks import rotated_box
from motes.datasets.parsing.text import glance, is_number, numbers
from motes.datasets.parsing.tree import File, Folder, Tree
from motes.datasets.parsing.writing import (
    ImageBoxes,
    lines,
    optional_cells,
    save,
    save_classes,
    write_by_class,
    write_each,
    xml_text,
)
from motes.datasets.parsing.xml import Element, load_xml, texts

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable", "dog"),
    *("horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
_SOURCE = "  <source><database>Motes</database></source>"
_BOX = "".join(f"<{side}>{{:.12g}}</{side}>" for side in SIDES)
_ELEMENT = (
    "  <object><name>{}</name><pose>Unspecified</pose><truncated>0</truncated><difficult>{:d}</difficult>{}{}"
    "<bndbox>{}</bndbox></object>"
)


def find(tree: Tree) -> list[File]:
    """The XML files of the folders in which some are annotations. GIS software leaves others beside its rasters."""
    found = []
    for files in tree.label_sets(file for file in tree.files("xml") if not sidecars.owner(file.name)):
        probes = files[:: max(1, len(files) // 20)]
        found += files * any(re.search(rb"<annotation[\s>]", glance(tree.path(file))) for file in probes)
    return found


def _required(values: dict[str, str], parent: str, tags: Iterable[str]) -> list[str]:
    if missing := [tag for tag in tags if not values.get(tag)]:
        raise ValueError(f"<{parent}> has no <{missing[0]}>")
    return [values[tag] for tag in tags]


def _numbers(element: Element, tags: Sequence[str]) -> list[float]:
    values = {child.tag: child.text for child in element}
    try:
        return [float(values[tag]) for tag in tags]
    except KeyError, TypeError, ValueError:
        return numbers([text.replace(",", ".") for text in _required(texts(element), element.tag, tags)])


def _parse_object(element: Element) -> tuple[str, list[float], dict[str, Element]]:
    """The class, the box as if it counted from 1 or the corners of a rotated one, and the children by tag."""
    children = {child.tag: child for child in element}
    if not (name := "name" in children and (children["name"].text or "").strip()):
        raise ValueError("<object> has no <name>")
    if "robndbox" in children:  # roLabelImg
        x, y, width, height, angle = _numbers(children["robndbox"], ("cx", "cy", "w", "h", "angle"))
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return name, rotated_box(box, math.degrees(angle)), children
    if "bndbox" not in children:
        raise ValueError("<object> has no <bndbox>")
    box = _numbers(children["bndbox"], SIDES)
    for attribute in map(texts, children["attributes"]) if "attributes" in children else ():  # CVAT
        if attribute.get("name") == "rotation" and (degrees := numbers([attribute.get("value") or "0"])[0]) % 180:
            return name, rotated_box(box, degrees), children
    return name, [box[0] - 1, box[1] - 1, box[2], box[3]], children


def _size(root: Element) -> tuple[int, int] | None:
    sides = [texts(size).get(side, "") for size in root.iterchildren("size") for side in ("width", "height")]
    if sides and all(is_number(side) and math.isfinite(float(side)) for side in sides):
        return int(float(sides[0])), int(float(sides[1]))
    return None


def _read_objects(root: Element, source: str, image: int, builder: Builder) -> bool:
    """Add a file's objects, and return whether it shows that it counts from 0."""
    from_zero = False
    for element in root.iter("object"):
        try:
            name, points, children = _parse_object(element)
            score = children.get("score", children.get("confidence"))
            if score is not None and is_score(score.text) and builder.holds_results(source):
                return False
            flag = children["difficult"].text or "" if "difficult" in children else ""
            add = builder.box if len(points) == 4 else builder.outline
            add(image, builder.label(name), points, element.sourceline, flag.strip().lower() in ("1", "true"))
            from_zero |= "attributes" in children or (len(points) == 4 and -1 in points[:2])
        except ValueError as error:
            builder.problems.malformed(source, error, element.sourceline)
    if from_zero:  # Motes counts from 1, and may write a box that crosses the image's edge.
        return root.findtext("source/database") != "Motes"
    return any(texts(owner).get("name") == "Label Studio" for owner in root.iterchildren("owner"))


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    declare_classes(tree, files, builder)
    images, from_zero = defaultdict[Folder, dict[int, File]](dict), set()
    for split, path, file in labelled_images(tree, files, builder.problems):
        if file is None:
            builder.image(split, path, None)
            continue
        root = load_xml(source := tree.path(file), builder.problems)
        image = builder.image(split, path, source, _size(root))
        images[file.folder][image] = file
        if _read_objects(root, source, image, builder) and (home := tree.label_home(file.folder)) not in from_zero:
            from_zero.add(home)
            builder.ledger.assume(source, "pixels count from 0 in this VOC file, and so in the rest of its set")
    if from_zero:
        builder.shift_corners(
            [x for folder, own in images.items() if tree.label_home(folder) in from_zero for x in own], 1
        )
    add_cvat_masks(tree, {image: file for own in images.values() for image, file in own.items()}, builder)
    return builder.build(
        "voc", "voc" if set(builder.classes) == set(CLASSES) else None, only_if_rotated=bool(from_zero)
    )


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    for file in files:
        image = results.image(file.key)
        for element in load_xml(tree.path(file), results.problems).iter("object"):
            try:
                name, points, _ = _parse_object(element)
                results.add(image, name, _numbers(element, ["score"])[0], points, element.findtext("uncertainty"))
            except ValueError as error:
                results.problems.malformed(tree.path(file), error, element.sourceline)


def _from_one(item: ImageBoxes) -> np.ndarray:
    return item.boxes + np.array([1, 1, 0, 0])


def write(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    names = list(map(xml_text, classes))

    def text(item: ImageBoxes) -> str:
        scores = optional_cells("<score>{:g}</score>", item.scores, len(item.boxes))
        uncertainties = optional_cells("<uncertainty>{:g}</uncertainty>", item.uncertainty, len(item.boxes))
        boxes = (_BOX.format(*box) for box in _from_one(item).tolist())
        labels = (names[label] for label in item.labels)
        objects = map(_ELEMENT.format, labels, item.ignored.tolist(), scores, uncertainties, boxes, strict=True)
        file_name = xml_text(Path(item.name).name)
        size = "  <size><width>{}</width><height>{}</height><depth>3</depth></size>".format(*item.size)
        return lines(["<annotation>", f"  <filename>{file_name}</filename>", _SOURCE, size, *objects, "</annotation>"])

    write_each(items, folder, ".xml", text)


def write_submission(items: Iterable[ImageBoxes], folder: Path, classes: Sequence[str]) -> None:
    write_by_class(items, folder, classes, "comp4_det_test_", _from_one)


def write_labels(dataset: Dataset, out: Path) -> None:
    save_classes(out, dataset.classes)
    for split, samples in dataset.splits.items():
        write(map(ImageBoxes.of_sample, samples), out / "Annotations", dataset.classes)
        save(out / "ImageSets" / "Main" / f"{split}.txt", lines(stem_of(sample.name) for sample in samples))


FORMATS = (
    Format(
        "voc",
        per_image=True,
        find=find,
        read_labels=read,
        write_labels=write_labels,
        image_folder="JPEGImages",
        holds=("ignored objects",),
        find_results=lambda tree, _: [] if text_labels(tree) else tree.files("xml"),
        read_results=read_results,
        write_results=to_folder(write),
    ),
    Format("voc-results", write_results=to_folder(write_submission)),
)
