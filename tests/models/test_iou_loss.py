import numpy as np
import pytest
import torch
from torchvision import ops

from motes.geometry.detections import Detections
from motes.models.iou_loss import overlap


@pytest.mark.parametrize(
    ("kind", "oracle"), [("iou", ops.box_iou), ("giou", ops.generalized_box_iou), ("ciou", ops.complete_box_iou)]
)
def test_overlap_equals_torchvision(kind, oracle):
    a, b = torch.rand(2, 300, 4, generator=torch.Generator().manual_seed(0)) * 20 + 0.5
    expected = oracle(*(ops.box_convert(x, "cxcywh", "xyxy") for x in (a, b))).diagonal()
    torch.testing.assert_close(overlap(a[:, :2] - b[:, :2], a[:, 2:], b[:, 2:], kind), expected, atol=1e-5, rtol=0)


def test_detections_index_like_an_array():
    found = Detections(np.arange(12.0).reshape(3, 4), np.array([0.9, 0.2, 0.6]), np.array([1, 0, 1]), ("a", "b"))
    assert found[found.scores > 0.5].names.tolist() == ["b", "b"]
    assert found[found.names == "a"].scores.tolist() == [0.2]
    assert found[-1].boxes.tolist() == [[8, 9, 10, 11]]
    assert [len(one) for one in found] == [1, 1, 1]
    assert found[:0].boxes.shape == Detections.empty().boxes.shape == (0, 4)
    assert len(Detections.concatenate([found, found[1:]])) == 5


def test_detections_refuse_columns_of_different_lengths():
    with pytest.raises(ValueError, match="N of everything"):
        Detections(np.zeros((2, 4)), np.zeros(1), np.zeros(2, int))
