import numpy as np
import pytest
import shapely
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from motes.geometry.iou import Shapes
from motes.geometry.nms import _greedy, _with_torchvision, nms, overlaps_any
from motes.geometry.oriented import enclosing, rectangle_to_corners


def clusters(seed, count, members=10, extent=300.0, offset=0.0):
    """Rectangles of very different sizes in clusters, with tied scores."""
    rng = np.random.default_rng(seed)
    owner = rng.integers(0, count // members + 1, count)
    centres = rng.uniform(0, extent, (count + 1, 2))[owner] + offset
    sizes = np.exp(rng.normal(2.5, 0.9, (count + 1, 2)))[owner] * rng.uniform(0.8, 1.2, (count, 2))
    angles = rng.uniform(-3, 3, count + 1)[owner] + rng.normal(0, 0.1, count)
    rectangles = np.column_stack([centres + sizes * rng.normal(0, 0.1, (count, 2)), sizes, angles])
    return rectangles.astype(np.float32), rng.integers(0, 50, count) / np.float32(50), rng.integers(0, 3, count)


def horizontal(rectangles):
    return np.hstack([rectangles[:, :2] - rectangles[:, 2:4] / 2, rectangles[:, :2] + rectangles[:, 2:4] / 2])


def by_torchvision(boxes, scores, labels, iou):
    order = np.argsort(-scores, stable=True)
    keep = np.zeros(len(order), bool)
    for label in set(labels.tolist()):
        rows = np.flatnonzero(labels[order] == label)
        keep[
            rows[
                torchvision.ops.nms(
                    torch.tensor(boxes[order[rows]]).double(), -torch.tensor(rows).double(), iou
                ).numpy()
            ]
        ] = True
    return order[keep].tolist()


@given(st.integers(0, 999), st.integers(0, 3000), st.sampled_from([0, 0.1, 0.5, 0.7, 1]), st.sampled_from([0, 1e5]))
def test_horizontal_boxes_equal_torchvision(seed, count, iou, offset):
    rectangles, scores, labels = clusters(seed, count, members=1 + seed % 60, offset=offset)
    boxes = horizontal(rectangles)
    assert nms(boxes, scores, labels, iou).tolist() == by_torchvision(boxes, scores, labels, iou)


@pytest.mark.parametrize("iou", [0.1, 0.5])
def test_oriented_boxes_equal_a_plain_loop_over_shapely(iou):
    rectangles, scores, labels = clusters(1, 400, extent=100, offset=40_000)
    corners = rectangle_to_corners(rectangles)
    polygons, kept = shapely.polygons(corners), []
    for row in np.argsort(-scores, stable=True):
        rivals = polygons[[other for other in kept if labels[other] == labels[row]]]
        shared = shapely.area(shapely.intersection(rivals, polygons[row]))
        if not (shared / (shapely.area(rivals) + polygons[row].area - shared) > iou).any():
            kept.append(row)
    assert nms(enclosing(corners), scores, labels, iou, corners).tolist() == kept


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize("count", [0, 1, 3000])
def test_tensors_give_what_arrays_give(device, oriented, count):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device}")
    rectangles, scores, labels = clusters(2, count, members=60)
    corners = rectangle_to_corners(rectangles) if oriented else None
    arrays = (enclosing(corners) if oriented else horizontal(rectangles), scores.astype(np.float32), labels, corners)
    *tensors, turned = (None if array is None else torch.tensor(array, device=device) for array in arrays)
    expected = nms(*arrays[:3], 0.5, corners).tolist()

    kept = nms(*tensors, 0.5, turned)

    assert (kept.device.type, kept.dtype, kept.tolist()) == (device, torch.int64, expected)
    # The two routes that a GPU takes also run on a CPU.
    order = tensors[1].argsort(descending=True, stable=True)
    assert order[_greedy(Shapes.of(tensors[0], tensors[2], turned)[order], 0.5)].tolist() == expected
    if count and not oriented and device != "mps":
        assert order[_with_torchvision(tensors[0][order], tensors[2][order], 0.5)].tolist() == expected


def test_a_suppressed_box_suppresses_nothing_however_long_the_chain():
    x = np.arange(3001.0)
    boxes = np.column_stack([x, 0 * x, x + 4, 0 * x + 4])
    assert nms(boxes, np.ones(len(x)), np.zeros(len(x), int), 0.5).tolist() == list(range(0, 3001, 2))


def test_a_pile_of_identical_boxes_leaves_the_first():
    boxes = np.tile(np.float32([5, 5, 9, 9]), (100_000, 1))
    assert nms(boxes, np.ones(len(boxes)), np.zeros(len(boxes), int), 0.5).tolist() == [0]


def test_an_overlap_equal_to_the_threshold_is_kept():
    assert len(nms(np.float32([[0, 0, 2, 2], [0, 0, 2, 1]]), np.ones(2), np.zeros(2, int), 0.5)) == 2


@pytest.mark.filterwarnings("error")
def test_broken_boxes_do_not_disturb_the_rest():
    boxes = [[0, 0, 9, 9], [np.nan, 0, 9, 9], [-np.inf, 0, np.inf, 9], [4, 4, 4, 4], [8, 8, 1, 1], [0, 0, 9, 8]]
    boxes += [[-1e30, -1e30, 1e30, 1e30]]
    assert nms(np.float32(boxes), np.ones(7), np.zeros(7, int), 0.5).tolist() == [0, 3, 4, 6]


def test_boxes_overlap_others_only_above_the_iou():
    boxes = np.array([[0.0, 0, 10, 10], [0, 0, 10, 4], [0, 0, 10, 2.5], [50, 50, 60, 60]])
    assert overlaps_any(boxes, boxes[:1], 0.25).tolist() == [True, True, False, False]
    assert overlaps_any(boxes, boxes[:0], 0.25).tolist() == [False] * 4
    assert overlaps_any(boxes[:0], boxes, 0.25).tolist() == []
