import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.ops import FeaturePyramidNetwork, deform_conv2d

from motes.models.backbones.decouplenet import DecoupleNet, Strips
from motes.models.backbones.switchable import DetectoRSBackbone, SwitchableConv
from motes.models.backbones.timm_backbone import TimmBackbone
from motes.models.registry import PRESETS
from motes.models.two_stage.pyramid import Pyramid
from motes.utils.errors import MotesError


def parameters(module):
    return sum(x.numel() for x in module.parameters())


def shaken(module):
    for x in module.parameters():
        x.data += 0.2 * torch.randn_like(x)
    return module


@pytest.mark.parametrize("stride", [1, 2])
def test_sac_equals_its_definition(stride):
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 6, 3, stride, 1, bias=False)
    start = plain.weight.detach().clone()
    sac, images = shaken(SwitchableConv(plain)), torch.randn(2, 4, 9, 12, requires_grad=True)

    def moments(weight):
        return weight.mean((1, 2, 3), keepdim=True), (weight.var((1, 2, 3), keepdim=True) + 1e-5).sqrt()

    (mean, spread), (shift, gain), layers = moments(sac.weight), moments(start), sac.steering
    weight = gain * (sac.weight - mean) / spread + shift
    x = images + layers.before(F.adaptive_avg_pool2d(images, 1))
    local = F.avg_pool2d(x, 5, 1, 2) / F.avg_pool2d(torch.ones_like(x), 5, 1, 2)
    near = deform_conv2d(x, layers.near(local), weight, stride=stride, padding=1)
    far = deform_conv2d(x, layers.far(local), weight + sac.difference, stride=stride, padding=3, dilation=3)
    y = layers.switch(local) * near + (1 - layers.switch(local)) * far
    both = sac(images), y + layers.after(F.adaptive_avg_pool2d(y, 1))
    torch.testing.assert_close(*both, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.sum(), [images, *sac.parameters()]) for out in both)
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=1e-3)


def test_a_pretrained_resnet_computes_the_same_with_sac_and_silent_feedback(monkeypatch):
    torch.manual_seed(0)
    plain, ours = shaken(TimmBackbone("test_resnet", 3)).eval(), DetectoRSBackbone("test_resnet", 3, False, True).eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: plain.layers)
    ours.load_pretrained()
    images = torch.randn(1, 3, 64, 96)
    expected = plain(images)
    feedback = [torch.zeros_like(x) for x in expected[1:]]
    for found in (ours(images), ours(images, feedback)):
        assert all((a - b).abs().max() <= 1e-4 * b.abs().max() for a, b in zip(found, expected, strict=True))
    feedback[1] += 1
    changed = [not torch.equal(a, b) for a, b in zip(ours(images, feedback), found, strict=True)]
    assert changed == [False, False, True, True]


def test_sac_needs_a_resnet():
    with pytest.raises(MotesError, match="not a plain ResNet"):
        DetectoRSBackbone("test_efficientnet", 3, False, True)


def test_the_pyramid_equals_torchvisions():
    ours, theirs = Pyramid([3, 4, 5], 8, normalised=False), FeaturePyramidNetwork([3, 4, 5], 8)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    maps = [torch.randn(2, 3 + level, 8 >> level, 12 >> level) for level in range(3)]
    torch.testing.assert_close(ours(maps), list(theirs(dict(enumerate(maps))).values()))


def test_faster_rcnn_has_torchvisions_parameters_but_for_boxes_by_class():
    with torch.device("meta"):
        ours = PRESETS["faster-rcnn-r50"].build(3, 90)
        theirs = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None)
    assert parameters(ours) + 90 * 4 * 1025 == parameters(theirs)


def test_decouplenet_has_the_published_size():
    """6.93 million as a classifier: with a hidden layer of 1,280, and the 45 classes of NWPU-RESISC45."""
    with torch.device("meta"):
        backbone = DecoupleNet(3)
    assert parameters(backbone) + 512 * 1280 + 1281 * 45 == pytest.approx(6.93e6, rel=0.003)


@pytest.mark.parametrize(("strip", "step"), [(0, (0, 1)), (1, (1, 0)), (2, (1, 1)), (3, (-1, 1))])
def test_strips_run_along_the_axes_and_diagonals(strip, step):
    strips = Strips(1)
    strips.strips.data.zero_()[0, strip, 1] = 1
    assert strips.kernel()[0, 0].nonzero().tolist() == sorted([5 + k * step[0], 5 + k * step[1]] for k in range(-4, 5))
