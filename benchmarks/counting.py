"""How counting in zones grows with the job: python benchmarks/counting.py"""

import json
import tempfile
import time
from collections import deque
from pathlib import Path

import numpy as np
import rasterio
import shapely

from motes.counting.counts import CountTable
from motes.counting.zone_counts import counted_in_zones
from motes.counting.zones import Zones, reprojected
from motes.geometry.detections import Detections
from motes.io.crs import WGS84, locate
from motes.io.prediction import Prediction

UTM, WEST, NORTH, TILE, PLOTS_A_TILE, OBJECTS_A_TILE = "EPSG:32633", 500_000, 6_650_000, 500, 100, 10_000


def seconds(folder: Path, tiles_a_side: int) -> float:
    """For square tiles of metre pixels in UTM, under plots in degrees that do not line up with them."""
    random, predictions = np.random.default_rng(0), []
    for row, column in np.ndindex(tiles_a_side, tiles_a_side):
        path, place = folder / f"{row}-{column}.tif", (1, 0, WEST + column * TILE, 0, -1, NORTH - row * TILE)
        rasterio.open(path, "w", "GTiff", TILE, TILE, 1, UTM, rasterio.Affine(*place), "uint8").close()
        corners = random.uniform(0, TILE - 2, (OBJECTS_A_TILE, 2))
        found = Detections(np.hstack([corners, corners + 2]), np.ones(len(corners)), np.zeros(len(corners), int))
        predictions.append(Prediction(path.name, (TILE, TILE), found, path, locate(place, UTM, TILE, TILE)))
    area = shapely.box(WEST, NORTH - tiles_a_side * TILE, WEST + tiles_a_side * TILE, NORTH)
    seeds = random.uniform(area.bounds[:2], area.bounds[2:], (PLOTS_A_TILE * len(predictions), 2))
    plots = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds))), area)
    features = [{"geometry": plot.__geo_interface__} for plot in reprojected(plots, UTM, WGS84)]
    (folder / "plots.geojson").write_text(json.dumps({"features": features}))

    began = time.process_time()
    zones = Zones.read(folder / "plots.geojson", None, None, {UTM})
    deque(counted_in_zones(predictions, zones, CountTable(folder / "counts.csv", ["tree"])), maxlen=0)
    return time.process_time() - began


if __name__ == "__main__":
    print("| Rasters | Zones | Objects | CPU seconds |\n|---|---|---|---|")
    for side in (3, 10):
        with tempfile.TemporaryDirectory() as name:
            taken = seconds(Path(name), side)
        print(f"| {side**2} | {side**2 * PLOTS_A_TILE:,} | {side**2 * OBJECTS_A_TILE:,} | {taken:.1f} |")
