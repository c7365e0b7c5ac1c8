import torch
from torch.testing import assert_close

from motes.nn import LGE, log_gabor_filters
from tests.nn import equations


def test_filters_follow_equation_18():
    expected = torch.stack([torch.stack([equations.log_gabor(s, k, 4) for k in range(4)]) for s in range(3)])
    assert_close(log_gabor_filters(4, 3), expected)
    assert_close(LGE(2, 4, 3).bank.filters[0], expected.flatten(0, 1))


def test_default_filter_is_a_gradient_down_the_rows():
    v = torch.tensor([0.2296, 0.6065, 0.2296])
    assert_close(log_gabor_filters(1, 1)[0, 0], torch.stack([-v, 0 * v, v]), atol=1e-4, rtol=0)


def test_filters_are_trained_and_stored_only_on_request():
    assert "bank.filters" not in LGE(4).state_dict()
    assert LGE(4, 2, 3, learnable_filters=True).get_parameter("bank.filters").shape == (4, 6, 3, 3)
