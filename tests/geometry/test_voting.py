import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from motes.geometry.nms import nms
from motes.geometry.voting import box_voting, lowest_voter


def clusters(seed, count):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 40, (8, 2))[random.integers(8, size=count)] + random.normal(0, 1.5, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(8, 12, (count, 2))]).astype(np.float32)
    return boxes, random.random(count, np.float32) ** 2, random.integers(2, size=count)


def settled(boxes, scores, labels, threshold):
    given = (x[scores >= lowest_voter(threshold)] for x in (boxes, scores, labels))
    boxes, scores, labels = given
    kept = nms(boxes, scores, labels, 0.5)
    kept = kept[scores[kept] >= threshold]
    return box_voting(boxes, scores, labels, kept, 0.5), scores[kept]


@given(st.integers(0, 1000), st.integers(0, 120))
def test_a_box_is_the_mean_of_those_that_it_removed_by_score(seed, count):
    boxes, scores, labels = clusters(seed, count)
    kept = nms(boxes, scores, labels, 0.5)
    overlaps = box_iou(*[torch.from_numpy(boxes).double()] * 2).numpy()
    left = np.ones(count, bool)
    for row, found in zip(kept, box_voting(boxes, scores, labels, kept, 0.5), strict=True):
        removed = left & (overlaps[row] > 0.5) & (labels == labels[row])
        voters, left = removed & (scores >= max(scores[row] / 3, 0.05)), left & ~removed
        expected = np.average(boxes[voters], 0, scores[voters]) if voters.any() else boxes[row]
        assert found == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 1000), st.floats(0.01, 0.9))
def test_a_box_is_the_same_at_any_threshold_that_keeps_it(seed, threshold):
    boxes, scores = settled(*clusters(seed, 120), 0)
    np.testing.assert_allclose(settled(*clusters(seed, 120), threshold)[0], boxes[scores >= threshold], atol=1e-5)


def test_a_box_that_is_not_finite_has_no_vote():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [0, 0, np.nan, 10]], np.float32)
    found = box_voting(boxes, np.array([0.6, 0.4, 0.5]), np.zeros(3, int), np.array([0]), 0.5)
    assert found[0] == pytest.approx([0.4, 0, 10.4, 10])
