"""The loss of the default networks leads downhill, for horizontal and oriented boxes."""

import pytest
import torch

from motes.models.registry import PRESETS
from tests.models.batches import IMAGES, START, TARGETS


@pytest.fixture(params=[(name, oriented) for name in ("mote-s", "dernet-s") for oriented in (False, True)], ids=str)
def network(request):
    torch.manual_seed(0)
    return PRESETS[request.param[0]].build(4, 2, request.param[1])


def test_the_loss_reaches_the_first_layer_and_the_boxes_improve(network):
    """The class term need not fall: its soft targets rise as the boxes improve."""
    optimiser, losses = torch.optim.Adam(network.parameters(), 3e-4), []
    for _ in range(24):
        terms = network.loss(IMAGES, TARGETS, START)
        losses.append(terms["box"].item())
        optimiser.zero_grad()
        sum(terms.values()).backward()
        optimiser.step()
    assert all(x.grad is None or x.grad.isfinite().all() for x in network.parameters())
    assert next(network.parameters()).grad.any()
    assert sum(losses[-4:]) < 0.8 * sum(losses[:4])


def test_mixed_precision_gives_nearly_the_same_loss(network):
    with torch.autocast("cpu", torch.bfloat16):
        mixed = sum(network.loss(IMAGES, TARGETS, START).values())
    torch.testing.assert_close(mixed, sum(network.loss(IMAGES, TARGETS, START).values()), rtol=0.15, atol=0)
