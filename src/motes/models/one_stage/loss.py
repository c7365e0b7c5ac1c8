"""How a one-stage network is taught: which cells learn which objects, and what a mistake costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from motes.geometry.oriented import polygon_iou, rectangle_to_corners
from motes.models.iou_loss import Overlap, overlap
from motes.models.network import Targets
from motes.models.one_stage.assigners import Surroundings, atss, dynamic_soft, most_for_atss, task_aligned
from motes.models.one_stage.assignment import POSITIVES, Assignment, Claims, Level, assign, settle
from motes.models.one_stage.class_losses import quality_focal, varifocal
from motes.models.one_stage.coders import CentreCoder, Coder, DistributionCoder, GrowingCoder, OrientedCoder

Spacing = Literal["even", "growing"]
Assigner = Literal["local", "task", "atss", "soft"]
ClassLoss = Literal["entropy", "varifocal", "quality"]


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """Methods take the logits (cells, classes) and box parameters (cells, channels) of a whole batch.

    Attributes:
        bins: describe horizontal boxes by distributions over this many bins; 0 for centre and size.
        spacing: of those bins: one cell apart, or growing with the distance.
        iou_loss: the measure behind the box loss. "iou" is exact for oriented boxes too. The others compare them along
            the axes of the truth, and leave the angle to the coder's penalty.
        class_weight, box_weight, coder_weight: of the class loss, the overlap loss and the coder's own penalty.
        assigner: "local" is Motes's own, "task" YOLO's, "atss" PicoDet's and "soft" RTMDet-R2's.
        top_k: the most cells that learn one object.
        score_power: the power of the score, beside the sixth power of the fit, by which cells are ranked.
        atss_share: the share of the training after which "atss" gives way to "task".
        class_loss: binary cross-entropy, varifocal loss or quality focal loss.
    """

    bins: int = 0
    spacing: Spacing = "even"
    iou_loss: Overlap = "giou"
    class_weight: float = 1.0
    box_weight: float = 4.0
    coder_weight: float = 0.8
    assigner: Assigner = "local"
    top_k: int = POSITIVES
    score_power: float = 0.5
    atss_share: float = 1 / 3
    class_loss: ClassLoss = "entropy"

    def __post_init__(self) -> None:
        if self.bins and not 2 <= self.bins <= 256:
            raise ValueError("bins must be 0, or from 2 to 256")
        if not all(0 <= weight < math.inf for weight in (self.class_weight, self.box_weight, self.coder_weight)):
            raise ValueError("the loss weights must be 0 or more")
        if not 1 <= self.top_k <= 64:
            raise ValueError("top_k must be from 1 to 64")
        for name in ("score_power", "atss_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1")
        if self.spacing == "growing" and self.bins and not 4 <= self.bins <= 32:
            raise ValueError("growing bins must number from 4 to 32: set spacing=even for others")
        kinds = {"spacing": Spacing, "iou_loss": Overlap, "assigner": Assigner, "class_loss": ClassLoss}
        for name, kind in kinds.items():
            if getattr(self, name) not in get_args(kind):
                raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}")

    def coder(self, oriented: bool) -> Coder:
        if oriented:
            return OrientedCoder()
        if not self.bins:
            return CentreCoder()
        return (GrowingCoder if self.spacing == "growing" else DistributionCoder)(self.bins)

    @torch.no_grad()
    def assign(
        self,
        logits: Tensor,
        parameters: Tensor,
        levels: Sequence[Level],
        targets: Targets,
        coder: Coder,
        progress: Tensor,
    ) -> Assignment:
        if self.assigner == "local":
            return assign(logits, parameters, levels, targets, coder, self.top_k, self.score_power)
        near, most = Surroundings.of(logits, parameters, levels, targets, coder), self.top_k
        if self.assigner == "soft":
            fit = near.fit(None)
            claims = dynamic_soft(near, fit, logits, self.top_k)
        else:
            fit = near.fit("ciou" if self.iou_loss == "ciou" else "iou")
            claims = task_aligned(near, fit, self.top_k, self.score_power)
        if self.assigner == "atss":
            # Both are worked out, since to choose one would be to read the progress.
            early, most = progress < self.atss_share, max(most, most_for_atss(len(levels)))
            claims = Claims(*(torch.where(early, *pair) for pair in zip(atss(near, fit), claims, strict=True)))
        return settle(claims, most, near.cells, near.truth, fit, levels, targets)

    def class_cost(self, logits: Tensor, assigned: Assignment, targets: Targets) -> Tensor:
        """The weighted class loss, summed over the batch."""
        # The target is zero away from the positives. So every cell is charged as background, and those are put right.
        slots = assigned.cells * logits.shape[1] + targets.labels.clamp(min=0)[:, None]
        chosen = logits.flatten().index_select(0, slots.flatten()).view_as(assigned.quality)
        if self.class_loss == "entropy":
            background, relief = nn.functional.softplus(logits), chosen * assigned.quality
        else:
            loss = varifocal if self.class_loss == "varifocal" else quality_focal
            background, relief = loss(logits), loss(chosen) - loss(chosen, assigned.quality)
        return self.class_weight * ((background * assigned.taught[:, None]).sum() - relief.sum())

    def box_costs(self, parameters: Tensor, truth: Tensor, coder: Coder) -> Tensor:
        """The weighted box loss (T, K) of the parameters (T, K, channels) at the assigned cells."""
        offset, size = coder.compare(parameters, truth)
        if self.iou_loss == "iou" and isinstance(coder, OrientedCoder):
            corners = (rectangle_to_corners(x).flatten(0, -3) for x in (coder.decode(parameters), truth))
            fit = polygon_iou(*corners).to(size.dtype).view(size.shape[:-1])
        else:
            fit = overlap(offset, size, truth[..., 2:4], self.iou_loss)
        return self.box_weight * (1 - fit) + self.coder_weight * coder.penalty(parameters, truth)
