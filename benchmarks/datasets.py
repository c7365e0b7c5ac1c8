"""How long a large dataset takes to open, and how that grows.

    python benchmarks/datasets.py [--images 100000 1000000] [--formats yolo coco voc csv] [--peer PYTHON]

Each image is a link to one JPEG and has ten boxes. Every run is a fresh process that finds the files in the system's
cache. `--peer` is a Python that has Ultralytics, which opens the YOLO dataset without its label cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

WIDTH, HEIGHT, BOXES = 640, 480, 10
IMAGES_A_FOLDER = 50_000  # File systems limit the links to one file.
NAMES = ["car", "person", "boat"]

MEASURE = """
import resource, sys, time
{setup}
began, cpu = time.perf_counter(), time.process_time()
count = {call}
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
print(count, time.perf_counter() - began, time.process_time() - cpu, peak)
"""
MOTES = MEASURE.format(
    setup="from motes.datasets.discovery.loading import open_dataset", call="len(open_dataset(sys.argv[1]).samples)"
)
PEER = MEASURE.format(
    setup="import os; os.environ['YOLO_OFFLINE'] = 'true'; from ultralytics.data import YOLODataset",
    call=f"len(YOLODataset(sys.argv[1] + '/images', data={{'names': dict(enumerate({NAMES})), 'channels': 3}}))",
)


def make(root: Path, count: int, format: str) -> None:
    rng = np.random.default_rng(0)
    images, records = [], []
    for index in range(count):
        folder, name = f"{index // IMAGES_A_FOLDER}", f"{index // IMAGES_A_FOLDER}/{index:07}"
        if index % IMAGES_A_FOLDER == 0:
            for kind in ("images", "labels"):
                (root / kind / folder).mkdir(parents=True)
            Image.new("RGB", (WIDTH, HEIGHT)).save(original := root / f"images/{name}.jpg")
        else:
            (root / f"images/{name}.jpg").hardlink_to(original)
        rows = rng.integers((0, 0, 0, 4, 4), (len(NAMES), WIDTH - 40, HEIGHT - 40, 40, 40), (BOXES, 5)).tolist()
        if format == "yolo":
            fractions = (
                (c, (x + w / 2) / WIDTH, (y + h / 2) / HEIGHT, w / WIDTH, h / HEIGHT) for c, x, y, w, h in rows
            )
            text = "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in fractions)
            (root / f"labels/{name}.txt").write_text(text)
        elif format == "voc":
            element = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>\n"  # noqa: E501
            text = "".join(element.format(NAMES[c], x + 1, y + 1, x + w, y + h) for c, x, y, w, h in rows)
            (root / f"labels/{name}.xml").write_text(f"<annotation>\n{text}</annotation>\n")
        elif format == "csv":
            records.append("".join(f"{name}.jpg,{NAMES[c]},{x},{y},{w},{h}\n" for c, x, y, w, h in rows))
        else:
            images.append({"id": index, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT})
            records.append(json.dumps([{"image_id": index, "category_id": c, "bbox": box} for c, *box in rows])[1:-1])
    if format == "yolo":
        (root / "data.yaml").write_text(f"train: images\nnames: {NAMES}\n")
    elif format == "csv":
        (root / "boxes.csv").write_text("image,label,x,y,w,h\n" + "".join(records))
    elif format == "coco":
        head = json.dumps({"images": images, "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)]})
        (root / "boxes.json").write_text(f'{head[:-1]}, "annotations": [{",".join(records)}]}}')


def measure(python: str, code: str, root: Path, count: int) -> list[float]:
    """Seconds, seconds of CPU and peak megabytes."""
    output = subprocess.run([python, "-c", code, root], check=True, capture_output=True, text=True).stdout
    found, *figures = map(float, output.splitlines()[-1].split())
    assert found == count
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=["yolo", "coco", "voc", "csv"], default=["yolo"])
    parser.add_argument("--peer")
    arguments = parser.parse_args()
    print("| Format | Images | Motes, s | CPU, s | Peak, MB | Ultralytics, s | Ratio |\n|---|--:|--:|--:|--:|--:|--:|")
    for format in arguments.formats:
        for count in arguments.images:
            with tempfile.TemporaryDirectory() as folder:
                make(Path(folder), count, format)
                seconds, cpu, peak = measure(sys.executable, MOTES, Path(folder), count)
                peer = (
                    measure(arguments.peer, PEER, Path(folder), count)[0]
                    if arguments.peer and format == "yolo"
                    else None
                )
            beside = f"{peer:.1f} | {peer / seconds:.1f}x" if peer else "- | -"
            print(f"| {format} | {count:,} | {seconds:.1f} | {cpu:.1f} | {peak:.0f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
