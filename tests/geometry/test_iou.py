import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from motes.geometry.iou import Neighbours, Shapes


def random_boxes(rng, count):
    """In whole pixels, so that many start on the same line, and from 1 to 200 pixels wide."""
    corner = rng.integers(-30, 30, (count, 2))
    return np.hstack([corner, corner + np.exp(rng.uniform(0, 5.3, (count, 2))).astype(int)]), rng.integers(0, 2, count)


@given(st.integers(0, 9999), st.integers(0, 300), st.sampled_from([0, 0.25, 0.5]), st.booleans())
def test_lists_each_overlapping_pair_once(seed, count, iou, within):
    rng = np.random.default_rng(seed)
    a, a_groups = random_boxes(rng, count)
    b, b_groups = (a, a_groups) if within else random_boxes(rng, 200)
    shared = (np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])).clip(min=0).prod(2)
    union = (a[:, 2:] - a[:, :2]).prod(1)[:, None] + (b[:, 2:] - b[:, :2]).prod(1) - shared
    expected = shared * (shared >= iou * union) * (a_groups[:, None] == b_groups)

    listed = np.zeros(shared.shape)
    for i, j, areas in Neighbours(
        Shapes.of(a, a_groups), None if within else Shapes.of(b, b_groups), iou
    ).intersections():
        np.add.at(listed, (i, j), areas)

    assert np.array_equal(
        np.triu(listed + listed.T) if within else listed, np.triu(expected, 1) if within else expected
    )


def test_one_wild_box_does_not_make_neighbours_of_all():
    corner = np.random.default_rng(0).uniform(0, 100_000, (50_000, 2))
    boxes = np.vstack([np.hstack([corner, corner + 20]), [[-1e30, -1e30, 1e30, 1e30]]])
    assert Neighbours(Shapes.of(boxes, np.zeros(len(boxes), int))).count < 3 * len(boxes)
