from dataclasses import replace

import pytest
import torch

import motes
from motes.checkpoint.weights import BUNDLED, WEIGHTS
from motes.models.registry import PRESETS, describe, from_description
from motes.models.serialization import build, load_model
from motes.models.transfer import resize_into, transfer
from motes.training.auto_config import prepare
from motes.training.run import Request
from motes.utils.errors import MotesError
from tests.made import plain_card

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("model", "settings", "weights"),
    [
        (None, {}, "open-s"),
        ("mote-convnext", {"ldm": "true", "license": "Ours."}, "open-s"),
        (None, {"license": "CC BY 4.0"}, "open-s"),
        ("mote-mobilenet", {}, "open-n"),
        ("mote-convnext", {"pretrained": "false"}, None),
        (None, {"pretrained": "false"}, None),
        (None, {"recipe": "paper", "imgsz": "96"}, None),
        (None, {"hidden": "16"}, None),
        (None, {"backbone": "resnet10t"}, None),
        ("mote-s", {}, None),
        ("bundled", {"license": "Ours."}, "drone-s"),
        (None, {"hidden": "16", "pretrained": "true"}, "drone-s"),
        ("mote-m", {"pretrained": "true"}, "drone-s"),
    ],
)
def test_a_model_takes_the_terms_of_its_starting_weights_and_research_terms_only_on_request(
    scenes, model, settings, weights
):
    run, network = prepare(motes.open_dataset(scenes), Request(model, settings=settings), CPU)
    source, card = load_model(WEIGHTS[weights].file) if weights else (None, None)
    assert run.card.license == "; ".join(filter(None, [settings.get("license"), card and card.license]))
    assert ("research" in run.card.license.lower()) == (weights == "drone-s")
    assert not source or torch.equal(next(network.parameters()), next(source.parameters()))


@pytest.mark.parametrize(
    ("settings", "frozen"),
    [({}, True), ({"freeze": "none"}, False), ({"backbone_lr_scale": 0.5}, False), ({"pretrained": False}, False)],
)
def test_a_trained_backbone_is_frozen_on_a_cpu_unless_told_otherwise(scenes, settings, frozen):
    _, network = prepare(motes.open_dataset(scenes), Request("mote-convnext", settings=settings), CPU)
    assert {x.requires_grad for x in network.body.backbone.parameters()} == {not frozen}


def test_trained_weights_cannot_change_their_backbone(scenes):
    with pytest.raises(MotesError, match="are for the backbone convnext_atto"):
        prepare(motes.open_dataset(scenes), Request("open-s", settings={"backbone": "resnet10t"}), CPU)


def test_the_shipped_weights_fit_in_20_mb():
    assert sum(file.stat().st_size for file in {weights.file for weights in WEIGHTS.values()}) < 20e6


def test_asking_for_weights_that_do_not_exist_is_refused(scenes):
    with pytest.raises(MotesError, match="no backbone with pretrained weights"):
        prepare(motes.open_dataset(scenes), Request("dernet-s", settings={"pretrained": "true"}), CPU)


@pytest.mark.parametrize("bands", [1, 5])
def test_a_network_of_other_bands_sees_a_grey_image_as_its_source_did(bands):
    source, source_card = load_model(BUNDLED)
    card = plain_card(bands, source_card.classes, architecture=source_card.architecture)
    target = build(card).eval()
    assert transfer(source, source_card, target, card) == 1
    grey = torch.randn(1, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        *(x(grey.repeat(1, n, 1, 1)) for x, n in ((target, bands), (source, 3))), atol=1e-3, rtol=1e-3
    )


def test_a_widened_network_starts_with_its_sources_answers_and_a_cut_one_has_its_weights():
    source, card = load_model(BUNDLED)
    narrow = from_description(card.architecture)
    wide = PRESETS["mote-m"].build(3, 10).eval()
    resize_into(source, wide)
    images = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(wide(images), source(images), atol=1e-3, rtol=1e-3)
    resize_into(wide, cut := narrow.build(3, 10))
    torch.testing.assert_close(cut.state_dict(), source.state_dict())


def test_random_weights_are_never_frozen(scenes):
    settings = {"backbone": "resnet10t", "frozen": "true"}
    with pytest.raises(MotesError, match="random weights"):
        prepare(motes.open_dataset(scenes), Request("dyfrdet-r18", settings=settings), CPU)


def test_towers_that_widen_with_the_classes_are_not_taken_for_class_rows():
    names = [str(number) for number in range(80)]
    old = plain_card(3, names, architecture=describe(PRESETS["yolo11-n"]))
    new = replace(old, classes=tuple(reversed(names)))
    source, target = build(old), build(new)
    assert transfer(source, old, target, new) == 1
    torch.testing.assert_close(target.head.class_towers.state_dict(), source.head.class_towers.state_dict())
    assert torch.equal(target.head.classifiers[0].weight, source.head.classifiers[0].weight.flip(0))
