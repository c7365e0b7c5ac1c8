"""The parameters and FLOPs of a network."""

import json

import torch
from torch.utils.flop_counter import FlopCounterMode

from motes.models import COSTS
from motes.models.network import Network
from motes.models.registry import PRESETS
from motes.nn.folding import fold
from motes.utils.files import write_text


def folded_cost(network: Network, side: int = 640, bands: int = 3) -> tuple[int, float]:
    """Parameters, and GFLOPs (two for each multiply-add) on one square image, of the inference form."""
    folded = fold(network).to("meta")
    with FlopCounterMode(display=False) as counter:
        folded(torch.zeros(1, bands, side, side, device="meta"))
    return sum(x.numel() for x in folded.parameters()), counter.get_total_flops() / 1e9


def preset_cost(name: str) -> dict[str, object]:
    """A row of `motes models`."""
    with torch.device("meta"):
        network = PRESETS[name].build(bands=3, classes=10)
    parameters, gflops = folded_cost(network)
    return {"name": name, "parameters": parameters, "gflops": gflops}


if __name__ == "__main__":
    rows = ",\n".join(json.dumps(preset_cost(name)) for name in PRESETS)
    write_text(COSTS, f"[\n{rows}\n]\n")
