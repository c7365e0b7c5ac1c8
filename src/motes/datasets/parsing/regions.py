"""For tools whose shapes are in pixels and carry attributes, of which one, or none, is the class."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from motes.datasets.dataset import ANY_CLASS, Dataset
from motes.datasets.names import loose, split_of_file
from motes.datasets.parsing.boxes import bounds
from motes.datasets.parsing.builder import UNNAMED, Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.fields import CLASS_FIELDS, NO_FIELD, class_field, find_field
from motes.datasets.parsing.pairing import NO_IMAGE
from motes.datasets.parsing.tasks import Shape, add_shape
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import ORPHAN
from motes.io.images import count_pages
from motes.utils.errors import ImageError, MotesError

_WORD = re.compile(r"[^-_ .:()]+")
_SEPARATORS = "-_ .:()"
_MOST_WORDS = 30


class Region(NamedTuple):
    """`kind` and `points` are those of a Shape, and the kind "ignore" is an outline in which nothing counts.

    `page` is its position in a stack, from 1. If the stack is of channels, they are all one image.
    """

    kind: str
    points: Sequence[float]
    fields: Mapping[str, str]
    line: int
    page: float = 1


@dataclass
class ImageRegions:
    """What one label file says of one image.

    Attributes:
        size: the width and height that the file states.
        stored_pixels: whether the tool ignores EXIF rotation, if that is known.
        labelled: False if the tool lists the image merely because it was loaded.
        remark: what the file's name has beyond the image's, such as "live" in `well3_live.csv`.
    """

    file: File
    path: str
    regions: list[Region] = field(default_factory=list)
    size: tuple[int, int] | None = None
    stored_pixels: bool | None = None
    labelled: bool = True
    remark: str = ""
    split: str | None = None


def flat(points: Iterable[Sequence[float]], shift: float = 0) -> list[float]:
    """Pairs x, y as x, y, x, y, ... A `shift` of 0.5 turns the index of a pixel into its centre."""
    return [float(value) + shift for x, y, *_ in points for value in (x, y)]


def polygon(points: list[float]) -> list[float]:
    if len(points) < 6:
        raise ValueError("a polygon needs three corners or more")
    return points


def image_in_name(tree: Tree, name: str) -> tuple[str, str] | None:
    """The longest run of whole words in `name` that is an image's name, and the rest: `a` and `rois` for `a_rois`."""
    if tree.images_named(name):
        return name, ""
    words = list(_WORD.finditer(name))[:_MOST_WORDS]
    starts, ends = {0, *(word.start() for word in words)}, {word.end() for word in words}
    ends |= {end + 1 for end in ends if name[end : end + 1] == ")"}
    for start, end in sorted(((a, b) for a in starts for b in ends if a < b), key=lambda x: (x[0] - x[1], x[0])):
        # In `well_1_2`, the image `well_1` is not meant: `well_1_2` is missing.
        if tree.images_named(name[start:end]) and not name[end:].strip(_SEPARATORS)[:1].isdecimal():
            return name[start:end], f"{name[:start]} {name[end:]}".strip(_SEPARATORS)
    return None


def for_image(tree: Tree, file: File, builder: Builder, written: str = "") -> ImageRegions | None:
    """No regions yet, for the image of a file from a tool that ignores EXIF. None once a failure has been reported.

    The image is named by `written`, by the file's name or by its folder's, or else is the only one in its folder.
    """
    source, split = tree.path(file), tree.split(file.folder)
    found = (image_in_name(tree, name) for name in ([written] if written else [file.stem, *file.folder[-1:]]))
    name, remark = next(filter(None, found), ("", ""))
    try:
        if name:
            path = tree.locate(name, file, split)
            if written and remark:
                builder.ledger.assume(source, "no image has the name that it states, but one has a part of that name")
        elif not written and len(own := [x for x in tree.folders.get(file.folder, ()) if x.is_image]) == 1:
            path, remark = tree.path(own[0]), file.stem
            builder.ledger.assume(source, "its name is not an image's, so it labels the only image in its folder")
        else:
            unnamed = f"{NO_IMAGE}: put the name of its image in its own name"
            builder.problems.note(ORPHAN, source, f"its image {written} is missing" if written else unnamed)
            return None
    except ValueError as error:
        builder.problems.malformed(source, error)
        return None
    return ImageRegions(file, path, stored_pixels=True, remark="" if written else remark)


def listed_image(tree: Tree, file: File, written: str) -> ImageRegions:
    """No regions yet, for one of the images that a file lists. Raises ValueError if its name is ambiguous."""
    split = split_of_file(file.stem) or tree.split(file.folder)
    return ImageRegions(file, tree.locate(written, file, split), split=split)


def _is_stack(path: str) -> bool:
    try:
        return count_pages(path) > 1
    except ImageError:  # The builder reports it.
        return False


def _class_field(source: str, regions: list[Region], likely: Sequence[str], builder: Builder) -> str | None:
    def values(name: str) -> list[str]:
        return [region.fields.get(name, "") for region in regions]

    fields = list({name: None for region in regions for name, value in region.fields.items() if value})
    if not builder.options.label_field:
        found = list(dict.fromkeys(filter(None, (find_field(fields, name) for name in likely))))
        if len(varied := [name for name in found if len(set(values(name))) > 1]) > 1:
            raise MotesError(f'{source}: {" or ".join(varied)} may hold the classes: pass `label_field="{varied[0]}"`')
        if found or not fields:
            return next(iter(varied or found), None)
    return class_field(source, fields, values, builder)


def read_regions(
    tree: Tree, images: list[ImageRegions], builder: Builder, format: str, likely: Sequence[str] = CLASS_FIELDS
) -> Dataset:
    """Add the regions of all files, with one choice of the field that holds the class: by default one of `likely`."""
    options, ledger = builder.options, builder.ledger
    declare_classes(tree, [image.file for image in images[:1]], builder)
    objects = [region for image in images for region in image.regions if region.kind != "ignore"]
    first = next((tree.path(image.file) for image in images if image.regions), "")
    column = _class_field(first, objects, likely, builder) if objects else None
    # Several files for one image, as napari saves its layers, are a class each.
    remarks = Counter(path for path, _ in {(x.path, x.remark) for x in images if x.remark})
    by_file = not column and not options.label_field and max(remarks.values(), default=0) > 1
    must_name = column and options.classes is None and UNNAMED not in map(loose, options.rename or ())
    for own in images:
        source = tree.path(own.file)
        split = own.split or tree.split_of(own.path) or tree.split(own.file.folder)
        image = builder.image(split, own.path, source if own.labelled else None, own.size, None, own.stored_pixels)
        if by_file and own.remark:
            ledger.assume(source, "an image has several label files, so their names give the classes")
        is_stack = any(region.page > 1 for region in own.regions) and _is_stack(own.path)
        for kind, points, fields, line, page in own.regions:
            name = fields.get(column, "") if column else own.remark if by_file else ""
            try:
                if is_stack and page > 1:
                    ledger.leave_out(source, "on a later image of a stack", "object", line=line)
                elif kind == "ignore":
                    builder.box(image, ANY_CLASS, bounds(points), line)
                elif not name and kind not in ("box", "outline", "points"):
                    ledger.leave_out(source, f"a {kind} makes no box", "object", line=line)
                elif not name and must_name:
                    raise ValueError(
                        f"this shape has no {column!r}, though others have: pass `rename` with {UNNAMED}=NAME to give "
                        f'such shapes a class, `classes` to leave them out, or `label_field="{NO_FIELD}"` for one class'
                    )
                else:
                    add_shape(Shape(name or UNNAMED, kind, points), image, source, line, builder)
            except ValueError as error:
                builder.problems.malformed(source, error, line)
    return builder.build(format, only_if_rotated=True)
