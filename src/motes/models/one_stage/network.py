"""Detectors that score every cell of a few maps: any body, any head, one loss."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from motes.geometry.candidates import Candidates, places_above
from motes.models.network import Network, Targets
from motes.models.one_stage.assignment import Level
from motes.models.one_stage.coders import CentreCoder, Coder, DistributionCoder, GrowingCoder, OrientedCoder
from motes.models.one_stage.loss import DetectionLoss, LossConfig
from motes.models.one_stage.uncertainty import UncertaintyHead
from motes.nn.d2fm.encoder import D2FM, D2FMConfig
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig


class Layers(Protocol):
    """A frozen dataclass that builds a body and its head.

    The body maps images to a list of maps, finest first, and has their `strides` and `widths`. The head has
    `maps(features)`, which gives class logits (B, classes, H, W) and box codes (B, D, H, W) for each level,
    and `regress(level, codes)`, which turns (..., D) codes into the coder's (..., box_channels). The body's
    `backbone_layers` name the children that make up its backbone, unless that is one child called `backbone`.
    A head with `objectness_logits(level, codes)`, which gives (..., 1), also learns whether a cell holds any object.
    """

    def body(self, bands: int) -> Any: ...

    def head(self, body: Any, classes: int, box_channels: int, box_bias: float) -> Any: ...


@dataclass(frozen=True)
class OneStageConfig:
    """Everything that defines a one-stage network, apart from what the dataset decides.

    Attributes:
        layers: Builds the body (backbone and neck) and the head.
        bins: The number of bins in each distribution that describes a horizontal box. 0 regresses centre and size.
        spacing: Whether those bins are one cell apart, or grow wider with distance.
        loss: The label assignment and the loss terms.
        suppression: Frequency suppression (DyFrFPN) on the body's feature maps.
        encoding: D2FM, between frequency suppression and the head.
        ldm: Whether boxes are also learned as Gaussians, whose sigma is their uncertainty.
        ldm_weight: The weight of that loss.
    """

    layers: Layers
    _: KW_ONLY
    bins: int = 0
    spacing: Literal["even", "growing"] = "even"
    loss: LossConfig = field(default_factory=LossConfig)
    suppression: DyFrFPNConfig = field(default_factory=DyFrFPNConfig)
    encoding: D2FMConfig = field(default_factory=D2FMConfig)
    ldm: bool = False
    ldm_weight: float = 0.5

    def __post_init__(self) -> None:
        if self.bins and not 2 <= self.bins <= 256:
            raise ValueError("bins must be 0, or from 2 to 256")
        if self.spacing == "growing" and self.bins and not 4 <= self.bins <= 32:
            raise ValueError("growing bins must number from 4 to 32: set spacing=even for others")
        if not 0 < self.ldm_weight < math.inf:
            raise ValueError("ldm_weight must be above 0")

    def coder(self, oriented: bool) -> Coder:
        if oriented:
            return OrientedCoder()
        if not self.bins:
            return CentreCoder()
        return (GrowingCoder if self.spacing == "growing" else DistributionCoder)(self.bins)

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network:
        return OneStage(self, bands, classes, oriented)


class OneStage(Network):
    capturable = True
    partial_labels = True

    def __init__(self, architecture: OneStageConfig, bands: int, classes: int, oriented: bool) -> None:
        super().__init__()
        self.architecture = architecture
        self.oriented = oriented
        self.coder = architecture.coder(oriented)
        self.body = architecture.layers.body(bands)
        self.head = architecture.layers.head(self.body, classes, self.coder.channels, self.coder.bias)
        self.strides: tuple[int, ...] = self.body.strides
        self.stride = max(32, *self.strides)
        suppression, widths = architecture.suppression, self.body.widths
        self.suppressor = None if suppression.band == "none" else DyFrFPN(widths, suppression)
        self.encoder = D2FM(widths, architecture.encoding)
        self.uncertain = architecture.ldm
        self.doubt = UncertaintyHead(_code_widths(self.head, widths)) if self.uncertain else None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        scanned = self.scan(images)
        parts = []
        for level, codes in enumerate(scanned[1::2]):
            y, x = (torch.arange(side, device=codes.device) for side in codes.shape[1:3])
            parts.append([values.flatten(1, 2) for values in self._decode(level, codes, x[None, :], y[:, None])])
        rectangles, *uncertainty = (torch.cat(column, 1) for column in zip(*parts, strict=True))
        logits = torch.cat([logits.flatten(1, 2) for logits in scanned[::2]], 1)
        return rectangles, logits.float().sigmoid(), *uncertainty

    def scan(self, images: Tensor, progress: Tensor | None = None) -> list[Tensor]:
        """Logits (B, H, W, classes), then box codes (B, H, W, D), for each level in turn."""
        maps = self.body(images)
        if self.suppressor is not None:
            maps = self.suppressor(maps, progress)
        return [values.permute(0, 2, 3, 1) for pair in self.head.maps(self.encoder(maps)) for values in pair]

    def candidates(self, scanned: Sequence[Tensor], threshold: float) -> Candidates:
        # Comparing logits spares a sigmoid at every cell. The allowance covers their rounding in half precision.
        lowest = math.log(threshold / (1 - threshold + 1e-6)) - 0.1 if threshold > 0 else -math.inf
        parts = []
        for level, (logits, codes) in enumerate(zip(scanned[::2], scanned[1::2], strict=True)):
            image, y, x, label = places_above(logits, lowest)
            rectangles, *uncertainty = self._decode(level, codes[image, y, x], x, y)
            parts.append((image, rectangles, logits[image, y, x, label].float().sigmoid(), label, *uncertainty))
        columns = [torch.cat(column) for column in zip(*parts, strict=True)]
        kept = torch.nonzero(columns[2] >= threshold)[:, 0]
        return Candidates(*(column[kept] for column in columns))

    def loss(self, images: Tensor, targets: Targets, progress: Tensor) -> dict[str, Tensor]:
        scanned = self.scan(images, progress)
        levels = [Level(stride, *logits.shape[:3]) for stride, logits in zip(self.strides, scanned[::2], strict=True)]
        logits = torch.cat([logits.flatten(0, 2) for logits in scanned[::2]])
        parameters = torch.cat([self.head.regress(i, codes).flatten(0, 2) for i, codes in enumerate(scanned[1::2])])
        return self._terms(logits, parameters, scanned[1::2], levels, targets, progress)

    def compile_training(self, whole: bool) -> None:
        compiled = torch.compile(self._terms)

        def for_any_table(
            logits: Tensor,
            parameters: Tensor,
            codes: list[Tensor],
            levels: list[Level],
            targets: Targets,
            progress: Tensor,
        ) -> dict[str, Tensor]:
            for column in targets[:3]:
                torch._dynamo.maybe_mark_dynamic(column, 0)
            return compiled(logits, parameters, codes, levels, targets, progress)

        self._terms = for_any_table  # type: ignore[method-assign]
        if whole:
            self.scan = torch.compile(self.scan, dynamic=False)  # type: ignore[method-assign]

    def _terms(
        self,
        logits: Tensor,
        parameters: Tensor,
        codes: list[Tensor],
        levels: list[Level],
        targets: Targets,
        progress: Tensor,
    ) -> dict[str, Tensor]:
        criterion = DetectionLoss(self.architecture.loss, self.coder)
        assigned = criterion.assign(logits, parameters, levels, targets, progress)
        cells, quality = assigned.cells, assigned.quality
        parameters = parameters.index_select(0, cells.flatten()).unflatten(0, cells.shape).float()
        box_costs, total = criterion.box_costs(parameters, assigned.truth), quality.sum().clamp(min=1)
        terms = {
            "class": criterion.class_cost(logits.float(), assigned, targets, levels) / total,
            "box": (box_costs * quality).sum() / total,
        }
        # With partial labels, no cell is known to be empty of every class.
        if hasattr(self.head, "objectness_logits") and targets.unlabelled is None:
            objectness = torch.cat([self.head.objectness_logits(i, x).flatten(0, 2) for i, x in enumerate(codes)])
            as_one_class = targets._replace(labels=targets.labels.clamp(max=0))
            terms["objectness"] = criterion.class_cost(objectness.float(), assigned, as_one_class, levels) / total / 2
            terms["class"] = terms["class"] / 2
        if self.doubt is not None:
            costs = self.doubt.costs(codes, parameters, assigned, self.coder)
            terms["ldm"] = self.architecture.ldm_weight * (costs * quality).sum() / total
        return terms

    def _decode(self, level: int, codes: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        """Rectangles in pixels and, with LDM, their uncertainty, from (..., D) codes at columns `x` and rows `y`."""
        local = self.coder.decode(self.head.regress(level, codes.float()))
        centres = torch.stack([local[..., 0] + (x + 0.5), local[..., 1] + (y + 0.5)], -1)
        stride = self.strides[level]
        rectangles = torch.cat([centres * stride, local[..., 2:4] * stride, local[..., 4:]], -1)
        return [rectangles] if self.doubt is None else [rectangles, self.doubt(level, codes, local)]


@torch.no_grad()
def _code_widths(head: Any, widths: Sequence[int]) -> list[int]:
    """D on each level, from a run that leaves the new head's statistics as they were."""
    maps = head.eval().maps([torch.zeros(1, width, 2, 2) for width in widths])
    head.train()
    return [codes.shape[1] for _, codes in maps]
