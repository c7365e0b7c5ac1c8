import itertools

import numpy as np
import pytest
import torch
from torch import nn

from motes.inspection import layers
from motes.inspection.blocks import Blocks, MapTally
from motes.inspection.layers import Frame, layer_costs, outline
from motes.nn import WDG, fold
from motes.nn.d2fm.encoder import D2FM, D2FMConfig
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, 8, 4, 4, bias=False), nn.ReLU())
        self.coarse = nn.Conv2d(8, 8, 2, 2, bias=False)

    def forward(self, x):
        return [x := self.fine(x), self.coarse(x)]


class Host(nn.Module):
    """A head that both levels share, and a weight that belongs to no layer."""

    def __init__(self, between=None):
        super().__init__()
        self.body, self.between, self.head = Pyramid(), between or nn.Identity(), nn.Conv2d(8, 2, 1)
        self.loose = nn.Parameter(torch.ones(2, 5))

    def forward(self, x):
        return torch.cat([self.head(maps).flatten(2) for maps in self.between(self.body(x))], 2).mT @ self.loose


def test_every_cost_is_charged_once_to_the_layer_that_has_it(monkeypatch):
    network, images = fold(Host()), torch.zeros(1, 3, 32, 32)
    parts = outline(network, images)
    assert (parts.layers, parts.pyramid) == (["body.fine", "body.coarse", "head"], "body")

    now = [0]
    for module, milliseconds in ((network.body.fine[1], 5), (network.head, 3), (network.body, 100)):
        module.register_forward_hook(lambda *_, step=milliseconds: now.append(now[-1] + step))
    monkeypatch.setattr(layers, "clock", lambda _: lambda: now[-1])
    rows = layer_costs(network, images, parts, {"body.fine": "Stem"})
    assert [(x.name, x.kind, x.output, x.parameters, round(x.gflops * 1e9), x.milliseconds) for x in rows] == [
        ("body.fine", "Stem", (8, 8, 8), 384, 2 * 384 * 64, 5),
        ("body.coarse", "Conv2d", (8, 4, 4), 256, 2 * 256 * 16, 0),
        ("head", "Conv2d", (2, 8, 8), 18, 2 * 16 * 80, 6),
        ("(rest)", "Host", None, 10, 2 * 10 * 80, 100),
    ]
    assert not any(x._forward_pre_hooks for x in network.modules())


def test_only_maps_have_a_stride_and_the_padding_is_cut_off():
    frame = Frame((96, 160), (70, 130))
    shapes = (1, 8, 24, 40), (1, 8, 2, 3), (1, 24, 40, 8), (50, 8, 24, 40), (1, 960, 8), (1, 8, 7, 7)
    assert list(map(frame.stride_of, shapes)) == [4, 64, None, None, None, None]
    stride, maps, reach = frame.cut(torch.zeros(1, 8, 12, 20))
    assert (stride, maps.shape, reach) == (8, (8, 9, 17), (72 / 70, 136 / 130))


def test_cells_count_for_the_objects_under_them_when_the_last_overhang():
    values, cover = torch.zeros(1, 1, 4, 4), np.zeros((34, 34, 2), np.float32)
    values[..., 1, 1], cover[..., 1] = 1, 1
    cover[16:32, 16:32] = 1, 0
    cut = Frame((64, 64), (34, 34)).cut(values)
    tally = MapTally("block", cut)
    tally.add(cut, cover)
    assert tally.as_json() == pytest.approx(
        {"name": "block", "stride": 16, "mean": 1 / 9, "on_objects": 1, "on_background": 0}
    )


def run(network, images):
    blocks = Blocks(fold(network))
    blocks.run(images, Frame(images.shape[2:], images.shape[2:]), np.zeros((*images.shape[2:], 2), np.float32))
    return blocks


def test_a_gate_opens_on_an_edge_and_nowhere_else():
    block = WDG(1).eval()
    with torch.no_grad():
        block.project.conv.weight.fill_(1)
        block.gate.conv.weight.copy_(torch.tensor([-1.0, 0, 0]).view(1, 3, 1, 1))
    images = torch.zeros(1, 1, 8, 8)
    images[..., 5:] = 20
    [tally] = run(nn.Sequential(block), images).gates.values()
    assert (tally.name, tally.example.stride, tally.as_json()["on_objects"]) == ("0", 2, None)
    assert tally.example.maps[0].numpy() == pytest.approx(np.tile([0.5, 0.5, 1, 0.5], (4, 1)), abs=1e-4)


def test_bands_and_dilations_are_those_that_the_blocks_were_given():
    bands = DyFrFPN((8, 8), DyFrFPNConfig(band="static", band_low=0.1, band_high=0.8))
    blocks = run(
        Host(nn.Sequential(bands, D2FM((8, 8), D2FMConfig("hierarchy", 16, d2fm_dilation=3)))), torch.rand(1, 3, 32, 64)
    )
    assert not blocks.gates
    rows = [tally.as_json() for tally in blocks.bands.values()]
    assert [(x["stride"], x["predicted"], x["active"]) for x in rows] == [(4, False, True), (8, False, True)]
    assert [x[edge]["mean"] for x in rows for edge in ("lower", "upper")] == pytest.approx([0.1, 0.8] * 2)
    assert list(blocks.dilations) == [(f"block {n}", stride) for stride, n in itertools.product((4, 8), range(1, 7))]
    assert [tally.as_json()["mean"] for tally in blocks.dilations.values()] == pytest.approx([3] * 12)
