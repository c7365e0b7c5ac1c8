import numpy as np
import pytest
import torch
from torch import nn

from motes.exporting.quantisation import quantise
from motes.inference.backends.runtimes import onnx_engine
from motes.models.to_onnx import forward_graph
from motes.nn import D2FMConv, DyFrFPN
from motes.nn.dyfrdet.dyfrfpn import DyFrFPNConfig


class Sandwich(nn.Module):
    """A block between convolutions, with what the exporter asks of a network."""

    stride, uncertain = 8, False

    def __init__(self, block):
        super().__init__()
        self.first, self.block, self.last = nn.Conv2d(3, 8, 1), block, nn.Conv2d(8, 4, 1)

    def forward(self, images):
        maps = self.first(images)
        maps = self.block([maps])[0] if isinstance(self.block, DyFrFPN) else self.block(maps)
        return self.last(maps).flatten(2).transpose(1, 2).split(2, 2)


@pytest.mark.parametrize(
    "make", [lambda: D2FMConv(8), lambda: DyFrFPN([8], DyFrFPNConfig(band="static", beta=1))], ids=["D2FM", "DyFrFPN"]
)
def test_int8_holds_on_images_larger_than_those_of_calibration(make, monkeypatch):
    monkeypatch.setattr(nn.init, "dirac_", lambda weight: weight)  # Random weights throughout, not a new block's.
    torch.manual_seed(0)
    network, random = Sandwich(make()).eval(), np.random.default_rng(0)
    tiles = random.uniform(0, 1, (8, 1, 3, 24, 24)).astype(np.float32)
    engine = onnx_engine(quantise(forward_graph(network, 3), tiles, "onnx"))
    images = random.uniform(0, 1, (1, 3, 160, 200)).astype(np.float32)
    with torch.no_grad():
        expected = network(torch.from_numpy(images))[0].numpy()
    assert np.abs(engine(images)[0] - expected).mean() < 0.05 * expected.std(1).mean()
