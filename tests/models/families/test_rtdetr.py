"""RT-DETR against transformers' whole model and loss, and on the input that those do not provide for."""

import re
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from motes.models.families.rtdetr.labels import Labels, Noised
from motes.models.families.rtdetr.loss import SetLoss, match
from motes.models.families.rtdetr.transformer import stored_name
from motes.models.network import IGNORED, PADDING, Targets
from motes.models.registry import PRESETS
from motes.nn import fold
from motes.utils.errors import MotesError
from tests.made import hasten_norms
from tests.models.batches import START

TINY = replace(PRESETS["rtdetr-r18"], backbone="test_resnet", hidden=32, decoder_depth=2, queries=20, denoising=7)
IMAGES = torch.randn(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


def scene(counts, extra=()):
    """`counts` objects in each image, and more rows of (image, x, y, width, height, label)."""
    rows = torch.rand(sum(counts), 6) * torch.tensor([0, 80, 48, 12, 12, 3]) + torch.tensor([0, 8, 8, 1, 1, 0])
    rows[:, 0] = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    rows = torch.cat([rows, torch.tensor(extra).view(-1, 6)])
    return Targets(rows[:, 0].long(), nn.functional.pad(rows[:, 1:5], (0, 1)), rows[:, 5].long())


@pytest.fixture
def network():
    """With no layer left at zero, where it would hide a mistake, and with the statistics of `IMAGES`."""
    torch.manual_seed(0)
    network = TINY.build(3, 3)
    with torch.no_grad():
        for weights in network.parameters():
            weights += torch.randn_like(weights) / 20
        hasten_norms(network)
        network(IMAGES)
    return network


def transformers_model(ours):
    """Their detector, made of our layers."""
    import transformers

    class Backbone(nn.Module):
        def forward(self, images, mask):
            return [(x, mask) for x in ours.backbone(images)[1:]]

    stub = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    sizes = {"d_model": 32, "encoder_hidden_dim": 32, "decoder_layers": 2, "num_queries": 20, "num_denoising": 7}
    theirs = transformers.RTDetrForObjectDetection(
        transformers.RTDetrConfig(backbone_config=stub, num_labels=3, **sizes)
    )
    model, decoder = theirs.model, theirs.model.decoder
    model.backbone, model.encoder_input_proj, model.encoder = Backbone(), ours.project, ours.transformer.encoder
    model.decoder_input_proj, model.enc_output = ours.remember, ours.propose
    model.enc_score_head, model.enc_bbox_head = ours.classifiers[0], ours.regressors[0]
    decoder.layers, decoder.query_pos_head = ours.transformer.decoder, ours.position
    decoder.class_embed, decoder.bbox_embed = ours.classifiers[1:], ours.regressors[1:]
    return theirs


@torch.no_grad()
def test_predictions_equal_those_of_transformers_model_folded_or_not(network):
    theirs = transformers_model(network.eval()).eval()(IMAGES)
    expected = torch.cat([theirs.pred_boxes * torch.tensor([96, 64, 96, 64]), 100 * theirs.logits.sigmoid()], 2)
    folded = fold(network)
    assert not any(isinstance(x, nn.BatchNorm2d) for x in folded.transformer.modules())
    for rectangles, scores in (network(IMAGES), folded(IMAGES), fold(folded)(IMAGES)):
        apart = (torch.cat([rectangles, 100 * scores], 2)[:, :, None] - expected[:, None]).abs().amax(3)
        assert max(apart.amin(1).max(), apart.amin(2).max()) < 5e-3


@torch.no_grad()
def test_the_loss_equals_transformers_own_given_the_same_noise(network, monkeypatch):
    from transformers.models.rt_detr import modeling_rt_detr as library

    theirs, targets = transformers_model(network).train(), scene([3, 3])
    torch.manual_seed(1)
    terms = network.loss(IMAGES, targets, START)
    torch.manual_seed(1)
    labels = Labels.of(targets, 2, 64, 96)
    noised, their_groups = Noised.of(labels, 7, 3), library.get_contrastive_denoising_training_group
    ours = network.class_queries(noised.classes), noised.boxes.logit(1e-5)
    monkeypatch.setattr(library, their_groups.__name__, lambda **given: (*ours, *their_groups(**given)[2:]))
    given = [{"boxes": boxes, "class_labels": classes} for boxes, classes in zip(*labels[:2], strict=True)]
    expected = dict.fromkeys(terms, 0)
    for name, term in theirs(IMAGES, labels=given).loss_dict.items():
        expected["denoising" if "_dn_" in name else "class" if "vfl" in name else "box"] += term
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=0)


def test_near_copies_move_by_under_half_a_side_and_far_ones_by_more():
    torch.manual_seed(0)
    boxes = torch.tensor([[[0.5, 0.5, 0.1, 0.2]], [[0, 0, 0, 0]]])
    noised = Noised.of(Labels(boxes, torch.zeros(2, 1).long(), [1, 0], torch.zeros(2, 0, 4)), 1000, 1000)
    moves = (noised.boxes[0, :, :2] - 0.5).abs() + (noised.boxes[0, :, 2:] - boxes[0, :, 2:]).abs() / 2
    moves, near = moves / boxes[0, :, 2:], noised.matches[0] == 0
    assert near.sum() == (~near).sum() == 1000
    assert 0.49 < moves[near].max() <= 0.5
    assert 0.9 < moves[~near].max() <= 1.001
    assert 0.2 < (noised.classes[0] != 0).float().mean() < 0.3
    assert not noised.real[1].any()
    assert (noised.matches[1] == -1).all()


def test_with_more_objects_than_queries_no_query_is_background_and_denoising_stays_bounded(network):
    targets = scene([500, 2])
    labels = Labels.of(targets, 2, 64, 96)
    matches = match(torch.randn(3, 2, 20, 3), torch.rand(3, 2, 20, 4), labels)
    assert [[len(row[row >= 0].unique()) for row in layer] for layer in matches] == [[20, 2]] * 3
    assert Noised.of(labels, 7, 3).boxes.shape == (2, 14, 4)
    assert all(term.isfinite() and term > 0 for term in network.loss(IMAGES, targets, START).values())


def test_only_a_matched_query_is_taught_inside_an_ignored_region_and_padding_is_nothing():
    rows = [(0, 20, 20, 8, 8, 1), (0, 24, 24, 40, 40, IGNORED), (1, 30, 30, 8, 8, PADDING)]
    labels = Labels.of(scene([0, 0], rows), 2, 100, 100)
    boxes = torch.tensor([[0.2, 0.2, 0.08, 0.08], [0.3, 0.3, 0.08, 0.08], [0.8, 0.3, 0.08, 0.08]]).expand(1, 2, 3, 4)
    logits = torch.zeros(1, 2, 3, 2, requires_grad=True)
    SetLoss().terms(logits, boxes, match(logits, boxes, labels), labels)[0].backward()
    assert logits.grad[0].sign().tolist() == [[[1, -1], [0, 0], [1, 1]], [[1, 1]] * 3]


def test_an_image_with_fewer_cells_than_queries_has_a_query_a_cell():
    network = replace(TINY, queries=300, denoising=0).build(5, 3)
    terms = network.loss(torch.randn(2, 5, 64, 96), scene([2, 0]), START)
    assert terms["box"] > terms["denoising"] == 0
    assert network.eval()(torch.zeros(1, 5, 32, 64))[0].shape == (1, 32 + 8 + 2, 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_keeps_boxes_and_losses_in_float32(network, dtype):
    with torch.autocast("cpu", dtype):
        terms = network.loss(IMAGES, scene([3, 1]), START)
    assert all(term.isfinite() and term.dtype == torch.float32 for term in terms.values())
    found = fold(network).to(dtype)(IMAGES.to(dtype))
    assert all(values.isfinite().all() and values.dtype == torch.float32 for values in found)


def test_the_stored_names_of_transformers_layers_are_pinned(network):
    names = [name for name in network.state_dict() if name.startswith("transformer.")]
    layers = {re.sub(r"\d+", "#", name).removeprefix("transformer.").rpartition(".")[0] for name in names}
    attention = [f"self_attention.{part}" for part in ("query", "key", "value", "output")]
    attention += ["self_norm", "expand", "reduce", "last_norm"]
    crossing = ["cross_norm", *(f"cross_attention.{part}" for part in ("offsets", "shares", "value", "output"))]
    fusion = ["first", "second", "third", "blocks.#.first", "blocks.#.second"]
    normed = ["lateral.#", "shrink.#", *(f"{path}.#.{part}" for path in ("top_down", "bottom_up") for part in fusion)]
    assert layers == {
        *(f"encoder.global.#.#.{part}" for part in attention),
        *(f"encoder.{layer}.{part}" for layer in normed for part in ("conv", "norm")),
        *(f"decoder.#.{part}" for part in attention + crossing),
    }
    assert len(names) == len(network.transformer._names)


def test_a_renamed_layer_keeps_its_stored_name_or_is_refused():
    assert stored_name("decoder.0.self_attn.out_proj.bias") == stored_name("decoder.0.self_attn.o_proj.bias")
    assert stored_name("decoder.0.fc1.weight") == stored_name("decoder.0.mlp.fc1.weight")
    with pytest.raises(MotesError, match="qkv_proj"):
        stored_name("decoder.0.self_attn.qkv_proj.weight")


def test_deformable_attention_starts_with_its_points_spread_out():
    offsets = TINY.build(3, 3).state_dict()["transformer.decoder.0.cross_attention.offsets.bias"]
    assert offsets.view(8, 3, 4, 2)[0, 0].tolist() == [[1, 0], [2, 0], [3, 0], [4, 0]]


def test_what_it_cannot_do_is_said_in_a_line(monkeypatch):
    with pytest.raises(MotesError, match="horizontal boxes only"):
        TINY.build(3, 3, oriented=True)
    with pytest.raises(MotesError, match="needs a ResNet"):
        replace(TINY, backbone="lcnet_035", plugins=replace(TINY.plugins, wdg=True)).build(3, 3)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MotesError, match=r"pip install .*\[rtdetr\]"):
        TINY.build(3, 3)
