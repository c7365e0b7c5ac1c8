"""The loss of a one-stage network: label assignment, then class and box losses."""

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
from motes.models.one_stage.coders import Coder, OrientedCoder

Assigner = Literal["local", "task", "atss", "soft"]
ClassLoss = Literal["entropy", "varifocal", "quality"]


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The label assignment and the loss terms of a one-stage network.

    Attributes:
        iou_loss: The IoU variant of the box loss. "iou" is exact for oriented boxes too. The others compare oriented
            boxes along the axes of the ground truth, and leave the angle to the box coder's loss.
        class_weight, box_weight: The weights of the class loss and the IoU loss.
        coder_weight: The weight of the box coder's own loss: distribution focal loss (DFL), or the angle loss.
        assigner: "local" is Motes's own, "task" YOLO's task-aligned one, "atss" PicoDet's and "soft" RTMDet-R2's.
        top_k: The most positive cells for one object.
        score_power: Cells are ranked by their score to this power, times their IoU to the sixth.
        atss_share: The fraction of training after which "atss" switches to "task".
        class_loss: Binary cross-entropy, varifocal loss or quality focal loss.
    """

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
        if not all(0 <= weight < math.inf for weight in (self.class_weight, self.box_weight, self.coder_weight)):
            raise ValueError("the loss weights must be 0 or more")
        if not 1 <= self.top_k <= 64:
            raise ValueError("top_k must be from 1 to 64")
        for name in ("score_power", "atss_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1")
        kinds = {"iou_loss": Overlap, "assigner": Assigner, "class_loss": ClassLoss}
        for name, kind in kinds.items():
            if getattr(self, name) not in get_args(kind):
                raise ValueError(f"{name} must be one of {', '.join(get_args(kind))}")


@dataclass(frozen=True)
class DetectionLoss:
    """Methods take the logits (cells, classes) and box parameters (cells, channels) of a whole batch."""

    config: LossConfig
    coder: Coder

    @torch.no_grad()
    def assign(
        self, logits: Tensor, parameters: Tensor, levels: Sequence[Level], targets: Targets, progress: Tensor
    ) -> Assignment:
        config, coder = self.config, self.coder
        if config.assigner == "local":
            return assign(logits, parameters, levels, targets, coder, config.top_k, config.score_power)
        near, most = Surroundings.of(logits, parameters, levels, targets, coder), config.top_k
        if config.assigner == "soft":
            iou = near.fit(None)
            claims = dynamic_soft(near, iou, logits, config.top_k)
        else:
            iou = near.fit("ciou" if config.iou_loss == "ciou" else "iou")
            claims = task_aligned(near, iou, config.top_k, config.score_power)
        if config.assigner == "atss":
            # Both are worked out, since to choose one would be to read the progress.
            early, most = progress < config.atss_share, max(most, most_for_atss(len(levels)))
            claims = Claims(*(torch.where(early, *pair) for pair in zip(atss(near, iou), claims, strict=True)))
        return settle(claims, most, near.cells, near.truth, iou, levels, targets)

    def class_cost(
        self, logits: Tensor, assigned: Assignment, targets: Targets, levels: Sequence[Level] = ()
    ) -> Tensor:
        """The weighted class loss, summed over the batch. Partial labels need the `levels`."""
        taught = assigned.taught[:, None]
        if targets.unlabelled is not None:
            by_cell = (targets.unlabelled[:, None].expand(-1, x.height * x.width, -1).flatten(0, 1) for x in levels)
            # An object with a label is of no other class, whether or not its dataset labels that class.
            quality = logits.new_zeros(len(logits)).index_add_(0, assigned.cells.flatten(), assigned.quality.flatten())
            taught = taught & (~torch.cat(list(by_cell)) | (quality > 0)[:, None])
        # The target is zero away from the positives. So every cell is charged as background, and those are put right.
        slots = assigned.cells * logits.shape[1] + targets.labels.clamp(min=0)[:, None]
        chosen = logits.flatten().index_select(0, slots.flatten()).view_as(assigned.quality)
        if self.config.class_loss == "entropy":
            background, relief = nn.functional.softplus(logits), chosen * assigned.quality
        else:
            loss = varifocal if self.config.class_loss == "varifocal" else quality_focal
            background, relief = loss(logits), loss(chosen) - loss(chosen, assigned.quality)
        return self.config.class_weight * ((background * taught).sum() - relief.sum())

    def box_costs(self, parameters: Tensor, truth: Tensor) -> Tensor:
        """The weighted box loss (T, K) of the parameters (T, K, channels) at the assigned cells."""
        config, coder = self.config, self.coder
        offset, size = coder.compare(parameters, truth)
        if config.iou_loss == "iou" and isinstance(coder, OrientedCoder):
            corners = (rectangle_to_corners(x).flatten(0, -3) for x in (coder.decode(parameters), truth))
            iou = polygon_iou(*corners).to(size.dtype).view(size.shape[:-1])
        else:
            iou = overlap(offset, size, truth[..., 2:4], config.iou_loss)
        return config.box_weight * (1 - iou) + config.coder_weight * coder.penalty(parameters, truth)
