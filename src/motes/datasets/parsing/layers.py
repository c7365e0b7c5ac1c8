"""The features of a GeoJSON file, a GeoPackage or a shapefile, read through GDAL."""

import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motes.datasets.parsing.fields import find_field
from motes.datasets.parsing.text import RECORD_ERRORS, explain, glance, load
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError, unknown

SUFFIXES = ("gpkg", "shp", "geojson")
_GEOJSON = re.compile(rb'"type"\s*:\s*"Feature(Collection)?"')


class Layer(NamedTuple):
    """Shapely geometries, None among them, and their attributes. With no `crs` they are in the raster's own system.

    Attributes:
        name: in a GeoPackage the layer's own, and otherwise the file's stem.
        fields: the attributes' names, as the file spells them.
    """

    name: str
    shapes: np.ndarray
    fields: list[str]
    attributes: list[dict[str, Any]]
    crs: str | None

    def field(self, *names: str) -> str | None:
        return find_field(self.fields, *names)

    def holds(self, dimensions: int) -> bool:
        """Whether any feature is a point (0), a line (1) or a polygon (2)."""
        import shapely

        return bool((shapely.get_dimensions(self.shapes) == dimensions).any())

    def projected(self, crs: str | None) -> np.ndarray:
        import shapely
        from rasterio.warp import transform

        if not crs or not self.crs or not len(shapely.get_coordinates(self.shapes)):
            return self.shapes
        return shapely.transform(self.shapes, lambda points: np.column_stack(transform(self.crs, crs, *points.T)))


def _is_binary(file: str) -> bool:
    """Whether a file starts as a GeoPackage or as the main file of a shapefile."""
    try:
        with open(file, "rb") as stream:  # noqa: PTH123
            start = stream.read(72)
    except OSError:
        return False
    is_package = start.startswith(b"SQLite format 3") and start[68:70] == b"GP"
    return is_package or (start.startswith(b"\0\0\x27\x0a") and file.lower().endswith(".shp"))


def is_gis_file(file: str) -> bool:
    """By its content, whatever its suffix."""
    return _is_binary(file) or ((ends := glance(file))[:1] in b"{[" and bool(_GEOJSON.search(ends)))


def read_layers(file: str, problems: Problems) -> list[Layer]:
    """GDAL picks a driver by content, and some drivers fetch what a file points at, so it gets no other kind."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError
    from shapely.errors import ShapelyError

    path = Path(file).absolute()
    problems.ledger.use(file)
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # GDAL's, as of an unusual suffix.
            if _is_binary(file):
                return [_read(path, name) for name, geometry_type in pyogrio.list_layers(path) if geometry_type]
            if path.suffix.lower() in (".gpkg", ".shp") and not is_gis_file(file):
                raise ValueError("its content is something else")
            return [] if (content := load(file, problems)) is None else [_geojson(path.stem, content)]
    except (*RECORD_ERRORS, DataLayerError, DataSourceError, ShapelyError) as error:
        problems.malformed(
            file, f"not a valid {path.suffix} file: {explain(error) if isinstance(error, RECORD_ERRORS) else error}"
        )
        return []


def _read(source: Path | bytes, name: str | None) -> Layer:
    import pyogrio
    import shapely

    meta, _, shapes, columns = pyogrio.raw.read(source, layer=name, force_2d=True)
    named = {field: column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
    attributes = [{field: column[row] for field, column in named.items()} for row in range(len(shapes))]
    return Layer(name or "", shapely.from_wkb(shapes), list(named), attributes, meta["crs"])


def read_polygons(file: Path, name: str | None, what: str, option: str) -> Layer:
    """The layer `name`, or the only one with polygons. Messages call them `what`, and name `option` to choose."""
    if not file.is_file():
        beside = sorted(path.name for path in file.parent.glob("*") if path.suffix.lower()[1:] in SUFFIXES)
        raise MotesError(f"{file}: no such file" + (f"; its folder has {', '.join(beside[:20])}" if beside else ""))
    if file.suffix.lower()[1:] not in (*SUFFIXES, "json") and not is_gis_file(str(file)):
        raise MotesError(f"{file}: {what} are read from .gpkg, .shp, .geojson or .json files")
    layers = {layer.name: layer for layer in read_layers(str(file), Problems()) if layer.holds(2)}
    if not layers:
        raise MotesError(f"{file} holds no polygons to use as {what}")
    if name is None and len(layers) > 1:
        raise MotesError(f"{file} has several layers: pass {option} with one of {', '.join(layers)}")
    if name is not None and name not in layers:
        raise unknown("layer of polygons", name, layers)
    return layers[next(iter(layers)) if name is None else name]


def _geojson(name: str, content: Any) -> Layer:
    """A collection, a list of features, one feature or one geometry."""
    import shapely

    if isinstance(content, list):
        content = {"features": content}
    elif "features" not in content:
        feature = content if content["type"] == "Feature" else {"type": "Feature", "geometry": content}
        content = {"crs": content.get("crs"), "features": [feature]}
    # GDAL would download a coordinate system that is given as a link, for the file or for any one geometry.
    if re.search(r"(?i)'type': '(link|url)", str(crs := content.get("crs"))):
        raise ValueError("its coordinate system is a link: save it with an EPSG code")
    features = re.sub(r'(?i)"crs":', '"crs_":', json.dumps([{**x, "type": "Feature"} for x in content["features"]]))
    layer = _read(f'{{"type": "FeatureCollection", "crs": {json.dumps(crs)}, "features": {features}}}'.encode(), None)
    for number, (shape, feature) in enumerate(zip(layer.shapes, content["features"], strict=True), 1):
        if shape is None and feature.get("geometry"):
            raise ValueError(f"feature {number} has a malformed geometry")
    # RFC 7946 allows only longitude and latitude, but software still writes other systems without naming them.
    in_degrees = (np.abs(shapely.get_coordinates(layer.shapes)) <= (180, 90)).all()
    named = layer.crs not in ("EPSG:4326", "EPSG:4979") or (crs and re.search("4326|CRS84", str(crs)))
    return layer._replace(name=name, crs=layer.crs if named or in_degrees else None)
