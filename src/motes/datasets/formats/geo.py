"""Detections as maps: GeoJSON and GeoPackage."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from motes.datasets.parsing.boxes import box_corners
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError
from motes.utils.files import atomic

LAYER = "detections"
AREA_SEEN = "area_seen"
_FIELDS = {"image": object, "label": object, "score": float, "length_m": float, "width_m": float, "area_m2": float}
_DEGREE_DECIMALS = 9  # A tenth of a millimetre.
_BATCH = 20_000
_ROUND_TRIP_METRES = 0.05

Columns = dict[str, np.ndarray]


def write_geojson(predictions: Iterable[Prediction], out: Path) -> None:
    """Write polygons in WGS 84, as RFC 7946 asks: anticlockwise, and cut in two at the antimeridian."""
    from motes.io.crs import WGS84

    with atomic(out) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator, areas = "\n", []
        for prediction in predictions:
            areas += _area_seen(prediction, WGS84)
            corners, columns = _locate(prediction, WGS84)
            rows = zip(*(column.tolist() for column in columns.values()), strict=True)
            for geometry, row in zip(_geometries(corners), rows, strict=True):
                feature = {"type": "Feature", "properties": dict(zip(columns, row, strict=True)), "geometry": geometry}
                file.write(separator + json.dumps(feature, ensure_ascii=False))
                separator = ",\n"
        # Beside the features and not among them, so that their number stays the number of objects.
        seen = {"type": "GeometryCollection", "geometries": [area.__geo_interface__ for area in areas]}
        file.write(f'\n], "{AREA_SEEN}": {json.dumps(seen)}}}\n' if areas else "\n]}\n")


def write_geopackage(predictions: Iterable[Prediction], out: Path) -> None:
    """Write one layer of polygons in the coordinate system of the first raster."""
    from motes.io.crs import WGS84

    crs, batch, waiting, rows, areas = None, [], 0, 0, []
    with atomic(out) as scratch:
        for prediction in predictions:
            crs = crs or (prediction.georeference.crs if prediction.georeference else WGS84)
            batch.append(_locate(prediction, crs))
            areas += _area_seen(prediction, crs)
            rows += len(prediction.detections)
            waiting += len(prediction.detections) + 1
            if waiting >= _BATCH:
                _append(scratch, batch, crs)
                batch, waiting = [], 0
        if batch or not crs:
            _append(scratch, batch, crs or WGS84)
        if areas and crs:
            _write_layer(scratch, AREA_SEEN, "MultiPolygon", areas, {}, crs)
        if not _is_complete(scratch, {LAYER: rows} | ({AREA_SEEN: len(areas)} if areas else {})):
            raise MotesError(f"cannot write {out}: the file came out incomplete, so the disk may be full")


def _is_complete(path: Path, rows: dict[str, int]) -> bool:
    """Whether each layer and its spatial index have their rows. GDAL reports no failed write on closing a file."""
    tables = {"gpkg_contents": len(rows), **rows, **{f"rtree_{layer}_geom_rowid": rows[layer] for layer in rows}}
    try:
        with closing(sqlite3.connect(path)) as database:
            found = {table: database.execute(f'SELECT count(*) FROM "{table}"').fetchone()[0] for table in tables}
    except sqlite3.DatabaseError:
        return False
    return found == tables


def _area_seen(prediction: Prediction, crs: str) -> list[Any]:
    """The polygon of ground that a flight saw, if the prediction has one, in `crs`."""
    if prediction.area_seen is None or (place := prediction.georeference) is None:
        return []
    import shapely

    from motes.io.crs import on_map, reproject

    area = shapely.transform(prediction.area_seen, lambda xy: reproject(on_map(xy, place.transform), place.crs, crs))
    return [shapely.orient_polygons(area)]


def _locate(prediction: Prediction, crs: str) -> tuple[np.ndarray, Columns]:
    """The (N, 4, 2) corners of the boxes in `crs`, and a column for each of the fields."""
    from motes.io.crs import in_metres, on_map, reproject

    place, found = prediction.georeference, prediction.detections
    if place is None:
        raise MotesError(f"{prediction.name} has no georeference, so it cannot go on a map: write .csv or .json")
    own = on_map(box_corners(found.boxes) if found.corners is None else found.corners, place.transform)
    try:
        corners, ground = reproject(own, place.crs, crs), in_metres(own, place.crs)
        # Far outside its zone a projection still gives numbers, but they no longer lead back.
        if crs != place.crs and not np.allclose(in_metres(corners, crs), ground, rtol=0, atol=_ROUND_TRIP_METRES):
            raise ValueError("they lie too far outside it")
    except ValueError as error:
        raise MotesError(
            f"{prediction.name}: its boxes have no place in the map's coordinate system ({error}); "
            "give it a GeoPackage of its own"
        ) from error
    sides = np.linalg.norm(ground[:, 1:3] - ground[:, :2], axis=2)
    area = np.linalg.norm(np.cross(ground[:, 2] - ground[:, 0], ground[:, 3] - ground[:, 1]), axis=1) / 2
    names = np.full(len(found), prediction.name, object), found.names
    numbers = found.scores.astype(float).round(5), sides.max(axis=1).round(4), sides.min(axis=1).round(4), area.round(6)
    columns = dict(zip(_FIELDS, (*names, *numbers), strict=True))
    if found.uncertainty is not None:
        columns["uncertainty"] = found.uncertainty.astype(float).round(4)
    counts = {"object_id": found.objects, "sightings": found.sightings, "views": found.views}
    return corners, columns | {name: column for name, column in counts.items() if column is not None}


def _anticlockwise(corners: np.ndarray) -> np.ndarray:
    """(N, 4, 2) corners as (N, 5, 2) closed rings."""
    first, second = corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1]
    clockwise = first[:, 0] * second[:, 1] < first[:, 1] * second[:, 0]
    return np.where(clockwise[:, None, None], corners[:, [0, 3, 2, 1, 0]], corners[:, [0, 1, 2, 3, 0]])


def _geometries(degrees: np.ndarray) -> Iterator[dict[str, Any]]:
    # Whole turns bring each box together, then its western edge into [-180, 180).
    longitudes = degrees[..., 0]
    longitudes -= 360 * np.round((longitudes - longitudes[:, :1]) / 360)
    longitudes -= 360 * np.floor((longitudes.min(axis=1, keepdims=True) + 180) / 360)
    rings = _anticlockwise(degrees).round(_DEGREE_DECIMALS)
    for ring, crosses in zip(rings.tolist(), rings[..., 0].max(axis=1) > 180, strict=True):
        yield _cut_at_antimeridian(ring) if crosses else {"type": "Polygon", "coordinates": [ring]}


def _cut_at_antimeridian(ring: list[list[float]]) -> dict[str, Any]:
    import shapely

    halves = []
    for shift in (0, 360):
        half = shapely.clip_by_rect(shapely.Polygon(np.subtract(ring, (shift, 0))), -180, -90, 180, 90)
        for part in shapely.get_parts(half):
            outline = part.exterior if part.exterior.is_ccw else part.exterior.reverse()
            halves.append([np.round(outline.coords, _DEGREE_DECIMALS).tolist()])
    return {"type": "MultiPolygon", "coordinates": halves}


def _append(path: Path, batch: list[tuple[np.ndarray, Columns]], crs: str) -> None:
    import shapely

    corners = np.concatenate([np.zeros((0, 4, 2)), *(corners for corners, _ in batch)])
    tables = [columns for _, columns in batch] or [{field: np.zeros(0, kind) for field, kind in _FIELDS.items()}]
    columns = {field: np.concatenate([table[field] for table in tables]) for field in tables[0]}
    _write_layer(path, LAYER, "Polygon", shapely.polygons(_anticlockwise(corners)), columns, crs)


def _write_layer(path: Path, layer: str, kind: str, shapes: Any, columns: Columns, crs: str) -> None:
    import pyogrio.errors
    import pyogrio.raw
    import shapely

    try:
        pyogrio.raw.write(
            str(path.absolute()),
            shapely.to_wkb(shapes),
            list(columns.values()),
            list(columns),
            layer=layer,
            driver="GPKG",
            geometry_type=kind,
            crs=crs,
            promote_to_multi=kind.startswith("Multi"),
            append=path.exists(),
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise MotesError(f"cannot write {path.name}: {error}") from error
