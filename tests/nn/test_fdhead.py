import pytest
import torch
from torch.testing import assert_close

from motes.nn import FDHead, fold
from tests.nn import equations
from tests.nn.checks import randomised


@pytest.mark.parametrize("form", [lambda head: head, fold], ids=["trainable", "folded"])
def test_regressing_chosen_cells_equals_the_dense_head(form):
    torch.manual_seed(0)
    head = randomised(FDHead((5, 6), 32, classes=3, box_channels=7)).eval()
    features = [torch.randn(2, 5, 8, 6), torch.randn(2, 6, 4, 3)]
    dense, head = equations.fd_head(head, *features), form(head)
    cells = torch.tensor([0, 1, 1]), slice(None), torch.tensor([3, 0, 2]), torch.tensor([1, 2, 0])
    for level, (logits, codes) in enumerate(head.maps(features)):
        assert_close((head.regress(level, codes[cells]), logits), (dense[level][0][cells], dense[level][1]))
        assert head.regress(level, codes[cells][:0]).shape == (0, 7)


def test_half_precision_head_regresses_in_float32_on_request():
    assert FDHead((4,), 16, 1).half().regress(0, torch.ones(2, 16)).dtype == torch.float32


def test_head_starts_at_its_priors():
    head = FDHead((4, 4), 16, classes=10, box_bias=0.25)
    assert_close(head.regress(1, torch.zeros(16)), torch.full((64,), 0.25))
    assert head.classify.bias.exp().sum().item() * 40 * 40 == pytest.approx(5)
