"""What the papers' blocks decide as a network runs: WDG's gates, DyFrFPN's bands and D2FM's dilations."""

from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from torch import Tensor, nn

from motes.inspection.layers import Cut, Frame, watching
from motes.nn.d2fm.encoder import dilation_maps
from motes.nn.dernet.wdg import WDG
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN


@dataclass(eq=False)
class MapTally:
    """A block's map over all windows. `example` is that of the first, with one channel."""

    name: str
    example: Cut
    _sums: np.ndarray = field(default_factory=lambda: np.zeros(3))
    _weights: np.ndarray = field(default_factory=lambda: np.zeros(3))

    def add(self, cut: Cut, cover: np.ndarray) -> None:
        """A cell counts towards the objects or the background by the share of it that they `cover`."""
        values, sides = cut.maps[0].numpy(), np.array(cover.shape[:2])
        below, right = (sides * cut.reach).round().astype(int) - sides
        shares = cv2.resize(
            np.pad(cover, ((0, below), (0, right), (0, 0))), values.shape[::-1], interpolation=cv2.INTER_AREA
        )
        weights = np.dstack([np.ones(values.shape), shares])
        self._sums += (weights * values[..., None]).sum((0, 1))
        self._weights += weights.sum((0, 1))

    def as_json(self) -> dict[str, Any]:
        pairs = zip(("mean", "on_objects", "on_background"), self._sums.tolist(), self._weights.tolist(), strict=True)
        means = {name: total / weight if weight else None for name, total, weight in pairs}
        return {"name": self.name, "stride": self.example.stride, **means}


@dataclass(eq=False)
class BandTally:
    """The band that DyFrFPN keeps on one level. `edges` has alpha_1 and alpha_2, (2, channels), for each window."""

    name: str
    stride: int
    predicted: bool
    active: bool
    edges: list[np.ndarray] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        ranges = {
            name: {"mean": float(values.mean()), "least": float(values.min()), "most": float(values.max())}
            for name, values in zip(("lower", "upper"), np.stack(self.edges, 1).astype(float), strict=True)
        }
        return {"name": self.name, "stride": self.stride, "predicted": self.predicted, "active": self.active, **ranges}


class Blocks:
    """Runs a network and tallies its blocks, each kind by name and stride."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        modules = dict(network.named_modules())
        self._gates = [f"{name}.gate" for name, x in modules.items() if isinstance(x, WDG)]
        self._filters = {name: x for name, x in modules.items() if isinstance(x, DyFrFPN) and x.options.band != "none"}
        self.gates: dict[tuple[str, int], MapTally] = {}
        self.dilations: dict[tuple[str, int], MapTally] = {}
        self.bands: dict[tuple[str, int], BandTally] = {}

    def run(self, images: Tensor, frame: Frame, cover: np.ndarray) -> None:
        def tally(tallies: dict[tuple[str, int], MapTally], name: str, maps: Tensor) -> None:
            if cut := frame.cut(maps.float().mean(1, keepdim=True)):
                tallies.setdefault((name, cut.stride), MapTally(name, cut)).add(cut, cover)

        def gate(name: str, logits: Tensor) -> None:
            tally(self.gates, name.removesuffix(".gate"), logits.sigmoid())

        def band(name: str, inputs: tuple[Any, ...]) -> None:
            block = self._filters[name]
            for maps, edges in zip(inputs[0], block.edges(inputs[0]), strict=True):
                stride = frame.stride_of(maps.shape) or 0
                blank = BandTally(name, stride, block.options.band == "dynamic", bool(block.active))
                self.bands.setdefault((name, stride), blank).edges.append(edges[0].float().cpu().numpy())

        with watching(self._network, self._gates, leave=gate), watching(self._network, self._filters, enter=band):
            if not (levels := dilation_maps(self._network, images)):  # That runs only a network with D2FM.
                self._network(images)
        for level in levels:
            for number, maps in enumerate(level.split(1, 1), 1):
                tally(self.dilations, f"block {number}", maps)
