"""Time non-maximum suppression on one CPU thread: python -m benchmarks.suppression"""

import time
import timeit
from functools import partial

import numpy as np
import torch
from torchvision.ops import batched_nms

from motes.geometry.nms import nms
from motes.geometry.oriented import enclosing, rectangle_to_corners

IOU = 0.5
PEER_LIMIT = 100_000  # torchvision's time grows with the square of the boxes.
# Boxes, boxes in a cluster, and the image's side.
CASES = (
    (300, 10, 1500),
    (3000, 10, 1500),
    (30_000, 5, 2000),
    (30_000, 30, 2000),
    (100_000, 1, 1000),
    (10**6, 1, 10**5),
)


def candidates(count, members, side):
    """Rectangles, scores and labels of ten classes, in clusters around objects of about 25 pixels."""
    rng = np.random.default_rng(0)
    owner = rng.integers(0, count // members, count)
    sizes = 25 * np.exp(rng.normal(0, 0.5, (count, 2)))[owner] * rng.uniform(0.85, 1.15, (count, 2))
    centres = rng.uniform(0, side, (count, 2))[owner] + sizes * rng.normal(0, 0.06, (count, 2))
    rectangles = np.column_stack([centres, sizes, rng.uniform(0, np.pi, count)[owner]])
    return rectangles.astype(np.float32), rng.random(count, np.float32), rng.integers(0, 10, count)[owner]


def milliseconds(function, *arguments):
    return 1000 * min(timeit.repeat(partial(function, *arguments), timer=time.process_time, repeat=3, number=1))


def main():
    torch.set_num_threads(1)
    print("| Boxes | In a cluster | Motes, ms | torchvision, ms | Times Motes | Motes on oriented boxes, ms |")
    print("|---:|---:|---:|---:|---:|---:|")
    for count, members, side in CASES:
        rectangles, scores, labels = candidates(count, members, side)
        boxes = enclosing(rectangle_to_corners(rectangles * np.float32([1, 1, 1, 1, 0])))
        corners = rectangle_to_corners(rectangles)
        ours = milliseconds(nms, boxes, scores, labels, IOU)
        oriented = milliseconds(nms, enclosing(corners), scores, labels, IOU, corners)
        peer = "- | -"
        if count <= PEER_LIMIT:
            theirs = milliseconds(batched_nms, *map(torch.from_numpy, (boxes, scores, labels)), IOU)
            peer = f"{theirs:.1f} | {theirs / ours:.1f}"
        print(f"| {count:,} | {members} | {ours:.1f} | {peer} | {oriented:.1f} |", flush=True)


if __name__ == "__main__":
    main()
