"""Greedy non-maximum suppression (NMS), exact and nearly linear in the number of boxes."""

from typing import Any

import numpy as np

from motes.geometry.arrays import Array, library, nonzero, positions, precise
from motes.geometry.iou import Neighbours, Shapes
from motes.utils.fast_paths import NMS_KERNEL

_PAIRS_PER_BOX, _FREE_PAIRS = 4, 8192  # Past this, resolving the best boxes first costs less than listing every pair.
_ROUNDS = 32
_CUDA_KERNEL_LIMIT = 50_000  # torchvision's kernel needs N * N / 8 bytes.


def nms(boxes: Array, scores: Array, labels: Array, iou: float, corners: Array | None = None) -> Array:
    """Drop each box whose IoU with a kept, better box of its class is above `iou`.

    Takes numpy arrays, or torch tensors on any device. Of equal scores the earlier row is the better.
    A box with a coordinate that is not finite is dropped.

    Args:
        boxes: (N, 4) x1, y1, x2, y2.
        scores: (N,).
        labels: (N,) integers from 0.
        corners: (N, 4, 2) for oriented boxes, which `boxes` then encloses.

    Returns:
        The rows that are kept, by descending score, as the same kind of array.
    """
    xp = library(boxes)
    if xp is not np and boxes.device.type == "cpu":
        boxes, scores, labels = (precise(tensor.detach()).numpy() for tensor in (boxes, scores, labels))
        corners = None if corners is None else precise(corners.detach()).numpy()
        return xp.from_numpy(nms(boxes, scores, labels, iou, corners))
    order = xp.argsort(-scores, stable=True)
    finite = xp.isfinite(boxes)
    if not finite.all():
        order = order[finite.all(1)[order]]
    suited = xp is not np and boxes.is_cuda and corners is None and 0 < len(order) <= _CUDA_KERNEL_LIMIT
    if suited and kernel_works(boxes.device):
        with NMS_KERNEL.trying(boxes.device):
            return order[_with_torchvision(boxes[order], labels[order], iou)]
    return order[_greedy(Shapes.of(boxes[order], labels[order], None if corners is None else corners[order]), iou)]


def kernel_works(device: Any) -> bool:
    """Whether to use torchvision's kernel, which is missing if torchvision was built for another device than torch."""

    def kept(on_device: bool) -> list[Array]:
        import torch

        starts, labels = np.random.default_rng(0).uniform(0, 40, (200, 2)), np.arange(200) % 2
        boxes = np.hstack([starts, starts + 10])
        if on_device:
            return [_with_torchvision(torch.tensor(boxes, device=device), torch.tensor(labels, device=device), 0.5)]
        return [torch.tensor(_greedy(Shapes.of(boxes, labels, None), 0.5))]

    return NMS_KERNEL.is_wanted() and NMS_KERNEL.proves(device, lambda: kept(True), lambda: kept(False), 0, key="nms")


def _with_torchvision(boxes: Array, labels: Array, iou: float) -> Array:
    from torchvision.ops import nms

    boxes = precise(boxes)  # Classes are moved apart, which would round float32 coordinates.
    return nms(boxes + labels[:, None] * (boxes.max() - boxes.min() + 1), -precise(positions(boxes)), iou)


def _greedy(shapes: Shapes, iou: float) -> Array:
    """The rows to keep of `shapes`, which run from best to worst."""
    xp = library(shapes.areas)
    rows = positions(shapes.areas)
    neighbours = Neighbours(shapes, iou=iou)
    if not neighbours.count:
        return rows
    if neighbours.count <= _FREE_PAIRS + _PAIRS_PER_BOX * len(rows):
        i, j = overlapping_pairs(neighbours, shapes, shapes, iou)
        kept = _survivors(rows, xp.minimum(i, j), xp.maximum(i, j))
        if kept is not None:
            return kept
    # The best quarter has a sixteenth of the pairs, and what it keeps removes most of the others at one pair each.
    split = len(rows) // 4
    head = _greedy(shapes[:split], iou)
    winners, rest = shapes[head], shapes[split:]
    alive = rows[split:] >= 0
    alive[overlapping_pairs(Neighbours(winners, rest, iou), winners, rest, iou)[1]] = False
    tail = rows[split:][alive]
    return xp.concatenate([head, tail[_greedy(shapes[tail], iou)]])


def overlapping_pairs(neighbours: Neighbours, a: Shapes, b: Shapes, iou: float) -> tuple[Array, Array]:
    """The rows of `a` and `b` whose IoU is above `iou`."""
    firsts, seconds = [a.groups[:0]], [b.groups[:0]]
    for i, j, shared in neighbours.intersections():
        above = nonzero(shared / (a.areas[i] + b.areas[j] - shared) > iou)
        firsts.append(i[above])
        seconds.append(j[above])
    xp = library(a.areas)
    return xp.concatenate(firsts), xp.concatenate(seconds)


def _survivors(rows: Array, better: Array, worse: Array) -> Array | None:
    """The rows that survive, given every overlapping pair, or None if a chain of overlaps is too long to follow.

    In each round the boxes that no better box still overlaps are kept, and suppress those that they overlap.
    """
    alive = rows >= 0
    for _ in range(_ROUNDS):
        if not len(better):
            return rows[alive]
        safe = rows >= 0
        safe[worse] = False
        alive[worse[safe[better]]] = False
        undecided = nonzero(alive[better] & alive[worse])
        better, worse = better[undecided], worse[undecided]
    return None


def overlaps_any(boxes: np.ndarray, others: np.ndarray, iou: float) -> np.ndarray:
    """Whether each of (N, 4) boxes has an IoU above `iou` with any of (M, 4) `others`."""
    a, b = (Shapes.of(each, np.zeros(len(each))) for each in (boxes, others))
    return np.isin(np.arange(len(a)), overlapping_pairs(Neighbours(a, b, iou), a, b, iou)[0])
