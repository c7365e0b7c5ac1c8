import pytest
import torch
from torch.nn import functional as F

from motes.nn.layout import local_mean


@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_a_local_mean_is_a_padded_average_that_never_asks_torch_to_pad(monkeypatch, side, stride):
    x, pool = torch.randn(2, 4, 7, 10, requires_grad=True), F.avg_pool2d
    expected = pool(x, side, stride, side // 2, count_include_pad=False)
    monkeypatch.setattr(F, "avg_pool2d", lambda maps, side, stride: pool(maps, side, stride))
    found = local_mean(x.contiguous(memory_format=torch.channels_last), side, stride)
    torch.testing.assert_close(*((y, torch.autograd.grad(y.square().sum(), x)) for y in (found, expected)))
    assert found.is_contiguous(memory_format=torch.channels_last)
