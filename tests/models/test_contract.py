"""What every preset must do, horizontal and oriented."""

import json

import pytest
import torch

from motes.models.file import load_model, save_model
from motes.models.network import IGNORED, PADDING, Targets
from motes.models.presets import PRESETS, describe
from motes.nn.folding import fold
from tests.made import plain_card

IMAGES = torch.randn(2, 4, 64, 96, generator=torch.Generator().manual_seed(0))
RECTANGLES = torch.tensor([[20.0, 20, 12, 9, 0], [60, 30, 2, 1, 0], [50, 40, 60, 30, 0], [80, 50, 20, 20, 0]])
TARGETS = Targets(torch.tensor([0, 0, 1, 1]), RECTANGLES, torch.tensor([0, 1, 1, IGNORED]))
START = torch.tensor(0.0)


@pytest.fixture(params=[(name, oriented) for name in PRESETS for oriented in (False, True)], ids=str)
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


def test_a_batch_without_objects_teaches_only_background(network):
    terms = network.loss(IMAGES, TARGETS._replace(labels=torch.full((4,), PADDING)), START)
    sum(terms.values()).backward()
    assert terms["box"] == 0 < terms["class"]
    assert all(x.grad is None or x.grad.isfinite().all() for x in network.parameters())


def test_mixed_precision_gives_nearly_the_same_loss(network):
    with torch.autocast("cpu", torch.bfloat16):
        mixed = sum(network.loss(IMAGES, TARGETS, START).values())
    torch.testing.assert_close(mixed, sum(network.loss(IMAGES, TARGETS, START).values()), rtol=0.15, atol=0)


def test_a_capturable_step_never_reads_a_value(network):
    """Tensors on the meta device have shapes but no values, so whatever would wait for a GPU fails here."""
    assert network.capturable
    targets = Targets(*(column.to("meta") for column in TARGETS))
    loss = sum(network.to("meta").loss(IMAGES.to("meta"), targets, START.to("meta")).values())
    loss.backward()
    assert next(network.parameters()).grad.is_meta


def test_folded_candidates_are_the_dense_predictions_above_the_threshold(network):
    network.loss(IMAGES, TARGETS, START)
    rectangles, scores = network.eval()(IMAGES)
    ranked = scores.flatten().sort(descending=True).values
    gap = (ranked[20:200] - ranked[21:201]).argmax() + 20
    threshold = (ranked[gap] + ranked[gap + 1]).item() / 2
    image, cell, label = torch.nonzero(scores >= threshold, as_tuple=True)
    expected = torch.column_stack([image, label, scores[image, cell, label], rectangles[image, cell]])

    folded = fold(network)
    found = folded.candidates(folded.scan(IMAGES), threshold)
    rows = torch.column_stack([found.images, found.labels, found.scores, found.rectangles])
    assert rows.shape == expected.shape == (gap + 1, 8 if network.oriented else 7)
    assert (rows[None] - expected[:, None]).abs().amax(2).amin(1).max() < 5e-3


def test_a_saved_model_gives_the_same_predictions(network, tmp_path):
    network.loss(IMAGES, TARGETS, START)
    card = plain_card(4, "ab", architecture=describe(network.architecture), oriented=network.oriented)
    save_model(tmp_path / "m.safetensors", network.to(memory_format=torch.channels_last), card)
    loaded, loaded_card = load_model(tmp_path / "m.safetensors")
    assert json.loads(loaded_card.to_json()) == json.loads(card.to_json())
    assert loaded.architecture == network.architecture
    torch.testing.assert_close(loaded(IMAGES), network.eval()(IMAGES), atol=1e-3, rtol=1e-4)
