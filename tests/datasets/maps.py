"""Polygons on the map of a made raster, placed by another library than the one under test."""

import numpy as np
import pyogrio.raw
import pyproj
import rasterio
import shapely

UTM, WEST, NORTH, STEP = "EPSG:32633", 500_000, 6_650_000, 0.5


def place(left=0, top=0):
    """The transform of a raster whose corner lies at this pixel of the map."""
    return rasterio.Affine(STEP, 0, WEST + left * STEP, 0, -STEP, NORTH - top * STEP)


def on_earth(shapes, crs):
    move = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform
    return shapely.transform(shapes, lambda xy: np.column_stack(move(WEST + xy[:, 0] * STEP, NORTH - xy[:, 1] * STEP)))


def save_zones(name, zones, crs=UTM, **options):
    """`zones` maps each one's `Parcel_No` to its shape in pixels. The `species` of all is oak."""
    columns = [np.array(["oak"] * len(zones), object), np.array(list(zones), object)]
    shapes = shapely.to_wkb(on_earth(list(zones.values()), crs))
    pyogrio.raw.write(name, shapes, columns, ["species", "Parcel_No"], crs=crs, geometry_type="Unknown", **options)
    return name
