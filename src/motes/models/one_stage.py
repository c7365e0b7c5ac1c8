"""Detectors that score every cell of a few maps: any body, any head, one loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn

from motes.geometry.boxes import overlap
from motes.models.assignment import Level, assign
from motes.models.coders import CentreCoder, Coder, DistributionCoder, OrientedCoder
from motes.models.network import Candidates, Network, Targets


class Layers(Protocol):
    """A frozen dataclass that builds a body and its head.

    The body maps images to a list of maps, finest first, and has their `strides` and `widths`. The head has
    `maps(features)`, which gives class logits (B, classes, H, W) and box codes (B, D, H, W) for each level,
    and `regress(level, codes)`, which turns (..., D) codes into the coder's (..., box_channels).
    """

    def body(self, bands: int) -> Any: ...

    def head(self, body: Any, classes: int, box_channels: int, box_bias: float) -> Any: ...


@dataclass(frozen=True)
class Architecture:
    """Everything that defines a one-stage network, apart from what the dataset decides.

    Attributes:
        bins: describe horizontal boxes by distributions over this many bins; 0 for centre and size.
        overlap: the measure behind the box loss.
        class_weight, box_weight, coder_weight: of the class loss, the overlap loss and the coder's own penalty.
    """

    layers: Layers
    bins: int = 0
    overlap: Literal["giou", "ciou"] = "giou"
    class_weight: float = 1.0
    box_weight: float = 4.0
    coder_weight: float = 0.8

    def __post_init__(self) -> None:
        if self.bins and not 2 <= self.bins <= 256:
            raise ValueError("bins must be 0, or from 2 to 256")
        if not all(0 <= weight < math.inf for weight in (self.class_weight, self.box_weight, self.coder_weight)):
            raise ValueError("the loss weights must be 0 or more")

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network:
        return OneStage(self, bands, classes, oriented)


class OneStage(Network):
    stride = 32
    capturable = True

    def __init__(self, architecture: Architecture, bands: int, classes: int, oriented: bool) -> None:
        super().__init__()
        self.architecture = architecture
        self.oriented = oriented
        horizontal = DistributionCoder(architecture.bins) if architecture.bins else CentreCoder()
        self.coder: Coder = OrientedCoder() if oriented else horizontal
        self.body = architecture.layers.body(bands)
        self.head = architecture.layers.head(self.body, classes, self.coder.channels, self.coder.bias)
        self.strides: tuple[int, ...] = self.body.strides

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scanned = self.scan(images)
        rectangles = []
        for level, codes in enumerate(scanned[1::2]):
            y, x = (torch.arange(side, device=codes.device) for side in codes.shape[1:3])
            rectangles.append(self._decode(level, codes, x[None, :], y[:, None]).flatten(1, 2))
        logits = torch.cat([logits.flatten(1, 2) for logits in scanned[::2]], 1)
        return torch.cat(rectangles, 1), logits.float().sigmoid()

    def scan(self, images: Tensor) -> list[Tensor]:
        """Logits (B, H, W, classes), then box codes (B, H, W, D), for each level in turn."""
        return [values.permute(0, 2, 3, 1) for pair in self.head.maps(self.body(images)) for values in pair]

    def candidates(self, scanned: Sequence[Tensor], threshold: float) -> Candidates:
        # Comparing logits spares a sigmoid at every cell. The allowance covers their rounding in half precision.
        lowest = math.log(threshold / (1 - threshold + 1e-6)) - 0.1 if threshold > 0 else -math.inf
        parts = []
        for level, (logits, codes) in enumerate(zip(scanned[::2], scanned[1::2], strict=True)):
            image, y, x, label = torch.nonzero(logits >= lowest, as_tuple=True)
            rectangles = self._decode(level, codes[image, y, x], x, y)
            parts.append((image, rectangles, logits[image, y, x, label].float().sigmoid(), label))
        columns = [torch.cat(column) for column in zip(*parts, strict=True)]
        kept = torch.nonzero(columns[2] >= threshold)[:, 0]
        return Candidates(*(column[kept] for column in columns))

    def loss(self, images: Tensor, targets: Targets, progress: Tensor) -> dict[str, Tensor]:
        scanned = self.scan(images)
        levels = [Level(stride, *logits.shape[:3]) for stride, logits in zip(self.strides, scanned[::2], strict=True)]
        logits = torch.cat([logits.flatten(0, 2) for logits in scanned[::2]])
        parameters = torch.cat([self.head.regress(i, codes).flatten(0, 2) for i, codes in enumerate(scanned[1::2])])
        return self._terms(logits, parameters, levels, targets)

    def compile_training(self, whole: bool) -> None:
        compiled = torch.compile(self._terms)

        def for_any_table(
            logits: Tensor, parameters: Tensor, levels: list[Level], targets: Targets
        ) -> dict[str, Tensor]:
            for column in targets:
                torch._dynamo.maybe_mark_dynamic(column, 0)
            return compiled(logits, parameters, levels, targets)

        self._terms = for_any_table  # type: ignore[method-assign]
        if whole:
            self.scan = torch.compile(self.scan, dynamic=False)  # type: ignore[method-assign]

    def _terms(self, logits: Tensor, parameters: Tensor, levels: list[Level], targets: Targets) -> dict[str, Tensor]:
        cells, truth, quality, taught = assign(logits, parameters, levels, targets, self.coder)
        logits, weights = logits.float(), self.architecture
        # Binary cross-entropy is softplus(x) - x t, and the target t is zero away from the positives.
        slots = cells * logits.shape[1] + targets.labels.clamp(min=0)[:, None]
        chosen = logits.flatten().index_select(0, slots.flatten()).view_as(quality)
        entropy = (nn.functional.softplus(logits) * taught[:, None]).sum() - (chosen * quality).sum()

        parameters = parameters.index_select(0, cells.flatten()).unflatten(0, cells.shape).float()
        fit = overlap(*self.coder.compare(parameters, truth), truth[..., 2:4], weights.overlap)
        miss = weights.box_weight * (1 - fit) + weights.coder_weight * self.coder.penalty(parameters, truth)
        total = quality.sum().clamp(min=1)
        return {"class": weights.class_weight * entropy / total, "box": (miss * quality).sum() / total}

    def _decode(self, level: int, codes: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Rectangles in pixels, from (..., D) codes of the cells at columns `x` and rows `y`."""
        local = self.coder.decode(self.head.regress(level, codes.float()))
        centres = torch.stack([local[..., 0] + (x + 0.5), local[..., 1] + (y + 0.5)], -1)
        stride = self.strides[level]
        return torch.cat([centres * stride, local[..., 2:4] * stride, local[..., 4:]], -1)
