"""Polygons and points in GeoJSON, GeoPackage or shapefiles, laid over rasters."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats import geo
from motes.datasets.formats.coco import key
from motes.datasets.formats.csv import LABEL_COLUMNS
from motes.datasets.formats.format import Format
from motes.datasets.names import Endings, path_parts
from motes.datasets.parsing.builder import Builder, bounds, is_upright
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.layer_choice import choose_layers
from motes.datasets.parsing.layers import SUFFIXES, Layer, read_layers
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import FAULTS
from motes.datasets.parsing.tree import File, Tree
from motes.datasets.problems import ORPHAN, Problems
from motes.io.images import open_image
from motes.io.reader import Georeference, map_matrix
from motes.utils.errors import ImageError, MotesError, unknown

logger = logging.getLogger(__name__)


def _outline(shape: Any, to_map: np.ndarray) -> np.ndarray:
    """The (N, 2) corners of a polygon in pixels, or of its hull if it has holes or several parts."""
    import shapely

    parts = shapely.get_parts(shape)
    plain = len(parts) == 1 and shapely.get_num_interior_rings(parts[0]) == 0
    points = shapely.get_coordinates(shape if plain else shape.convex_hull)[:-1]
    return _in_pixels(points, to_map)


def _in_pixels(points: np.ndarray, to_map: np.ndarray) -> np.ndarray:
    return np.linalg.solve(to_map[:2, :2], (points - to_map[:2, 2]).T).T


class _Raster(NamedTuple):
    file: File
    size: tuple[int, int]
    georeference: Georeference | None


def _rasters(tree: Tree, stems: set[str | None], problems: Problems) -> list[_Raster]:
    rasters = []
    for file in tree.images:
        if file.stem in stems or file.name.lower().endswith((".tif", ".tiff", ".jp2")):
            try:
                with open_image(tree.path(file)) as picture:
                    rasters.append(_Raster(file, (picture.width, picture.height), picture.georeference))
            except ImageError as error:
                problems.image(tree.path(file), error)
    return rasters


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    parts = choose_layers(tree, files, builder)
    declare_classes(tree, builder)
    rasters = _rasters(tree, {part.raster for part in parts}, builder.problems)
    by_stem: dict[str | None, list[_Raster]] = defaultdict(list)
    for raster in rasters:
        by_stem[raster.file.stem].append(raster)
    images: dict[tuple[File, str | None], int] = {}
    by_folder = len({part.file.folder for part in parts}) > 1
    for file, layer, _, split, stem, _ in parts:
        # A layer named after a raster labels that one alone. Any other labels whatever lies under it.
        under = by_stem.get(stem) or [raster for raster in rasters if raster.georeference]
        if by_folder:  # Two folders may be two dates of the same ground.
            under = [raster for raster in under if raster.file.folder[: len(file.folder)] == file.folder] or under
        under = [raster for raster in under if not split or tree.split(raster.file.folder) in (split, None)]
        _lay_over(layer, tree, tree.path(file), split, under, images, builder)
    if bare := len(rasters) - len({file for file, _ in images}):
        logger.info("left out %d rasters on which no label lies", bare)
    return builder.build("vector", only_if_turned=True)


def _lay_over(
    layer: Layer,
    tree: Tree,
    source: str,
    split: str | None,
    rasters: list[_Raster],
    images: dict[tuple[File, str | None], int],
    builder: Builder,
) -> None:
    import shapely

    names = _class_names(layer, source, builder)
    indexes: dict[str | None, shapely.STRtree] = {}
    placed = set()

    def image(file: File) -> int:
        place = file, split or tree.split(file.folder)
        if place not in images:
            images[place] = builder.image(place[1], tree.path(file), source)
        return images[place]

    for file, (width, height), georeference in rasters:
        crs, to_map = georeference.crs if georeference else None, map_matrix(georeference)
        if crs not in indexes:
            try:
                indexes[crs] = shapely.STRtree(layer.projected(crs))
            except Exception as error:  # rasterio does not export the errors of GDAL
                raise MotesError(f"{source}: cannot project its features onto {file.name}: {error}") from None
        footprint = shapely.Polygon(
            np.array([(0, 0, 1), (width, 0, 1), (width, height, 1), (0, height, 1)]) @ to_map[:2].T
        )
        for row in sorted(indexes[crs].query(footprint).tolist()):
            shape = indexes[crs].geometries[row]
            if names[row] and "Point" in shape.geom_type:
                points = _in_pixels(shapely.get_coordinates(shape), to_map)
                for point in points[((points >= 0) & (points <= (width, height))).all(axis=1)].tolist():
                    builder.point(image(file), builder.label(names[row]), point, row + 1)
                    placed.add(row)
                continue
            points = _outline(shape, to_map) if names[row] else np.zeros((1, 2))
            visible = points.clip(0, (width, height))
            if not (area := np.ptp(visible, axis=0).prod()) > 1e-3:
                continue
            # An object that lies mostly on the next raster is no fair example on this one.
            ignored = bool(area < np.ptp(points, axis=0).prod() / 2)
            # Cutting a turned box at the edge would change its angle.
            points = points if len(points) == 4 and not is_upright(points[None])[0] else visible
            try:
                builder.outline(image(file), builder.label(names[row]), points.ravel().tolist(), row + 1, ignored)
            except ValueError as error:
                builder.problems.malformed(source, f"feature {row + 1}: {error}")
            placed.add(row)
    if strays := [row + 1 for row, name in enumerate(names) if name and row not in placed]:
        message = f"{len(strays)} of {len(names)} features lie on no raster, the first being feature {strays[0]}"
        builder.problems.note(ORPHAN, source, message)


def _class_names(layer: Layer, source: str, builder: Builder) -> list[str]:
    """The class of each feature, or nothing for one that cannot be used."""
    problems, field = builder.problems, builder.options.label_field
    column = layer.field(field) if field else layer.field(*LABEL_COLUMNS, "type", "typeid")
    if field and not column and layer.attributes:
        raise unknown(f"field of {Path(source).name}", field, layer.fields or ["(it has none)"])
    if not column and layer.attributes:
        others = f": --label-field takes one of {', '.join(layer.fields[:20])}" * bool(layer.fields)
        logger.info("%s has no attribute `label` or `class`, so all its features are `object`%s", source, others)
    names = []
    for number, (shape, attributes) in enumerate(zip(layer.shapes, layer.attributes, strict=True), 1):
        value = attributes.get(column) if column else "object"
        name = "" if value is None or value != value or shape is None or shape.is_empty else key(value).strip()
        if name and not shape.geom_type.endswith(("Polygon", "Point")):
            name = ""
            problems.malformed(source, f"feature {number} is a {shape.geom_type}, but labels are polygons or points")
        elif not name and shape is not None and not shape.is_empty:
            problems.malformed(source, f"feature {number} has no `{column}`")
        names.append(name)
    return names


def read_results(tree: Tree, files: list[File], findings: ResultBuilder) -> None:
    """Detections on a map, with the attributes `image`, `label` and `score`, go back into their rasters' pixels."""
    file, samples = tree.path(files[0]), findings.samples
    paths = Endings([sample.path.absolute().parts for sample in samples])
    for layer in read_layers(file, findings.problems):
        fields = [layer.field(name) or name for name in ("image", "label", "score")]
        image_field, label_field, score_field = fields
        if not all(set(fields) <= attributes.keys() for attributes in layer.attributes):
            raise MotesError(f"{file}: every feature needs the attributes image, label and score")
        uncertainty_field = layer.field("uncertainty") or ""
        by_image = defaultdict(list)
        for row, attributes in enumerate(layer.attributes):
            by_image[str(attributes[image_field])].append(row)
        for name, rows in by_image.items():
            image = findings.image(name)
            for position in paths.find(path_parts(name))[0][:1]:
                with open_image(samples[position].path) as picture:
                    georeference = picture.georeference
                shapes = layer._replace(shapes=layer.shapes[rows]).projected(georeference.crs if georeference else None)
                for row, shape in zip(rows, shapes, strict=True):
                    try:
                        points, attributes = (
                            _outline(shape, map_matrix(georeference)).ravel().tolist(),
                            layer.attributes[row],
                        )
                        points = points if len(points) == 8 else bounds(points)
                        label, score = str(attributes[label_field]), float(attributes[score_field])
                        findings.add(image, label, score, points, attributes.get(uncertainty_field))
                    except FAULTS:
                        raise MotesError(f"{file}: feature {row + 1} is no polygon with a score") from None


FORMATS = (
    Format("vector", find=lambda tree: tree.files(*SUFFIXES), read_labels=read),
    Format("shapefile", ".shp", read_results=read_results),
    Format(
        "geojson",
        ".geojson",
        read_results=read_results,
        write_results=lambda found, out: geo.write_geojson(found, out.path),
    ),
    Format(
        "gpkg",
        ".gpkg",
        ("geopackage",),
        read_results=read_results,
        write_results=lambda found, out: geo.write_geopackage(found, out.path),
    ),
)
