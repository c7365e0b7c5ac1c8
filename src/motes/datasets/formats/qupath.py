"""QuPath's GeoJSON: a file for each image, in pixels, with the class under `classification`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from motes.datasets.dataset import Dataset, Sample
from motes.datasets.formats.format import Format
from motes.datasets.parsing.boxes import bounds, check_box
from motes.datasets.parsing.builder import Builder
from motes.datasets.parsing.exif import make_upright, read_orientation
from motes.datasets.parsing.masks import SEPARATE_PATCHES
from motes.datasets.parsing.regions import ImageRegions, Region, flat, for_image, image_in_name, polygon, read_regions
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load
from motes.datasets.parsing.tree import File, Tree
from motes.io.area import polygons_of

_SIGNS = re.compile(
    rb'"object_?[tT]ype"\s*:\s*"(annotation|detection|cell|tile|tma_?[cC]ore)"|"Path\w+Object"|"classification"\s*:\s*\{'
)
_NO_OBJECTS = re.compile("tile|tma|root")
_CLASS, _TYPE = "classification", "objectType"


def find(tree: Tree) -> list[File]:
    def is_qupath(path: str) -> bool:
        return b'"geometry"' in (ends := glance(path)) and bool(_SIGNS.search(ends)) and b'"crs"' not in ends

    found = tree.sniff(tree.files("geojson", "json"), is_qupath)
    # The export of an image with no object has none of the signs.
    folders, known = {file.folder for file in found}, set(found)
    others = (file for file in tree.files("geojson") if file.folder in folders and file not in known)
    return found + [x for x in others if image_in_name(tree, x.stem) and b'"geometry"' not in glance(tree.path(x))]


def _class_name(classification: Any) -> str:
    if isinstance(classification, dict):
        classification = classification.get("names") or classification.get("name")
    return ": ".join(classification) if isinstance(classification, list) else str(classification or "").strip()


def _shapes(geometry: dict[str, Any]) -> list[tuple[str, list[float]]]:
    if (kind := geometry["type"]) == "GeometryCollection":
        return [shape for part in geometry["geometries"] for shape in _shapes(part)]
    parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    if kind.endswith("Polygon"):
        return [("outline", polygon(flat(rings[0]))) for rings in parts]
    return [("points", flat(parts))] if kind.endswith("Point") else [("line", flat(x)) for x in parts]


def _regions(source: str, feature: dict[str, Any], number: int, builder: Builder) -> list[Region]:
    properties = feature.get("properties") or {}
    stated = str(properties.get(_TYPE) or properties.get("object_type") or feature.get("id")).lower()
    children = [x for child in properties.get("childObjects", ()) for x in _regions(source, child, number, builder)]
    if _NO_OBJECTS.search(stated):
        builder.ledger.not_needed(source, "a tile or a TMA core", "feature", line=number)
        return children
    fields = {_CLASS: _class_name(properties.get(_CLASS))}
    fields[_TYPE] = "detection" if "detection" in stated or "cell" in stated else "annotation"
    if builder.options.label_field:  # A name is usually a note on one object.
        own = {**(properties.get("metadata") or {}), "name": properties.get("name") or ""}
        fields |= {key: str(value).strip() for key, value in own.items()}
    shapes = _shapes(feature["geometry"])
    for _, points in shapes:
        check_box(*bounds(points))
    if len(shapes) > 1 and fields[_TYPE] == "detection":
        shapes = [(shapes[0][0], [value for _, points in shapes for value in points])]
    elif len(shapes) > 1:
        builder.ledger.assume(source, SEPARATE_PATCHES, "feature", line=number)
    page = 1 + max(int(feature["geometry"].get("plane", {}).get(axis, 0)) for axis in "zt")
    own_regions = [Region("ignore" if fields[_CLASS] == "Ignore*" else k, x, fields, number, page) for k, x in shapes]
    return own_regions + children


def _take_parents(source: str, image: ImageRegions, builder: Builder) -> Any:
    """Remove the annotations that only enclose objects. Returns their union if that is where all objects lie."""
    import shapely

    regions = image.regions
    boxes = shapely.box(*np.reshape([bounds(region.points) for region in regions], (-1, 4)).T)
    sizes, centres = shapely.area(boxes), shapely.STRtree(shapely.centroid(boxes))
    detected = np.array([region.fields[_TYPE] == "detection" for region in regions])
    parents = {}
    for at, (kind, points, fields, *_) in enumerate(regions):
        is_plain = fields[_CLASS] in ("", "Region*")
        if kind == "outline" and not detected[at] and (is_plain or detected.any()):
            outline = shapely.make_valid(shapely.Polygon(np.reshape(points, (-1, 2))))
            inside = centres.query(outline, "covers")
            inside = inside[sizes[inside] < sizes[at] / 4]
            if fields[_CLASS] == "Region*" or detected[inside].any() or (is_plain and len(inside) > 1):
                parents[at] = outline
    image.regions = [region for at, region in enumerate(regions) if at not in parents]
    area = shapely.union_all(list(parents.values()))
    others = [at for at, region in enumerate(regions) if at not in parents and region.kind != "ignore"]
    is_area = bool(parents) and shapely.intersects(area, boxes[others]).all()
    for line in (regions[at].line for at in parents):
        if is_area:
            builder.ledger.assume(source, "it encloses the objects, so it is the labelled area", "feature", line=line)
        else:
            builder.ledger.leave_out(source, "it encloses other objects, so it is none itself", "feature", line=line)
    return area if is_area else None


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    images, areas = [], {}
    for file in files:
        source = tree.path(file)
        if not (image := for_image(tree, file, builder)) or (content := load(source, builder.problems)) is None:
            continue
        images.append(image)
        try:
            features = content if isinstance(content, list) else content.get("features", [content])
            for number, feature in enumerate(features, 1):
                try:
                    image.regions += _regions(source, feature, number, builder)
                except RECORD_ERRORS as error:
                    builder.problems.malformed(source, f"feature {number}: {explain(error)}")
        except RECORD_ERRORS as error:
            builder.problems.malformed(source, explain(error))
        areas[source] = _take_parents(source, image, builder) if image.regions else None
        if not builder.options.label_field:
            image.regions = [x._replace(fields={_CLASS: x.fields[_CLASS]}) for x in image.regions]
    dataset = read_regions(tree, images, builder, "qupath", [_CLASS])

    def limited(sample: Sample) -> Sample:
        import shapely

        if (area := areas.get(sample.label_file or "")) is None or not sample.readable:
            return sample
        if builder.options.stored_pixels is not False:
            turn = read_orientation(str(sample.path))
            area = shapely.transform(area, lambda points: make_upright(points, turn, sample.size))
        parts = polygons_of(shapely.intersection(area, shapely.box(0, 0, *sample.size)))
        return replace(sample, area=shapely.MultiPolygon(parts)) if parts else sample

    return replace(dataset, splits={split: list(map(limited, own)) for split, own in dataset.splits.items()})


FORMATS = (Format("qupath", has_fields=True, find=find, read_labels=read),)
