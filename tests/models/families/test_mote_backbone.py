import timm
import torch

from motes.models.backbones import convnext
from motes.models.backbones.timm_backbone import TimmBackbone
from motes.models.families.mote_backbone import Lateral
from motes.models.registry import PRESETS, describe
from motes.models.serialization import build
from motes.models.transfer import transfer
from motes.nn.folding import fold
from tests.made import plain_card


def test_the_convnext_computes_what_timms_does_with_the_same_weights(monkeypatch):
    torch.manual_seed(0)
    reference = timm.create_model(convnext.TIMM_NAME, features_only=True, in_chans=2)
    for parameter in reference.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    monkeypatch.setattr(TimmBackbone, "load_pretrained", lambda x: x.layers.load_state_dict(reference.state_dict()))
    ours, images = convnext.ConvNeXtAtto(2), torch.randn(1, 2, 64, 96)
    ours.load_pretrained()
    torch.testing.assert_close(ours(images), reference(images))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    with torch.no_grad():
        torch.testing.assert_close(ours(images), reference(images), atol=1e-4, rtol=1e-4)


def test_a_lateral_folds_into_one_convolution():
    torch.manual_seed(0)
    lateral, x = Lateral(6, 4), 3 + 5 * torch.randn(2, 6, 4, 4)
    lateral(x)
    torch.testing.assert_close(fold(lateral)(x), lateral.eval()(x))


def test_a_new_class_starts_with_the_objectness_score_and_a_known_one_with_its_own():
    architecture = describe(PRESETS["mote-convnext"])
    old, new = (plain_card(3, names, architecture=architecture) for names in (["a"], ["b", "a"]))
    source, target, codes = build(old), build(new), torch.randn(1, 48, 2, 2)
    torch.nn.init.normal_(source.head.classifiers[0].weight)
    transfer(source, old, target, new)
    objectness = source.head.objectness_logits(0, codes.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    torch.testing.assert_close(
        target.head.classify(0, codes), torch.cat([objectness, source.head.classify(0, codes)], 1)
    )
