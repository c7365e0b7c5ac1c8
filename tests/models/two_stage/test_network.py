"""The presets, as narrow copies. The contract test has them whole."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from motes.geometry.candidates import candidates_above
from motes.models.families.dyfrdet import PRESETS, RECIPES
from motes.models.network import IGNORED, PADDING, Targets
from motes.models.two_stage.network import DECOUPLENET
from motes.nn.folding import fold
from motes.training.config import TrainConfig, apply_settings
from motes.utils.errors import MotesError
from tests.models.batches import IMAGES, START, TARGETS
from tests.models.contract import exports_faithfully, keeps_the_contract
from tests.overfit import overfit

END = torch.tensor(1.0)
# Between them, each on the box kind that it was not made for, these hold every part.
CROSSED = [("dyfrdet-r50", True), ("dyfrdet-r50-sac", True), ("dyfrdet-r50-obb", False)]


def narrow(name, **changes):
    design = PRESETS[name]
    backbone = DECOUPLENET if design.backbone == DECOUPLENET else "test_resnet"
    return replace(design, backbone=backbone, width=16, hidden=16, **changes)


def built(name, oriented, **changes):
    torch.manual_seed(0)
    return narrow(name, **changes).build(4, 2, oriented)


def terms_of(network, targets):
    torch.manual_seed(0)
    return network.loss(IMAGES, targets, END)


@pytest.mark.parametrize(("name", "oriented"), [CROSSED[0], CROSSED[2]])
def test_a_preset_keeps_the_contract_on_the_other_box_kind(name, oriented, tmp_path):
    keeps_the_contract(narrow(name), oriented, tmp_path)


def test_anchors_sac_imitation_and_turned_boxes_export(tmp_path):
    design = narrow("faster-rcnn-r50", sac=True, imitation=True, bin_samples=1)
    exports_faithfully(design, True, tmp_path)


@pytest.mark.parametrize("name", PRESETS)
def test_every_weight_learns_from_an_image_of_2000_objects_beside_an_empty_one(name):
    network = built(name, "obb" in name)
    scale = torch.tensor([128, 64, 8, 8, 3.0 * network.oriented])
    rectangles = torch.rand(2000, 5) * scale + torch.tensor([0, 0, 1, 1, 0])
    for x in network.parameters():  # Layers that start at zero hide those before them.
        x.data += 0.01 * torch.randn_like(x)
    if network.config.imitation:
        network.heads[0].imitation.written += 1
    loss = sum(terms_of(network, Targets(torch.zeros(2000).long(), rectangles, torch.arange(2000) % 2)).values())
    loss.backward()
    assert loss.isfinite()
    assert [key for key, x in network.named_parameters() if not 0 < x.grad.abs().sum() < torch.inf] == []


@pytest.mark.parametrize(("name", "oriented"), CROSSED)
def test_padding_means_nothing_and_ignored_regions_teach_nothing(name, oriented):
    network = built(name, oriented)
    padded = TARGETS._replace(labels=torch.tensor([0, 1, PADDING, PADDING]))
    moved = padded._replace(rectangles=torch.cat([TARGETS.rectangles[:2]] * 2))
    torch.testing.assert_close(terms_of(network, padded), terms_of(network, moved))
    everything = Targets(torch.arange(2), torch.tensor([[64.0, 32, 300, 300, 0]] * 2), torch.full((2,), IGNORED))
    assert not any(terms_of(network, everything).values())


@pytest.mark.parametrize(("name", "oriented"), CROSSED[:2])
def test_a_step_takes_nothing_from_the_host(name, oriented):
    """Which a CUDA graph cannot hold. Single numbers travel as a kernel's arguments."""

    class OnlyMeta(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
            assert all(x.is_meta or not x.ndim for x in tensors), function
            return function(*arguments, **options or {})

    network = built(name, oriented, cascade=1).to("meta")
    images, progress, *columns = (x.to("meta") for x in (IMAGES, START, *TARGETS[:3]))
    with OnlyMeta():
        assert network.loss(images, Targets(*columns), progress)["box"].is_meta


@pytest.mark.parametrize(("name", "oriented"), [("dyfrdet-r50", False), ("dyfrdet-r50-sac", True)])
def test_boxes_stay_in_float32_under_half_precision(name, oriented):
    network = built(name, oriented, cascade=1).to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        terms = terms_of(network, TARGETS)
    sum(terms.values()).backward()
    assert all(term.dtype == torch.float32 and term.isfinite() for term in terms.values())
    half = fold(network).half()
    found = half.candidates(half.scan(IMAGES[:1, :, :32, :32].half()), 0.01)
    assert len(found.scores)
    assert all(x.dtype == torch.float32 for x in (found.rectangles, found.scores, found.uncertainty))


@pytest.mark.parametrize("name", ["dyfrdet-r50", "dyfrdet-r50-obb"])
def test_an_image_without_likely_proposals_gives_nothing(name):
    network = built(name, "obb" in name, least_objectness=0.99).eval()
    found = network.candidates(network.scan(IMAGES), 0.0)
    assert found.rectangles.shape == (0, 4 + network.oriented)
    assert not any(x.any() for x in network(IMAGES))


@pytest.mark.parametrize(("side", "rows"), [(64, 64), (512, 2000), (800, 2000), (1600, 8000)])
def test_proposals_follow_the_size_of_the_image(side, rows):
    network = built("dyfrdet-r18", False).eval().to("meta")
    assert network(torch.zeros(1, 4, side, side, device="meta"))[1].shape == (1, rows, 2)


def test_the_switches_give_the_four_rows_of_table_2():
    costs = set()
    for band in ("none", "dynamic"):
        for ldm in (False, True):
            network = apply_settings({"band": band, "ldm": ldm}, TrainConfig(), narrow("dyfrdet-r18"))[1].build(3, 2)
            assert network.uncertain == ldm
            costs.add(sum(x.numel() for x in network.parameters()))
    assert len(costs) == 4


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_freeze_only_what_is_pretrained(name):
    preset = "dyfrdet-decouplenet-obb" if "decouplenet" in name else "dyfrdet-r50"
    recipe, design = apply_settings({"recipe": name}, TrainConfig(), PRESETS[preset])
    assert recipe.pretrained == design.frozen == (preset == "dyfrdet-r50")
    assert not any(design.frozen for design in PRESETS.values())


@pytest.mark.parametrize("setting", ["width=12", "cascade=4", "proposals=0", "head_lr_scale=nan", "sac=true"])
def test_bad_settings_are_refused(setting):
    key, value = setting.split("=")
    with pytest.raises(MotesError, match=key):
        apply_settings({key: value}, TrainConfig(), PRESETS["dyfrdet-decouplenet-obb"])


def test_candidates_are_those_of_forward_when_some_proposals_are_unlikely():
    network = built("dyfrdet-r18", False).eval()
    scanned = network.scan(IMAGES)
    network.config = replace(network.config, least_objectness=scanned[-1].quantile(0.97).sigmoid().item())
    found = network.candidates(scanned, 0.01)
    assert 0 < len(found.scores) < 100
    torch.testing.assert_close(found, candidates_above(network(IMAGES), 0.01))


# AdamW, since Muon takes seconds a step on the wide presets' layers.
WIDE = {"optimizer": "adamw", "lr": 0.0015}
PRETRAINED = WIDE | {"pretrained": True, "frozen": True, "backbone_lr_scale": 0.1}
LEARNING = {
    "dyfrdet-r18": (80, {"pretrained": True}),
    "dyfrdet-r50": (90, PRETRAINED),
    "dyfrdet-r50-sac": (90, PRETRAINED),
    "dyfrdet-r50-obb": (110, PRETRAINED),
    "dyfrdet-decouplenet-obb": (120, WIDE),
    "faster-rcnn-r50": (70, PRETRAINED),
}


@pytest.mark.learning
@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_learns_a_handful_of_real_images(name, real_data, tmp_path):
    steps, settings = LEARNING[name]
    assert overfit(name, real_data, tmp_path, steps, "obb" in name, batch=2, **settings) >= 90
