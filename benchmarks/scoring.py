"""Time COCO scoring of 1,600 images with 500 detections each: python -m benchmarks.scoring [--images N]

Every tool starts from its own structures in memory and runs on one thread. The peers' time covers matching and
accumulating only, not indexing the results. A peer that is not installed is left out.
"""

import argparse
import contextlib
import importlib.util
import io
import os
import pkgutil
import time
from pathlib import Path

import numpy as np

from motes.datasets.dataset import Annotations, Sample
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score
from motes.geometry.detections import Detections
from tests.evaluation.scenes import as_coco, percent

CLASSES, OBJECTS, DETECTIONS = 10, 70, 500
PEERS = {
    "pycocotools": ("pycocotools.coco:COCO", "pycocotools.cocoeval:COCOeval"),
    "faster_coco_eval": ("faster_coco_eval:COCO", "faster_coco_eval:COCOeval_faster"),
    "hotcoco": ("hotcoco:COCO", "hotcoco:COCOeval"),
}


def drone_scenes(images):
    """As crowded as VisDrone. Half of the detections lie near an object, and the closer ones score higher."""
    rng = np.random.default_rng(0)
    samples, results = [], []
    for image in range(1, images + 1):
        corner, size = rng.uniform(0, 1000, (OBJECTS, 2)), np.exp(rng.normal(3, 0.6, (OBJECTS, 2)))
        boxes, labels = np.hstack([corner, corner + size]), rng.integers(0, CLASSES, OBJECTS)
        truth = Annotations(boxes, labels, rng.random(OBJECTS) < 0.02, areas=size.prod(1))
        samples.append(Sample(Path(f"{image}.jpg"), f"{image}.jpg", (1100, 1100), truth, source_id=image))
        source, astray = rng.integers(0, OBJECTS, DETECTIONS), rng.random(DETECTIONS) < 0.5
        error = rng.uniform(-0.25, 0.25, (DETECTIONS, 4)) * rng.random((DETECTIONS, 1))
        shift = astray[:, None] * np.tile(rng.normal(0, 100, (DETECTIONS, 2)), 2)
        found = boxes[source] + error * np.tile(size[source], 2) + shift
        scores = rng.random(DETECTIONS) * np.where(astray, 0.4, 1 - 4 * abs(error).max(1))
        results.append(Detections(found, scores, labels[source]))
    return samples, results


def time_motes(samples, results):
    start = time.process_time()
    metrics = score(samples, results, [str(label) for label in range(CLASSES)], PROTOCOLS["coco"])
    return time.process_time() - start, metrics.summary["AP"]


def time_peer(name, samples, results):
    index, evaluator = (pkgutil.resolve_name(entry) for entry in PEERS[name])
    dataset, found = as_coco(samples, results, CLASSES)
    with contextlib.redirect_stdout(io.StringIO()):
        if name == "pycocotools":
            truth = index()
            truth.dataset = dataset
            truth.createIndex()
        else:
            truth = index(dataset)
        evaluation = evaluator(truth, truth.loadRes(found), "bbox")
        start = time.process_time()
        evaluation.evaluate()
        evaluation.accumulate()
    return time.process_time() - start, percent(np.asarray(evaluation.eval["precision"])[..., 0, -1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1600)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"
    scenes = drone_scenes(arguments.images)
    ours, precision = time_motes(*scenes)
    print("| Scorer | CPU seconds | Times Motes | AP |\n|---|---:|---:|---:|")
    print(f"| Motes | {ours:.2f} | 1.0 | {precision:.6f} |", flush=True)
    for name in filter(importlib.util.find_spec, arguments.peers):
        seconds, precision = time_peer(name, *scenes)
        print(f"| {name.replace('_', '-')} | {seconds:.2f} | {seconds / ours:.1f} | {precision:.6f} |", flush=True)


if __name__ == "__main__":
    main()
