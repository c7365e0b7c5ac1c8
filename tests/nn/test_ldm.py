import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from motes.nn.dyfrdet.ldm import LDM, ambiguity_weight, ldm_loss
from tests.nn.dyfrdet_equations import omega

COORDINATE = st.tuples(st.floats(-5, 5), st.floats(0.05, 1), st.floats(-5, 5))


@given(st.lists(COORDINATE, min_size=4, max_size=5))
def test_the_loss_is_equations_10_to_12(coordinates):
    mean, sigma, target = torch.tensor(coordinates, dtype=torch.float64).T
    weight, found = omega(sigma.max().item()), ldm_loss(mean, sigma, target).item()
    assert math.isclose(ambiguity_weight(sigma).item(), weight)
    eleven = sum((x - mu) ** 2 / s**2 + math.log(s**2) for mu, s, x in coordinates)
    assert math.isclose(found, weight * eleven / 4, abs_tol=1e-9)
    surprise = -torch.distributions.Normal(mean, sigma).log_prob(target) - math.log(2 * math.pi) / 2
    assert math.isclose(found, weight * surprise.sum().item() / 2, abs_tol=1e-9)


def test_claiming_doubt_gains_nothing_through_the_weight():
    sigma = torch.full((4,), 0.9, requires_grad=True)
    ldm_loss(torch.zeros(4), sigma, torch.full((4,), 0.9)).backward()
    assert sigma.grad.abs().max() < 1e-6


def test_sigma_learns_the_noise_of_each_kind_of_label():
    torch.manual_seed(0)
    head, kinds = LDM(2, coordinates=2, hidden=16), torch.eye(2)
    means, noises = torch.tensor([[1.0, -1.0], [0.0, 0.5]]), torch.tensor([[0.1, 0.3], [0.7, 0.2]])
    optimiser = torch.optim.Adam(head.parameters(), 5e-3)
    for _ in range(250):
        optimiser.zero_grad()
        ldm_loss(*head(kinds), means + noises * torch.randn(512, 2, 2)).mean().backward()
        optimiser.step()
    torch.testing.assert_close(head(kinds), (means, noises), atol=0.04, rtol=0)


def test_any_leading_shape_gives_float32_in_mixed_precision():
    head = LDM(6, coordinates=5, hidden=8)
    for leading in ((0,), (2, 3)):
        with torch.autocast("cpu", torch.bfloat16):
            mean, sigma = head(torch.randn(*leading, 6))
        assert mean.shape == sigma.shape == (*leading, 5)
        assert mean.dtype == sigma.dtype == torch.float32
        assert ldm_loss(mean, sigma, mean).shape == leading
