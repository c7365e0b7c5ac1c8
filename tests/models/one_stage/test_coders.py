import math

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from motes.geometry.oriented import rectangle_to_corners
from motes.models.one_stage.coders import DistributionCoder, GrowingCoder, OrientedCoder


def test_distribution_focal_loss_is_cross_entropy_with_the_two_nearest_bins():
    logits = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
    left, top, right, bottom = distances = (1.25, 3.0, 7.5, 0.1)
    truth = torch.tensor([(right - left) / 2, (bottom - top) / 2, left + right, top + bottom, 0])
    chances = logits.log_softmax(1)
    expected = -sum(
        (1 - d % 1) * row[int(d)] + d % 1 * row[int(d) + 1] for row, d in zip(chances, distances, strict=True)
    )
    torch.testing.assert_close(DistributionCoder(16).penalty(logits.flatten(), truth), expected / 4)


def test_a_sharp_distribution_decodes_to_its_bins():
    logits = 50 * torch.nn.functional.one_hot(torch.tensor([1, 2, 5, 4]), 16).flatten().float()
    assert DistributionCoder(16).decode(logits).tolist() == pytest.approx([2, 1, 6, 6])


@given(st.floats(-0.9, 0.9), st.floats(-0.9, 0.9), st.floats(0.25, 100), st.floats(0.25, 100))
@example(0.9, -0.9, 0.25, 0.25)
def test_growing_bins_describe_a_speck_beside_the_cell_and_a_box_of_a_hundred_cells(x, y, width, height):
    """The loss's gradient at any logits is their distribution less the one that it asks for."""
    coder, truth = GrowingCoder(10), torch.tensor([x, y, width, height, 0])
    flat = (0.2 * torch.arange(10.0)).repeat(4).requires_grad_()
    wanted = 0.1 - 4 * torch.autograd.grad(coder.penalty(flat, truth), flat)[0]
    best = flat.detach() + wanted.clamp(min=1e-12).log()
    torch.testing.assert_close(coder.decode(best), truth[:4], atol=2e-3, rtol=1e-4)


@given(st.floats(-4, 4), st.floats(0.5, 20), st.floats(0.5, 20))
@example(math.pi / 4, 2, 2)
@example(math.pi / 4, 8, 2)
@example(-math.pi / 4 + 3e-4, 8, 2)
@example(math.radians(30), 5, 5)
def test_the_parameters_without_loss_decode_to_the_true_outline(angle, width, height):
    stretch = math.log(width / height) / 2
    elongation = [stretch * math.cos(2 * angle), stretch * math.sin(2 * angle)]
    grain = [math.cos(4 * angle), math.sin(4 * angle)]
    parameters = torch.tensor([[0.3, -1, math.log(math.sqrt(width * height) / 3), *elongation, *grain]])
    truth, coder = torch.tensor([[0.3, -1, width, height, angle]]), OrientedCoder()
    assert coder.penalty(parameters, truth) < 1e-4
    torch.testing.assert_close(coder.compare(parameters, truth)[1], truth[:, 2:4], rtol=1e-4, atol=0)
    apart = torch.cdist(*(rectangle_to_corners(x)[0] for x in (coder.decode(parameters), truth)))
    assert apart.amin(0).max() < 0.02
