"""ImageJ and Fiji: the marker files of Cell Counter, and the .roi files and zipped sets of the ROI Manager.

A point is the index of a pixel, while an outline runs along the pixels' edges.
"""

import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats.format import Format
from motes.datasets.parsing.boxes import bounds, check_box
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.masks import SEPARATE_PATCHES
from motes.datasets.parsing.regions import ImageRegions, Region, flat, for_image, image_in_name, polygon, read_regions
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, numbers, read_bytes
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.parsing.xml import load_xml, texts
from motes.io.images import is_image

if TYPE_CHECKING:
    from roifile import ImagejRoi

_MAX_SET_BYTES = 1 << 30
_ZIP_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
# The ROI Manager names a ROI after its position, as in 0046-0025, and people number theirs, as in `live-3`.
_NUMBERING = re.compile(r"^(?:rois?|label|points?)?[-_ \d]*$|(?<![-_ \d])[-_ \d]+$", re.I)


def find_markers(tree: Tree) -> list[File]:
    return tree.sniff(tree.files("xml"), lambda path: b"<CellCounter_Marker_File" in glance(path))


def read_markers(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images = []
    for file in files:
        root = load_xml(source := tree.path(file), builder.problems)
        written = (root.findtext("Image_Properties/Image_Filename") or "").strip()
        # The name is the title of a window, and is out of date if the image and this file were renamed.
        is_stale = not image_in_name(tree, written) and image_in_name(tree, file.stem)
        if not len(root) or not (image := for_image(tree, file, builder, "" if is_stale else written)):
            continue
        for marker in root.iterfind("Marker_Data/Marker_Type/Marker"):
            kind, own = marker.getparent(), texts(marker)
            name = (kind.findtext("Name") or "").strip() or f"Type {(kind.findtext('Type') or '').strip()}"
            try:
                x, y, position = numbers([own["MarkerX"], own["MarkerY"], own.get("MarkerZ") or "1"])
                image.regions.append(Region("points", flat([(x, y)], 0.5), {"type": name}, marker.sourceline, position))
            except RECORD_ERRORS as error:
                builder.problems.malformed(source, explain(error), marker.sourceline)
        images.append(image)
    return read_regions(tree, images, builder, "cell-counter")


def _is_roi_set(path: str) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except _ZIP_ERRORS:  # It is listed as an archive that was not read.
        return False
    return not names or (any(name.lower().endswith(".roi") for name in names) and not any(map(is_image, names)))


def find_rois(tree: Tree) -> list[File]:
    return tree.files("roi") + tree.sniff(tree.files("zip"), _is_roi_set)


def _roi_files(source: str, own_name: str, builder: Builder) -> Iterator[tuple[str, bytes]]:
    """The name and content of each ROI. `own_name` is the name to use if the file is one ROI, and not a set."""
    if source.lower().endswith(".roi"):
        yield own_name, read_bytes(source, builder.problems) or b""
        return
    builder.ledger.use(source)
    try:
        with zipfile.ZipFile(source) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_SET_BYTES:
                raise ValueError("it unpacks to more than the limit of 1 GB")
            for member in (member for member in archive.infolist() if not member.is_dir()):
                name = member.filename.rpartition("/")[2]
                if name.lower().endswith(".roi") and not name.startswith("._"):
                    yield name[:-4], archive.read(member)
                else:
                    builder.ledger.not_needed(source, "not a ROI", "member")
    except _ZIP_ERRORS as error:
        builder.problems.malformed(source, f"not a valid ROI set: {error}")


def _outer_paths(paths: list[np.ndarray]) -> list[list[float]]:
    """The outlines of a composite ROI, without its holes."""
    import shapely

    outlines = [polygon(flat(path.tolist())) for path in paths]
    for outline in outlines:
        check_box(*bounds(outline))
    shapes = [shapely.make_valid(shapely.Polygon(path)) for path in paths]
    # Each is within itself, and a hole is within one more.
    depths = np.bincount(shapely.STRtree(shapes).query(shapes, "within")[0], minlength=len(shapes))
    return [outline for outline, depth in zip(outlines, depths, strict=True) if depth % 2 or not depth]


def _shapes(roi: ImagejRoi) -> list[tuple[str, list[float]]]:
    kind = (roi.subtype if roi.subtype.name in ("TEXT", "ARROW", "IMAGE") else roi.roitype).name.lower()
    if roi.composite:
        return [("outline", points) for points in _outer_paths(list(roi.coordinates(multi=True)))]
    if kind in ("rect", "oval"):
        exact = [roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd]
        return [("box", exact if roi.subpixelrect else [roi.left, roi.top, roi.right, roi.bottom])]
    points = np.asarray(roi.coordinates()).tolist()
    if kind == "point":
        return [("points", flat([point], 0.5)) for point in points]
    if kind in ("polygon", "freehand", "traced"):
        return [("outline", polygon(flat(points)))]
    return [(f"ROI of the type {kind}", [])]


def read_rois(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    from roifile import ImagejRoi

    images: dict[object, ImageRegions] = {}
    for file in files:
        if not (found := for_image(tree, file, builder)):
            continue
        source = tree.path(file)
        own_name = found.remark if image_in_name(tree, file.stem) else file.stem
        for number, (name, content) in enumerate(_roi_files(source, own_name, builder), 1):
            try:
                roi = ImagejRoi.frombytes(content)
                if len(shapes := _shapes(roi)) > 1 and roi.composite:
                    builder.ledger.assume(source, SEPARATE_PATCHES, "ROI", line=number)
                fields = {"name": _NUMBERING.sub("", name), "group": f"Group {roi.group}" if roi.group else ""}
                page = max(roi.z_position, roi.t_position) if roi.c_position else roi.position
                for at, (kind, points) in enumerate(shapes):
                    counter, own = 0, 0
                    if kind == "points" and roi.counters is not None and roi.counter_positions is not None:
                        counter, own = int(roi.counters[at]), int(roi.counter_positions[at])
                    counted = {"counter": f"Counter {counter}"} if kind == "points" else {}
                    found.regions.append(Region(kind, points, fields | counted, number, own or page))
            except (*RECORD_ERRORS, struct.error, RuntimeError) as error:
                builder.problems.malformed(source, f"ROI {number} is damaged: {error}")
        # An unpacked set is one set of labels, for which its first file stands.
        key = (file.folder, found.path) if file.name.lower().endswith(".roi") else file
        if (first := images.setdefault(key, found)) is not found:
            first.regions += found.regions
    regions = [region for image in images.values() for region in image.regions]
    if all(region.fields.get("counter", "Counter 0") == "Counter 0" for region in regions):
        for image in images.values():
            image.regions = [x._replace(fields={**x.fields, "counter": ""}) for x in image.regions]
    return read_regions(tree, list(images.values()), builder, "imagej-roi", ("name", "group", "counter"))


FORMATS = (
    Format("cell-counter", has_fields=True, find=find_markers, read_labels=read_markers),
    Format("imagej-roi", has_fields=True, find=find_rois, read_labels=read_rois),
)
