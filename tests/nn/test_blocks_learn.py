"""The papers' blocks start near the identity, and then every part of them learns and responds to its input."""

import pytest
import torch
from torch.nn import functional as F

from motes.models.network import Targets
from motes.models.registry import PRESETS
from motes.nn import D2FM, LDM, LGE, LGEW, WDG, D2FMConfig, D2FMConv, DyFrFPN, SpectralHaarGate, dilation_maps, ldm_loss
from motes.training.config import TrainConfig, apply_settings
from motes.training.init_weights import starting_point
from motes.training.optimizer import Muon, optimizer_for
from motes.training.run import Request

EVERY_BLOCK = {"band": "dynamic", "suppress_from": 0, "ldm": True, "d2fm": "hierarchy", "d2fm_width": 16}
BOXES = [[30.0, 40, 6, 8, 0], [80, 70, 60, 44, 0], [90, 20, 14, 10, 0], [50, 80, 80, 70, 0]]
TARGETS = Targets(torch.tensor([0, 0, 1, 1]), torch.tensor(BOXES), torch.tensor([0, 1, 1, 0]))


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def features(channels, side=24):
    return F.silu(torch.randn(2, channels, side, side))


def step(optimizer, loss):
    """Returns the gradient of each parameter."""
    gradients = torch.autograd.grad(loss, optimizer.parameters)
    optimizer.step(optimizer.flatten(gradients), torch.tensor(TrainConfig().lr))
    return dict(zip(optimizer.parameters, gradients, strict=True))


def idle(module, gradients):
    return [name for name, x in module.named_parameters() if not 0 < gradients[x].abs().sum() < torch.inf]


@pytest.fixture(scope="module")
def learnt():
    """A narrow YOLO with every block after four steps, its last gradients, and two images that differ in texture."""
    torch.manual_seed(0)
    settings = EVERY_BLOCK | {"widths": (8, 16, 32, 32, 32), "assigner": "local"}
    config, architecture = apply_settings(settings, TrainConfig(), PRESETS["yolo11-n-der"])
    network, images = architecture.build(3, 2), torch.randn(2, 3, 128, 128)
    images[1] = 5 * F.avg_pool2d(images[1], 9, 1, 4)
    optimizer = optimizer_for(network, config)
    for _ in range(4):
        gradients = step(optimizer, sum(network.loss(images, TARGETS, torch.tensor(0.5)).values()))
    return network, gradients, images


def calls(network, kind, images):
    """Each module of a kind with its first argument, for every call in a pass."""
    seen, modules = [], [x for x in network.modules() if isinstance(x, kind)]
    hooks = [x.register_forward_pre_hook(lambda block, given: seen.append((block, given[0]))) for x in modules]
    with torch.no_grad():
        network.scan(images)
    for hook in hooks:
        hook.remove()
    assert seen
    return seen


def test_every_parameter_gets_a_gradient(learnt):
    network, gradients, _ = learnt
    # With one orientation and one scale, as the paper counts them, LGE's softmaxes have nothing to choose between.
    unused = [f"body.enhancers.{n}.bank.{kind}_logits" for n in range(3) for kind in ("scale", "orientation")]
    assert idle(network, gradients) == unused


def test_so_does_a_larger_filter_bank_and_the_two_stage_ldm():
    lge, ldm, x = LGE(8, 2, 2, learnable_filters=True), LDM(24, hidden=16), features(8)
    optimizer = Muon((both := torch.nn.ModuleList([lge, ldm])).parameters(), 0)
    for _ in range(3):
        gradients = step(optimizer, ldm_loss(*ldm(lge(x)), torch.randn(2, 8, 24, 4)).mean())
    assert idle(both, gradients) == []


def test_gates_vary_with_the_input(learnt):
    network, _, images = learnt
    for block, x in calls(network, WDG, images):
        assert block.gate(block.project(x)).sigmoid().std((2, 3)).min() > 0.02
    for block, x in calls(network, SpectralHaarGate, images):
        gains = block(x).norm(dim=(2, 3)) / x.norm(dim=(2, 3))
        assert (gains[0] - gains[1]).abs().max() > 1e-4


def test_bands_move_and_vary_with_the_input(learnt):
    network, _, images = learnt
    for block, maps in calls(network, DyFrFPN, images):
        for edges in block.edges(maps):
            assert (edges[:, 0] - 0.05).abs().max() > 1e-4
            assert ((edges[0] - edges[1]).abs().amax(1) > 1e-6).all()


def test_dilations_and_offsets_vary_with_the_input(learnt):
    network, _, images = learnt
    for dilations in dilation_maps(network, images):
        assert dilations.std((0, 2, 3)).min() > 1e-5
    for block, x in calls(network, D2FMConv, images):
        assert F.conv2d(x, block.shift[..., None, None]).std((0, 2, 3)).min() > 1e-5


@pytest.mark.parametrize("kind", [WDG, LGE, LGEW])
def test_a_residual_block_starts_as_the_identity(kind):
    assert kind(16)(x := features(16)).equal(x)


def test_the_other_blocks_start_as_close_to_it_as_their_papers_say():
    x = features(32)
    gains = SpectralHaarGate(32)(x) / x
    assert 1 == gains.min() < gains.max() < 1.5
    assert DyFrFPN([32])([x], progress=torch.tensor(0.6))[0].equal(x)


def test_a_new_d2fm_block_tells_its_taps_apart():
    """A block whose taps all attend alike is a blur, which gives the same result if its kernel is turned around."""
    block, x = D2FMConv(64), features(64, 12)
    with torch.no_grad():
        before = block(x)
        block.weight.copy_(block.weight.flip(2, 3))
        assert (block(x) - before).norm() > 0.5 * before.norm()


@pytest.mark.parametrize("model", ["drone-s", "mote-convnext"])
def test_d2fm_leaves_the_features_of_trained_weights_as_they_were(model):
    def options(**settings):
        return starting_point(Request(model, settings={"d2fm": "hierarchy", **settings})).architecture.encoding

    assert D2FM([8], options())([x := features(8, 6)])[0].equal(x)
    assert options(d2fm_residual="false") == D2FMConfig("hierarchy")


def test_a_bin_that_no_edge_can_cross_does_not_move_the_edge():
    """A flat map has only DC, which is suppressed wherever the edges are."""
    block = DyFrFPN([4])
    block([torch.ones(1, 4, 24, 24)])[0].square().mean().backward()
    assert block.predictors["4"].moves.bias.grad.abs().max() < 1e-6


def test_an_edge_with_no_bin_beyond_it_can_still_move():
    """On a side of 16 the last bin is 15, and the upper edge starts at 15.2."""
    block = DyFrFPN([4])
    block([features(4, 16)])[0].square().mean().backward()
    assert block.predictors["4"].moves.bias.grad.all()
