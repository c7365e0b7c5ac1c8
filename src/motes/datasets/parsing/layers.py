"""The features of a GeoJSON file, a GeoPackage or a shapefile."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motes.datasets.parsing.text import FAULTS, column_name, load
from motes.datasets.problems import Problems
from motes.utils.errors import MotesError, unknown

SUFFIXES = ("gpkg", "shp", "geojson")
_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_WGS84 = "EPSG:4326"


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
        """The field that the first possible of `names` means, whatever its case and punctuation."""
        spellings = {column_name(field): field for field in reversed(self.fields)}
        return next(
            filter(None, (name if name in self.fields else spellings.get(column_name(name)) for name in names)), None
        )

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


def read_layers(file: str, problems: Problems) -> list[Layer]:
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError
    from shapely.errors import ShapelyError

    path = Path(file).absolute()
    try:
        # GDAL picks a driver by content, and some drivers fetch what a file points at. So it gets only these two.
        if path.suffix.lower() not in _SIGNATURES:
            return [_geojson(path.stem, content)] if (content := load(file, problems)) is not None else []
        with path.open("rb") as stream:
            if not stream.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
                raise ValueError("its content is something else")
        layers = []
        for name in (name for name, geometry_type in pyogrio.list_layers(path) if geometry_type):
            meta, _, shapes, columns = pyogrio.raw.read(path, layer=name, force_2d=True)
            named = {field: column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
            attributes = [{field: column[row] for field, column in named.items()} for row in range(len(shapes))]
            layers.append(Layer(name, shapely.from_wkb(shapes), list(named), attributes, meta["crs"]))
        return layers
    except (*FAULTS, DataLayerError, DataSourceError, ShapelyError) as error:
        problems.malformed(file, f"not a valid {path.suffix} file: {error}")
        return []


def read_polygons(file: Path, name: str | None, what: str, option: str) -> Layer:
    """The layer `name`, or the only one with polygons. Messages call them `what`, and name `option` to choose."""
    suffixes = [f".{suffix}" for suffix in (*SUFFIXES, "json")]
    if not file.is_file() or file.suffix.lower() not in suffixes:
        beside = sorted(path.name for path in file.parent.glob("*") if path.suffix.lower() in suffixes[:-1])
        cause = f"{what} are read from {', '.join(suffixes)} files" if file.exists() else "no such file"
        raise MotesError(f"{file}: {cause}" + (f"; its folder has {', '.join(beside[:20])}" if beside else ""))
    layers = {layer.name: layer for layer in read_layers(str(file), Problems()) if layer.holds(2)}
    if not layers:
        raise MotesError(f"{file} holds no polygons to use as {what}")
    if name is None and len(layers) > 1:
        raise MotesError(f"{file} has several layers: pass {option} with one of {', '.join(layers)}")
    if name is not None and name not in layers:
        raise unknown("layer of polygons", name, layers)
    return layers[next(iter(layers)) if name is None else name]


def _geojson(name: str, content: dict[str, Any]) -> Layer:
    import shapely
    from shapely.geometry import shape

    features = content if isinstance(content, list) else content["features"]
    shapes = np.array([shape(feature["geometry"]) if feature.get("geometry") else None for feature in features], object)
    attributes = [{**(feature.get("properties") or {})} for feature in features]
    fields = list(dict.fromkeys(field for row in attributes for field in row))
    # RFC 7946 allows only longitude and latitude, but GIS software still writes other systems, with or without `crs`.
    code = re.search(r"EPSG:+(\d+)", str(content.get("crs"))) if isinstance(content, dict) else None
    in_degrees = (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all()
    return Layer(name, shapes, fields, attributes, f"EPSG:{code[1]}" if code else _WGS84 if in_degrees else None)
