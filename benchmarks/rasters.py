"""What tiling costs: python -m benchmarks.rasters [memory] [tiling] [--device cuda] [--quick]

memory  the peak of `motes predict` on a GeoTIFF of 10,000 and then 40,000 px a side, paved with drone photos (Linux)
tiling  AP on the drone set with each photo whole, and cut into tiles

MOTES_DATA holds the drone set, visdrone/.
"""

import re
import sys
import tempfile
import time
from itertools import cycle, product
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image

import motes
from benchmarks.common import Interpreter, data, hardware, make_parser, print_table
from motes.datasets.discovery.loading import open_dataset
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.workflows.evaluate import LOWEST_SCORE

BLOCK = 512


def pave(path, side, photos):
    """A tiled, JPEG-compressed GeoTIFF in UTM whose every block is part of a photo."""
    blocks = cycle([np.asarray(Image.open(photo))[-BLOCK:, :BLOCK].transpose(2, 0, 1) for photo in photos[:37]])
    layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": "jpeg", "photometric": "ycbcr"}
    place = rasterio.Affine(0.05, 0, 500_000, 0, -0.05, 5_000_000)
    with rasterio.open(path, "w", "GTiff", side, side, 3, "EPSG:32633", place, "uint8", **layout) as raster:
        for top, left in product(range(0, side, BLOCK), repeat=2):
            block = next(blocks)[:, : side - top, : side - left]
            raster.write(block, window=((top, top + block.shape[1]), (left, left + block.shape[2])))


def predict_alone(model, device, path):
    """In a fresh process: the peak resident megabytes, the seconds and the number of objects."""
    start, path = time.perf_counter(), Path(path)
    summary = motes.predict(path, model, out=path.with_suffix(".gpkg"), device=device, keep_results=False).tally
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(peak[1]) / 1024, time.perf_counter() - start, summary.objects


def memory(options, dataset):
    def rows():
        peaks = []
        for side in options.sides or ((6_000, 16_000) if options.quick else (10_000, 40_000)):
            with tempfile.TemporaryDirectory() as folder:
                pave(path := Path(folder, "paved.tif"), side, [sample.path for sample in dataset.split("val")])
                peak, seconds, objects = Interpreter(sys.executable, folder).call(
                    "benchmarks.rasters:predict_alone", model=options.model, device=options.device, path=path
                )
            peaks.append(peak)
            yield f"{side:,}", peak, peak / peaks[0], seconds, f"{objects:,}"

    print_table("A raster to a GeoPackage", ["Side, px", "Peak MB", "Over the first", "Seconds", "Objects"], rows())


def tiling(options, dataset):
    detector, samples = motes.load(options.model, options.device), dataset.split("val")
    samples = samples[:: options.every or (4 if options.quick else 1)]

    def scored(tile):
        results = detector.stream([sample.path for sample in samples], LOWEST_SCORE, tile=tile, multi_label=True)
        summary = score(samples, [result.detections for result in results], dataset.classes, PROTOCOLS["dense"]).summary
        return np.array([summary["AP"], summary["AP50"]])

    whole = scored(4096)
    scores = {"Whole": whole} | {f"{tile} px": scored(tile) for tile in (1024, 640)}
    rows = [(name, *(f"{x:.2f}" for x in row), *(f"{x:+.2f}" for x in row - whole)) for name, row in scores.items()]
    print_table(f"{len(samples)} drone photos", ["Tiles", "AP", "AP50", "AP change", "AP50 change"], rows)


def main():
    parser = make_parser(__doc__, {"memory": memory, "tiling": tiling})
    parser.add_argument("--model", type=lambda path: Path(path).resolve(), help="default: the bundled one")
    parser.add_argument("--sides", type=int, nargs="+", help="of the rasters")
    parser.add_argument("--every", type=int, metavar="N", help="score every Nth photo")
    options = parser.parse_args()
    print(hardware(options.device))
    for table in options.tables:
        table(options, open_dataset(data("visdrone")))


if __name__ == "__main__":
    main()
