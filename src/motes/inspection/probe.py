"""One model under inspection: its costs, and what it makes of each window that it is shown."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from motes.checkpoint.card import ModelCard
from motes.geometry.nms import nms
from motes.inference.backends.base import Loaded
from motes.inference.backends.pytorch import TorchBackend
from motes.inference.config import PredictConfig
from motes.inference.normalize import Levels, check_bands, check_levels, conform
from motes.inference.pipeline import SAME_OBJECT_IOU
from motes.inference.postprocess import Postprocessor, owned_in_source
from motes.inference.tiling import Tile, plan_tiles
from motes.inspection import spectra
from motes.inspection.blocks import Blocks
from motes.inspection.layers import Cut, Frame, LayerCost, layer_costs, outline, tensors_in, watching
from motes.inspection.windows import View, corners_of
from motes.io.reader import ImageReader, Window
from motes.models.network import Network
from motes.nn.devices import memory_layout
from motes.nn.folding import fold
from motes.utils.errors import MotesError, unknown

INPUT = "input"
# A map with a shorter side has no frequency in the middle band.
_FEWEST_CELLS = 5


class Features(NamedTuple):
    """One layer's finest map of one window, and what the model finds there.

    Attributes:
        stride, reach: as in a `Cut`.
        heat, spectrum: (H, W).
        components: (3, H, W).
        found: (N, 4, 2) corners in the pixels of the view's picture.
    """

    layer: str
    stride: int
    reach: tuple[float, float]
    heat: np.ndarray
    components: np.ndarray
    spectrum: np.ndarray
    found: np.ndarray


@dataclass(eq=False)
class Findings:
    """All that is known of one model.

    Attributes:
        trained: false for a preset, which has only `costs`.
        input: the bands, height and width that `costs` are for.
        shares: the energy's shares (3,) in the low, middle and high bands in each window, by layer and stride.
        features: one for each window that is pictured.
    """

    name: str
    trained: bool
    input: tuple[int, ...]
    device: str
    costs: list[LayerCost]
    blocks: Blocks
    shares: dict[tuple[str, int], list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    features: list[Features] = field(default_factory=list)

    def totals(self) -> dict[str, Any]:
        return {key: sum(getattr(row, key) for row in self.costs) for key in ("parameters", "gflops", "milliseconds")}

    def cost_table(self) -> tuple[Sequence[str], list[Sequence[str]]]:
        """The header and rows, for the terminal and the page."""
        rows: list[Sequence[str]] = []
        for row in [*self.costs, LayerCost("total", "", None, **self.totals())]:
            numbers = f"{row.parameters:,}", f"{row.gflops:.3f}", f"{row.milliseconds:.2f}"
            rows.append((row.name, row.kind, "x".join(map(str, row.output or ())), *numbers))
        return ("layer", "kind", "output", "parameters", "GFLOPs", "ms"), rows

    def energy_by_layer(self) -> list[dict[str, Any]]:
        """In percent, averaged over the windows."""
        means = {key: (100 * np.mean(shares, 0)).tolist() for key, shares in self.shares.items()}
        keys = "name", "stride", "low", "middle", "high"
        return [dict(zip(keys, (*key, *mean), strict=True)) for key, mean in means.items()]

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "input": list(self.input),
            "device": self.device,
            **self.totals(),
            "layers": [asdict(row) for row in self.costs],
            "energy_by_layer": self.energy_by_layer(),
            "wdg_gates": [tally.as_json() for tally in self.blocks.gates.values()],
            "dyfrfpn_bands": [tally.as_json() for tally in self.blocks.bands.values()],
            "d2fm_dilations": [tally.as_json() for tally in self.blocks.dilations.values()],
        }


class Probe:
    """Runs the folded network in the precision of prediction. Without a `card` it only measures the costs.

    Args:
        side: of the square input on which costs are measured, unless the network sees only one size.
        layer: the module whose features are pictured. By default it is the pyramid that the head reads.
    """

    def __init__(
        self, name: str, network: Network, card: ModelCard | None, device: torch.device, side: int, layer: str | None
    ) -> None:
        self.card, self._backend = card, TorchBackend(network, device)
        self.side = card.tile if card and card.tile else side
        placement: dict[str, Any] = {"dtype": self._backend.dtype, "memory_format": memory_layout(device)}
        self._network = fold(network).to(device, **placement)
        modules = [name for name, _ in self._network.named_modules()]

        padded = -(-self.side // network.stride) * network.stride
        shape = card.bands if card else 3, padded, padded
        noise = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0)).to(device, **placement)
        self._parts = parts = outline(self._network, noise)
        if layer and layer not in modules:
            raise unknown("layer", layer, filter(None, parts.shapes))
        self._pictured = layer or parts.pyramid or parts.layers[0]
        kinds = {name: type(module).__name__.lstrip("_") for name, module in network.named_modules()}
        costs = layer_costs(self._network, noise, parts, kinds)
        self.findings = Findings(name, card is not None, shape, str(device), costs, Blocks(self._network))

    def feed(self, picture: ImageReader, window: Window, scale: float) -> tuple[Tensor, Tile]:
        """The window as prediction would hand it to the network, (1, bands, H, W). Raises ImageError."""
        card, stride = self.card, self._backend.info.stride
        assert card
        check_bands(picture, card.bands)
        [grid] = plan_tiles(window, scale, self.findings.input[1], stride, None, square=bool(card.tile))
        [tile] = grid.tiles()
        pixels = picture.read(window, tile.size if scale < 1 else None)
        if pixels.valid is None or pixels.valid.any():
            check_levels(picture, [Levels.of(pixels, picture.full_scale)], card)
        values = conform(pixels, picture.full_scale, card)
        planes = self._backend.upload(values.astype(np.float32))
        return self._backend.make_batch([Loaded(tile, planes, picture.full_scale)], card), tile

    @torch.no_grad()
    def look(self, view: View, images: Tensor, tile: Tile, pictured: bool) -> None:
        """Add a window, as `feed` gave it, to the findings."""
        frame = Frame(tile.shape[::-1], tile.size[::-1])
        candidates: list[Cut] = []
        measured: list[Tensor] = []

        def measure(name: str, output: object) -> None:
            outputs = tensors_in(output)
            if name in self._parts.groups:  # Most groups only pass on what their layers gave.
                outputs = [x for x in outputs if not any(x is earlier for earlier in measured)]
            measured.extend(outputs)
            for cut in filter(None, map(frame.cut, outputs)):
                if not cut.maps.sum().isfinite():
                    raise MotesError(f"{name} is the first layer of {self.findings.name} to give NaN or infinity")
                if min(cut.maps.shape[1:]) >= _FEWEST_CELLS and (shares := spectra.band_shares(cut.maps)) is not None:
                    self.findings.shares[name, cut.stride].append(shares.numpy())

        def keep(_: str, output: object) -> None:
            candidates.extend(filter(None, map(frame.cut, tensors_in(output))))

        measure(INPUT, images)
        with (
            watching(self._network, self._parts.shapes, leave=measure),
            watching(self._network, [self._pictured] * pictured, leave=keep),
        ):
            self.findings.blocks.run(images, frame, view.cover)
        if not pictured:
            return
        if not candidates:
            raise MotesError(f"{self._pictured} of {self.findings.name} gives no feature map: choose another --layer")
        stride, maps, reach = min(candidates, key=lambda cut: cut.stride)
        pictures = spectra.heat(maps), spectra.principal_components(maps), spectra.power_spectrum(maps)
        heat, components, spectrum = (values.numpy() for values in pictures)
        found = view.place(self._find(images, tile))
        self.findings.features.append(Features(self._pictured, stride, reach, heat, components, spectrum, found))

    def _find(self, images: Tensor, tile: Tile) -> np.ndarray:
        """(N, 4, 2) in the image's pixels: one box an object, at the model's own thresholds."""
        assert self.card
        thresholds = self.card.raw_scores(self.card.thresholds)
        postprocessor = Postprocessor(self._backend, self.card, float(thresholds.min()), PredictConfig())
        [found] = postprocessor.submit(images, [tile.size])()
        found = owned_in_source(found, tile)
        found = found[nms(found.boxes, found.scores, 0 * found.labels, SAME_OBJECT_IOU, found.corners)]
        found = found[found.scores >= thresholds.astype(np.float32)[found.labels]]
        return corners_of(found.boxes, found.corners)
