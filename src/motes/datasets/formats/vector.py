"""Polygons and points in GeoJSON, GeoPackage or shapefiles, laid over rasters."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from motes.datasets.dataset import Dataset
from motes.datasets.formats import geo
from motes.datasets.formats.coco import key
from motes.datasets.formats.format import Format
from motes.datasets.names import Endings, path_parts
from motes.datasets.parsing import sidecars
from motes.datasets.parsing.boxes import bounds, is_upright
from motes.datasets.parsing.builder import UNNAMED, Builder
from motes.datasets.parsing.classes import declare_classes
from motes.datasets.parsing.fields import class_field
from motes.datasets.parsing.layer_choice import choose_layers
from motes.datasets.parsing.layers import SUFFIXES, Layer, is_gis_file, read_layers
from motes.datasets.parsing.result_builder import ResultBuilder
from motes.datasets.parsing.text import RECORD_ERRORS
from motes.datasets.parsing.tree import File, Tree, base_name
from motes.datasets.problems import ORPHAN, Problems
from motes.io.images import open_image
from motes.io.reader import Georeference, map_matrix
from motes.utils.errors import ImageError, MotesError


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
    placed = {File(x.folder, name) for x in tree.files(*tree.suffixes) if (name := sidecars.owner(x.name))}
    for file in tree.images:
        has_sidecar = any(File(file.folder, name) in placed for name in sidecars.owner_names(file.name))
        if has_sidecar or base_name(file.stem) in stems or file.name.lower().endswith((".tif", ".tiff", ".jp2")):
            try:
                with open_image(tree.path(file)) as reader:
                    rasters.append(_Raster(file, (reader.width, reader.height), reader.georeference))
            except ImageError as error:
                problems.image(tree.path(file), error)
    return rasters


def find(tree: Tree) -> list[File]:
    others = tree.files(*(suffix for suffix in tree.suffixes if suffix not in (*SUFFIXES, "txt", "xml", "csv")))
    return tree.files(*SUFFIXES) + tree.sniff((x for x in others if not sidecars.owner(x.name)), is_gis_file)


def read(tree: Tree, files: list[File], builder: Builder) -> Dataset:
    parts = choose_layers(tree, files, builder)
    declare_classes(tree, files, builder)
    rasters = _rasters(tree, {part.raster for part in parts}, builder.problems)
    by_stem: dict[str | None, list[_Raster]] = defaultdict(list)
    for raster in rasters:
        by_stem[base_name(raster.file.stem)].append(raster)
    by_folder = len({part.file.folder for part in parts}) > 1
    for file, layer, _, source, split, stem, _ in parts:
        # A layer named after a raster labels that one alone. Any other labels whatever lies under it.
        under = by_stem.get(stem) or [raster for raster in rasters if raster.georeference]
        if by_folder:  # Two folders may be two dates of the same ground.
            under = [raster for raster in under if raster.file.folder[: len(file.folder)] == file.folder] or under
        under = [raster for raster in under if not split or tree.split(raster.file.folder) in (split, None)]
        _lay_over(layer, tree, source, split, under, builder)
    return builder.build("vector", only_if_rotated=True)


def _lay_over(
    layer: Layer,
    tree: Tree,
    source: str,
    split: str | None,
    rasters: list[_Raster],
    builder: Builder,
) -> None:
    import shapely

    names = _class_names(layer, source, builder)
    indexes: dict[str | None, shapely.STRtree] = {}
    placed = set()

    def image(file: File) -> int:
        return builder.image(split or tree.split(file.folder), tree.path(file), source)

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
            # Cutting a rotated box at the edge would change its angle.
            points = points if len(points) == 4 and not is_upright(points[None])[0] else visible
            try:
                builder.outline(image(file), builder.label(names[row]), points.ravel().tolist(), row + 1, ignored)
            except ValueError as error:
                builder.problems.malformed(source, f"feature {row + 1}: {error}")
            placed.add(row)
    for number in (row + 1 for row, name in enumerate(names) if name and row not in placed):
        builder.problems.note(ORPHAN, source, f"feature {number} lies on no raster")


def _class_names(layer: Layer, source: str, builder: Builder) -> list[str]:
    """The class of each feature, or nothing for one that cannot be used."""
    problems, column = builder.problems, None
    if layer.attributes:
        column = class_field(source, layer.fields, lambda field: (row[field] for row in layer.attributes), builder)
    names = []
    for number, (shape, attributes) in enumerate(zip(layer.shapes, layer.attributes, strict=True), 1):
        value = attributes.get(column) if column else UNNAMED
        name = "" if value is None or value != value or shape is None or shape.is_empty else key(value).strip()
        if name and not shape.geom_type.endswith(("Polygon", "Point")):
            name = ""
            problems.malformed(source, f"feature {number} is a {shape.geom_type}, but labels are polygons or points")
        elif not name and shape is not None and not shape.is_empty:
            problems.malformed(source, f"feature {number} has no {column!r}")
        elif not name:
            builder.ledger.leave_out(source, "no geometry", "feature", line=number)
        names.append(name)
    return names


def read_results(tree: Tree, files: list[File], results: ResultBuilder) -> None:
    """Detections on a map, with the attributes `image`, `label` and `score`, go back into their rasters' pixels."""
    file, samples = tree.path(files[0]), results.samples
    paths = Endings([sample.path.absolute().parts for sample in samples])
    for layer in read_layers(file, results.problems):
        fields = [layer.field(name) or name for name in ("image", "label", "score")]
        image_field, label_field, score_field = fields
        if not all(set(fields) <= attributes.keys() for attributes in layer.attributes):
            raise MotesError(f"{file}: every feature needs the attributes image, label and score")
        uncertainty_field = layer.field("uncertainty") or ""
        by_image = defaultdict(list)
        for row, attributes in enumerate(layer.attributes):
            by_image[str(attributes[image_field])].append(row)
        for name, rows in by_image.items():
            image = results.image(name)
            for position in paths.find(path_parts(name))[0][:1]:
                with open_image(samples[position].path) as reader:
                    georeference = reader.georeference
                shapes = layer._replace(shapes=layer.shapes[rows]).projected(georeference.crs if georeference else None)
                for row, shape in zip(rows, shapes, strict=True):
                    try:
                        points, attributes = (
                            _outline(shape, map_matrix(georeference)).ravel().tolist(),
                            layer.attributes[row],
                        )
                        points = points if len(points) == 8 else bounds(points)
                        label, score = str(attributes[label_field]), float(attributes[score_field])
                        results.add(image, label, score, points, attributes.get(uncertainty_field))
                    except RECORD_ERRORS:
                        raise MotesError(f"{file}: feature {row + 1} is no polygon with a score") from None


FORMATS = (
    Format("vector", has_fields=True, find=find, read_labels=read),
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
