"""Time reading photos, and measure memory on large rasters: python -m benchmarks.reading FOLDER [--sides N N]

FOLDER holds photos. Times are CPU time on one thread. Each raster is made in a temporary folder, and read in a fresh
process as overlapping windows, row by row, from three threads. Memory is read from /proc, so it needs Linux.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import Image, ImageOps

from motes.io.images import find_images, image_size, open_image
from motes.io.reader import Window

TILE, STEP = 2048, 1792
LAYOUTS = {"tiled": {"tiled": True}, "striped": {}}


def milliseconds(read, paths):
    def once():
        start = time.process_time()
        for path in paths:
            read(path)
        return time.process_time() - start

    return min(once() for _ in range(3)) * 1000 / len(paths)


def decode(path):
    return open_image(path).read()


def pillow_decode(path):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image))


def pillow_size(path):
    with Image.open(path) as image:
        return image.size, image.getexif().get(0x0112)


def time_photos(paths):
    print("| ImageJob | Motes, ms | Peer | Peer, ms | Ratio |\n|---|---:|---|---:|---:|")
    for job, ours, peer, theirs in (
        ("Decode a photo", decode, "OpenCV", cv2.imread),
        ("Decode a photo", decode, "Pillow", pillow_decode),
        ("Read its upright size", image_size, "Pillow", pillow_size),
    ):
        first, second = milliseconds(ours, paths), milliseconds(theirs, paths)
        print(f"| {job} | {first:.3f} | {peer} | {second:.3f} | {second / first:.2f} |", flush=True)


def write_raster(path, side, options):
    """RGB with a short period, which compresses to almost nothing."""
    rows = np.resize(np.arange(250, dtype=np.uint8), (3, 256, side))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.1, 0, 500_000, 0, -0.1, 5_000_000)}
    options = {"compress": "ZSTD", "zstd_level": 1, **place, **options}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype=np.uint8, **options) as out:
        for top in range(0, side, 256):
            out.write(rows[:, : side - top], window=((top, min(top + 256, side)), (0, side)))


def scan(path, plain):
    """Peak megabytes and CPU seconds, for Motes or for `plain` rasterio at its defaults."""
    side, _ = image_size(path)
    starts = [*range(0, side - TILE, STEP), side - TILE]
    windows = [Window(left, top, TILE, TILE) for top in starts for left in starts]
    start = time.process_time()
    if plain:
        with rasterio.open(path) as dataset:
            for window in windows:
                cv2.merge(dataset.read(window=rasterio.windows.Window(*window)))
    else:
        with open_image(path) as picture, ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda window: picture.read(window).values.shape, windows))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak[1]) / 1024, time.process_time() - start


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_rasters(sides):
    print("\n| Raster | Motes, MB | rasterio, MB | Ratio | Motes, s | rasterio, s |\n|---|---:|---:|---:|---:|---:|")
    for layout, options in LAYOUTS.items():
        for side in sides:
            with tempfile.TemporaryDirectory() as folder:
                apart(write_raster, path := Path(folder, "a.tif"), side, options)
                (ours, our_time), (theirs, their_time) = apart(scan, path, False), apart(scan, path, True)
            figures = f"{ours:.0f} | {theirs:.0f} | {theirs / ours:.1f} | {our_time:.1f} | {their_time:.1f}"
            print(f"| {side:,} px square, {layout} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--sides", type=int, nargs="*", default=[10_000, 40_000])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    time_photos(find_images(arguments.folder)[: arguments.photos])
    measure_rasters(arguments.sides)


if __name__ == "__main__":
    main()
