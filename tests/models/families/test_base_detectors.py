"""PicoDet, RTMDet-R2 and RT-DETR: their sizes, their plug-ins, their recipes, and that they learn."""

import pytest
import timm
import torch

from motes.models.backbones.timm_backbone import load_pretrained
from motes.models.families.picodet import geometric_mean
from motes.models.registry import PRESETS
from motes.nn import LGE, WDG, SpectralHaarGate, fold
from motes.training.config import TrainConfig, apply_settings
from motes.utils.errors import MotesError
from tests.models.batches import IMAGES, START, TARGETS
from tests.overfit import overfit

# Millions of parameters, as each detector's authors give them, and the classes that they count with.
PUBLISHED = {
    "picodet-s": (1.18, 80),
    "picodet-l": (5.80, 80),
    "rtmdet-r2-t": (6.19, 15),
    "rtmdet-r2-s": (11.17, 15),
    "rtdetr-r18": (20, 80),
    "rtdetr-r50": (42, 80),
    "d2rtdetr-r50": (43.1, 80),
}
SMALL = {
    "picodet-s": {"backbone": "lcnet_035", "neck_width": 16},
    "rtmdet-r2-t": {"path_depth": 0},
    "rtdetr-r18": {"hidden": 32},
}


def changed(preset, **settings):
    return apply_settings(settings, TrainConfig(), PRESETS[preset])[1]


@pytest.mark.parametrize("name", PUBLISHED)
def test_sizes_are_within_3_percent_of_their_authors(name):
    millions, classes = PUBLISHED[name]
    with torch.device("meta"):
        network = PRESETS[name].build(3, classes, name.startswith("rtmdet"))
    assert sum(x.numel() for x in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.03)


@pytest.mark.parametrize(
    ("name", "counts"), [("picodet-s", (2, 4, 1)), ("rtmdet-r2-t", (2, 2, 1)), ("rtdetr-r18", (4, 3, 1))]
)
def test_every_plug_in_is_in_place_learns_and_folds(name, counts):
    torch.manual_seed(0)
    network = changed(name, **SMALL[name], wdg=True, lge=True, fdhead=True).build(4, 2)
    with torch.no_grad():
        for weights in network.parameters():
            weights += torch.randn_like(weights) / 50
    blocks = [[x for x in network.modules() if isinstance(x, kind)] for kind in (WDG, LGE, SpectralHaarGate)]
    assert tuple(map(len, blocks)) == counts
    sum(network.loss(IMAGES, TARGETS, START).values()).backward()
    assert all(any(x.grad.any() for x in block.parameters()) for kind in blocks for block in kind)
    with torch.no_grad():
        torch.testing.assert_close(fold(network)(IMAGES), network.eval()(IMAGES), atol=1e-3, rtol=1e-3)


def test_a_backbone_with_gates_takes_pretrained_weights_for_the_blocks_that_are_left(monkeypatch):
    create = timm.create_model

    def as_if_trained(name, pretrained=False, **options):
        model = create(name, **options)
        for weights in model.parameters() if pretrained else ():
            torch.nn.init.constant_(weights, 7)
        return model

    monkeypatch.setattr(timm, "create_model", as_if_trained)
    network = changed("picodet-s-der", **SMALL["picodet-s"]).build(4, 2)
    load_pretrained(network)
    backbone = network.body.backbone
    gates = {x for block in backbone.modules() if isinstance(block, WDG) for x in block.parameters()}
    assert gates
    assert all((x == 7).all() != (x in gates) for x in backbone.parameters())


def test_picodets_score_is_a_geometric_mean_even_at_the_extremes():
    first, second = torch.cartesian_prod(*[torch.tensor([-200.0, -9, -1, 0, 2, 30, 200])] * 2).requires_grad_().T
    logits = geometric_mean(first, second)
    torch.testing.assert_close(logits.sigmoid(), (first.sigmoid() * second.sigmoid()).sqrt(), atol=1e-6, rtol=2e-4)
    assert all(x.isfinite().all() for x in (logits, *torch.autograd.grad(logits.sum(), (first, second))))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("picodet-s", "backbone", "resnet18"),
        ("picodet-s", "neck_width", 10**6),
        ("rtmdet-r2-t", "wdg_strides", "2,4"),
        ("rtdetr-r18", "queries", 0),
        ("rtdetr-r18", "hidden", 100),
        ("rtdetr-r18", "l1_weight", "nan"),
    ],
)
def test_bad_keys_are_named(name, key, value):
    with pytest.raises(MotesError, match=key):
        changed(name, **{key: value})


@pytest.mark.parametrize(
    ("name", "recipe"),
    [*((x, x) for x in ("picodet-s", "picodet-l")), ("rtmdet-r2-s", "rtmdet"), ("rtdetr-r50", "rtdetr")],
)
def test_a_recipe_changes_the_training_and_not_the_network(name, recipe):
    training, architecture = apply_settings({"recipe": recipe}, TrainConfig(), PRESETS[name])
    assert architecture == PRESETS[name]
    assert training.optimizer != TrainConfig().optimizer


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "oriented", "steps", "settings"),
    [
        ("picodet-s", False, 150, {}),
        ("rtmdet-r2-t", True, 140, {}),
        ("rtdetr-r18", False, 80, {"queries": 40, "denoising": 24}),
    ],
    ids=str,
)
def test_each_family_learns_a_handful_of_real_images(name, oriented, steps, settings, real_data, tmp_path):
    assert overfit(name, real_data, tmp_path, steps, oriented, **settings) >= 90
