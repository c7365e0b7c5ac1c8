"""COCO JSON, which TinyPerson, AI-TOD, SODA-D and Roboflow also use."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.names import TRAINVAL, loose, split_of_file
from motes.datasets.parsing.builder import NOT_FOUR_CORNERS, Builder
from motes.datasets.parsing.fields import is_score
from motes.datasets.parsing.tasks import rotated_box
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import ORPHAN
from motes.utils.errors import MotesError

_AITOD = {"airplane", "bridge", "storage-tank", "ship", "swimming-pool", "vehicle", "person", "wind-mill"}
_SODA_D = {
    *("people", "rider", "bicycle", "motor", "vehicle"),
    *("traffic-sign", "traffic-light", "traffic-camera", "warning-cone"),
}
_TINYPERSON = {"sea-person", "earth-person"}
# What the benchmarks ship beside their boxes: other tasks, tiles, painted copies, and images that they leave out.
_OTHER_TASKS = re.compile(
    r"(^|/)(captions|person_keypoints|stuff|panoptic|image_info|erase_with)_|_sw\d+_sh\d+|with_dense"
)
_SCORES = ("score", "confidence")
_UNSET = frozenset((None, 0, "0", "", "false", "False"))


def key(value: object) -> str:
    """An id, which one list may hold as a number and another as text."""
    return str(int(value) if type(value) is float and value.is_integer() else value)


def parse_box(record: dict[str, Any]) -> tuple[float, float, float, float]:
    if len(record["bbox"]) != 4 or isinstance(record["bbox"], str):
        raise ValueError("`bbox` must be [x, y, width, height]")
    x, y, width, height = map(float, record["bbox"])
    return x, y, x + width, y + height


def parse_quadrilateral(record: object) -> list[float] | None:
    """The outline of a record, if that is one polygon of four corners."""
    outline = record.get("segmentation") if isinstance(record, dict) else None
    if isinstance(outline, list) and len(outline) == 1 and isinstance(points := outline[0], list):
        return points[:8] if len(points) == 8 or (len(points) == 10 and points[:2] == points[8:]) else None
    return None


def _outline(record: dict[str, Any]) -> list[float]:
    """The corners of all a record's polygons. A run-length mask has none."""
    polygons = record.get("segmentation")
    points = [float(value) for polygon in polygons for value in polygon] if isinstance(polygons, list) else []
    if len(points) % 2:
        raise ValueError("`segmentation` must hold x, y of each corner")
    return points


def find(tree: Tree) -> list[File]:
    """The JSON files that open as COCO's do."""

    def is_coco(path: str) -> bool:
        ends, stem = glance(path), Path(path).stem
        lists = set(re.findall(rb'"(images|annotations|categories)"\s*:\s*\[', ends))
        if tree.images_named(stem):  # Other tools' files, one for each image, have a list of annotations too.
            return ends[:1] == b"{" and len(lists) > 1
        # A split's file that is damaged must be reported, not passed over.
        return ends[:1] != b"[" and bool(lists or (ends[:1] != b"{" and split_of_file(stem)))

    return tree.sniff((file for file in tree.files("json") if not _OTHER_TASKS.search(file.key)), is_coco)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    flags: set[str] = set()
    official_splits = set()

    def precedence(file: File) -> tuple[bool, bool, bool, int]:
        return (
            _split(tree, file) in (None, TRAINVAL),
            "v2" not in file.name,
            "task" not in file.folder,
            len(file.folder),
        )

    for file in sorted(files, key=precedence):
        # AI-TOD and TinyPerson ship several versions of a split's labels, of which their protocols use one.
        if (split := _split(tree, file)) and split in official_splits:
            builder.ledger.leave_out(tree.path(file), "another version of a benchmark's labels")
        elif read_content(tree, file, content := load(tree.path(file), builder.problems), builder):
            flags.update(*(record for record in content["annotations"][:1] if isinstance(record, dict)))
            if _benchmark(builder.classes, flags) in ("aitod", "tinyperson"):
                official_splits.add(split)
    benchmark = None if builder.options.oriented else _benchmark(builder.classes, flags)
    return builder.build("coco", benchmark, only_if_rotated=True)


def _split(tree: Tree, file: File) -> str | None:
    return split_of_file(file.stem) or tree.split(file.folder)


def read_content(tree: Tree, file: File, content: Any, builder: Builder) -> bool:
    """Add the labels of a file's parsed JSON, and return whether it holds any."""
    source = tree.path(file)
    if isinstance(content, list) and any(isinstance(x, dict) and "score" in x for x in content[:1]):
        builder.ledger.leave_out(source, "a list of predictions, which does not name its images")
    elif not isinstance(content, dict) or not all(
        isinstance(content.get(part, None if part == "images" else []), list)
        for part in ("images", "annotations", "categories")
    ):
        if not builder.problems or builder.problems[-1].file != source:
            builder.problems.malformed(source, "COCO JSON holds lists of images, annotations and categories")
    elif "annotations" not in content:
        builder.ledger.leave_out(source, "a COCO file with no annotations")
    else:
        # Most files use few of the optional keys, and then no record need be tested for them.
        keys = set[str]().union(*(record for record in content["annotations"] if type(record) is dict))
        scored = not keys.isdisjoint(_SCORES) and any(map(_has_score, content["annotations"]))
        if not (scored and builder.holds_results(source)):
            _read_file(tree, file, content, keys, builder)
            return True
    return False


def _has_score(record: object) -> bool:
    return isinstance(record, dict) and any(is_score(record[name]) for name in _SCORES if name in record)


def _attribute(record: object, name: str) -> Any:
    """One of the attributes that CVAT adds to each annotation."""
    attributes = record.get("attributes") if isinstance(record, dict) else None
    return attributes.get(name) if isinstance(attributes, dict) else None


def _is_one_mask(record: dict[str, Any]) -> bool:
    """CVAT marks each brush mask and ellipse as a crowd, since COCO allows run-length masks only for those."""
    from_cvat = _attribute(record, "occluded") is not None and not _attribute(record, "is_crowd")
    return from_cvat and isinstance(record.get("segmentation"), dict)


def _benchmark(classes: list[str], flags: set[str]) -> str | None:
    names = set(map(loose, classes))
    if names == _TINYPERSON or (names == {"person"} and "uncertain" in flags):
        return "tinyperson"
    if len(classes) == 80 and {"person", "fire-hydrant", "hair-drier", "toothbrush"} <= names:
        return "coco"
    return "aitod" if names == _AITOD else "soda-d" if names == _SODA_D else None


def _read_file(tree: Tree, file: File, content: dict[str, Any], keys: set[str], builder: Builder) -> None:
    source, file_split, annotations = tree.path(file), _split(tree, file), content["annotations"]
    # Label Studio shows a photo upright, but states its stored size.
    stored_pixels = False if "Label Studio" in str(content.get("info")) else None

    def each(part: str, add: Callable[[dict[str, Any], int], None]) -> None:
        for number, record in enumerate(content.get(part, ()), 1):
            try:
                add(record, number)
            except RECORD_ERRORS as error:
                builder.problems.malformed(source, f"entry {number} of `{part}`: {explain(error)}")

    categories: dict[str, dict[str, Any]] = {}
    each("categories", lambda record, _: categories.update({key(record["id"]): record | {"name": _name(record)}}))
    images: dict[str, int | None] = {}

    def add_image(record: dict[str, Any], _: int) -> None:
        if "corner" in record:
            raise MotesError(f"{source} lists tiles: open the annotations of the whole images")
        if key(record["id"]) in images:
            raise ValueError(f"the id {record['id']} is given to two images")
        images[key(record["id"])] = None
        split = ("split" in record and split_of_file(str(record["split"]))) or file_split
        path = tree.locate(record.get("file_name") or record["coco_url"], file, split)
        size = int(float(record.get("width") or 0)), int(float(record.get("height") or 0))
        source_id = record["id"] if isinstance(record["id"], int) else key(record["id"])
        image = builder.image(split or tree.split_of(path), path, source, size, source_id, stored_pixels)
        images[key(record["id"])] = image

    each("images", add_image)
    labels = _labels(categories, annotations, builder)
    # The benchmarks in this format have horizontal boxes, whatever outlines they add.
    has_outlines = "segmentation" in keys and not _benchmark(builder.classes, set())
    outlined = [bool(parse_quadrilateral(record)) for record in annotations] if has_outlines else []
    flags = keys & {"iscrowd", "ignore", "uncertain"}
    rotated = bool(outlined) and all(outlined)
    wants_angles = builder.options.oriented or (
        "attributes" in keys and any(_attribute(x, "rotation") for x in annotations)
    )
    if not wants_angles and builder.options.oriented is None and sum(outlined) > len(outlined) / 2:
        for number in (number for number, has_four in enumerate(outlined, 1) if not has_four):
            builder.ledger.leave_out(source, NOT_FOUR_CORNERS, "angle", line=number)

    def add_annotation(record: dict[str, Any], number: int) -> None:
        image_id, class_id = key(record["image_id"]), key(record["category_id"])
        if class_id not in labels:
            raise ValueError(f"category {class_id} is not among the file's categories")
        if image_id not in images:
            builder.problems.note(ORPHAN, source, f"annotation {number} is of image {image_id}, which is unlisted")
        elif (image := images[image_id]) is None:
            builder.ledger.leave_out(source, "its image has a malformed entry", "object", line=number)
        else:
            ignored = not _UNSET.issuperset(map(record.get, flags))
            if ignored and _is_one_mask(record):
                builder.ledger.assume(source, "a CVAT mask is one object, despite iscrowd", "object", line=number)
                ignored = False
            area = math.nan if record.get("area") in (None, "") else float(record["area"])
            box, label = parse_box(record), ANY_CLASS if "any_class" in record else labels[class_id]
            if wants_angles and (degrees := float(_attribute(record, "rotation") or 0)) % 180:
                builder.outline(image, label, rotated_box(box, degrees), number, ignored)
                return
            builder.box(image, label, box, number, ignored, area)
            if rotated:
                builder.orient_last(list(map(float, parse_quadrilateral(record) or ())))
            elif wants_angles and (outline := _outline(record)):
                builder.orient_last(outline)

    each("annotations", add_annotation)


def _name(category: dict[str, Any]) -> str:
    """A category with a blank name is called by its id."""
    return key(category["id"] if category["name"] in (None, "") else category["name"]).strip()


def _labels(categories: dict[str, dict[str, Any]], annotations: list[Any], builder: Builder) -> dict[str, int]:
    """The builder's label for each category id."""
    used = (key(record.get("category_id")) for record in annotations if isinstance(record, dict))
    parents = {key(category.get("supercategory")) for category in categories.values()}
    is_soda = {loose(category["name"]) for category in categories.values()} == _SODA_D | {"ignore"}
    labels = {}
    for class_id, category in categories.items():
        name = category["name"]
        # Roboflow lists the parent of all classes as a class of its own.
        if class_id == "0" and name in parents and category.get("supercategory") == "none" and "0" not in used:
            continue
        # TinyPerson's test file has merged its two classes already.
        name = "person" if loose(name) in _TINYPERSON and builder.classes == ["person"] else name
        source_id = int(class_id) if re.fullmatch(r"-?\d{1,15}", class_id) else None
        labels[class_id] = ANY_CLASS if is_soda and name == "ignore" else builder.label(name, source_id)
    return labels
