"""The features of a GeoJSON file, a GeoPackage or a shapefile."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from motes.data.formats.coco import FAULTS, load
from motes.data.formats.table import column_name
from motes.data.problems import Problems

_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_WGS84 = "EPSG:4326"


class Layer(NamedTuple):
    """Shapely geometries, None among them, and their attributes. With no `crs` they are in the raster's own system."""

    shapes: np.ndarray
    attributes: list[dict[str, Any]]
    crs: str | None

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
            return [_geojson(content)] if (content := load(file, problems)) is not None else []
        with path.open("rb") as stream:
            if not stream.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
                raise ValueError("its content is something else")
        layers = []
        for name in (name for name, geometry_type in pyogrio.list_layers(path) if geometry_type):
            meta, _, shapes, columns = pyogrio.raw.read(path, layer=name, force_2d=True)
            named = {column_name(field): column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
            attributes = [{field: column[row] for field, column in named.items()} for row in range(len(shapes))]
            layers.append(Layer(shapely.from_wkb(shapes), attributes, meta["crs"]))
        return layers
    except (*FAULTS, DataLayerError, DataSourceError, ShapelyError) as error:
        problems.malformed(file, f"not a valid {path.suffix} file: {error}")
        return []


def _geojson(content: dict[str, Any]) -> Layer:
    import shapely
    from shapely.geometry import shape

    features = content if isinstance(content, list) else content["features"]
    shapes = np.array([shape(feature["geometry"]) if feature.get("geometry") else None for feature in features], object)
    attributes = [{column_name(name): value for name, value in (f.get("properties") or {}).items()} for f in features]
    # RFC 7946 allows only longitude and latitude, but GIS software still writes other systems, with or without `crs`.
    code = re.search(r"EPSG:+(\d+)", str(content.get("crs"))) if isinstance(content, dict) else None
    in_degrees = (np.abs(shapely.get_coordinates(shapes)) <= (180, 90)).all()
    return Layer(shapes, attributes, f"EPSG:{code[1]}" if code else _WGS84 if in_degrees else None)
