"""The two-stage network, composed from the parts that its config names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast, get_args

import torch
from torch import Tensor, nn

from motes.geometry.candidates import Candidates, candidates_above
from motes.models.backbones.decouplenet import DecoupleNet
from motes.models.backbones.switchable import DetectoRSBackbone
from motes.models.backbones.timm_backbone import TimmBackbone
from motes.models.network import Network, Targets
from motes.models.two_stage.coding import to_midpoints
from motes.models.two_stage.feature_table import FeatureTable, table_of
from motes.models.two_stage.proposers import AnchorProposer, CoarseToFineProposer, Proposer
from motes.models.two_stage.pyramid import Pyramid, Recursion
from motes.models.two_stage.roi_head import Align, RoIHead, SampleCounts
from motes.models.two_stage.selection import select
from motes.nn.dyfrdet.dyfrfpn import DyFrFPN, DyFrFPNConfig

_LEVELS = 4
# Areas are counted in blocks of 32 by 32 pixels. The config's counts are for 800 by 800.
_USUAL_BLOCKS = 625
# One for every 8 by 8 pixels, which no crowd of objects at a model's scale exceeds.
_MOST_PROPOSALS_A_BLOCK = 16
# Candidates that NMS looks at for each proposal. A block has at least 85.
_CONSIDERED_IN_TRAINING, _CONSIDERED = 3, 5
_LEAST_SAMPLES = 16
_ROIS_AT_ONCE = 2048
# Pixels. Eq. 9 takes the logarithm of a side.
_LEAST_SIDE = 0.25

DECOUPLENET = "decouplenet_d2"
ProposerKind = Literal["anchors", "coarse-to-fine", "rfla"]
_PLAIN = DyFrFPNConfig()


@dataclass(frozen=True)
class TwoStageConfig:
    """The defaults are Faster R-CNN's. Counts are for an image of 800 by 800 pixels, and follow its size.

    Attributes:
        backbone: One of timm's, or `decouplenet_d2`.
        frozen: Leave its first stage and its norms' statistics as they are, which suits pretrained weights only.
        sac, recursive: DetectoRS's switchable atrous convolutions, and its second pass through a backbone.
        width, hidden: The channels of the pyramid and of the RoI head's layers.
        normalised: Give the pyramid BatchNorm, with which it learns faster.
        suppression: Frequency suppression (DyFrFPN).
        proposer: Faster R-CNN's first stage, CFINet's, or the former with RFLA's anchors and assignment.
        anchor: The anchors' side in strides. RFLA has its own.
        mining_cap: The highest IoU that the coarse stage asks of an anchor.
        proposals, proposal_iou: How many are kept, and the IoU threshold of their NMS.
        least_objectness: In prediction, proposals that score less are dropped.
        anchor_samples, roi_samples: How many anchors and proposals of an image have a loss.
        positive_share: The largest fraction of those proposals that may be positives.
        bin_samples: RoIAlign's points along each side of a bin.
        cascade: The number of RoI heads.
        imitation: CFINet's feature imitation.
        ldm: Regress boxes by LDM, and not by one layer under an L1 loss.
        head_lr_scale: Multiplies the learning rate of all but the backbone. Wide layers without norms need less.
    """

    backbone: str = "resnet50.a1_in1k"
    frozen: bool = False
    sac: bool = False
    recursive: bool = False
    width: int = 256
    hidden: int = 1024
    normalised: bool = False
    suppression: DyFrFPNConfig = _PLAIN
    proposer: ProposerKind = "anchors"
    anchor: float = 8.0
    mining_cap: float = 0.25
    proposals: int = 1000
    proposal_iou: float = 0.7
    least_objectness: float = 0.01
    anchor_samples: int = 256
    roi_samples: int = 512
    positive_share: float = 0.25
    bin_samples: int = 2
    cascade: int = 1
    imitation: bool = False
    ldm: bool = False
    head_lr_scale: float = 0.25

    def __post_init__(self) -> None:
        for key, (least, most) in _RANGES.items():
            if not least <= getattr(self, key) <= most:
                raise ValueError(f"{key} must be from {least:g} to {most:g}")
        if self.width % 8:
            raise ValueError("width must be a multiple of 8")
        if self.proposer not in get_args(ProposerKind):
            raise ValueError(f"proposer must be one of {', '.join(get_args(ProposerKind))}")
        if self.backbone == DECOUPLENET and (self.frozen or self.sac or self.recursive):
            raise ValueError("frozen, sac and recursive do not work with DecoupleNet")

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network:
        return TwoStage(self, bands, classes, oriented)


_RANGES = {
    "width": (8, 1024),
    "hidden": (8, 4096),
    "anchor": (0.25, 32),
    "mining_cap": (0.2, 1),
    "proposals": (16, 10_000),
    "proposal_iou": (0.1, 1),
    "least_objectness": (1e-9, 0.99),
    "anchor_samples": (16, 16_384),
    "roi_samples": (16, 4096),
    "positive_share": (0.1, 1),
    "bin_samples": (1, 4),
    "cascade": (1, 3),
    "head_lr_scale": (0, 10),
}


class TwoStage(Network):
    stride = 32
    capturable = True

    def __init__(self, config: TwoStageConfig, bands: int, classes: int, oriented: bool) -> None:
        super().__init__()
        self.config, self.oriented, self.uncertain = config, oriented, config.ldm
        # An object gets about ten good candidates, so those that NMS considers cover this many objects.
        self.capacity = config.proposals // 2
        width, resnet = config.width, partial(DetectoRSBackbone, config.backbone, bands, config.frozen, config.sac)
        self.backbone: DecoupleNet | TimmBackbone
        if config.backbone == DECOUPLENET:
            self.backbone = DecoupleNet(bands)
        else:
            self.backbone = resnet() if config.sac else TimmBackbone(config.backbone, bands, frozen=config.frozen)
        self.pyramid = Pyramid(self.backbone.widths, width, config.normalised)
        self.recursion = Recursion(resnet(), width) if config.recursive else None
        self.suppression = DyFrFPN([width] * _LEVELS, config.suppression)
        self.proposer: Proposer
        if config.proposer == "coarse-to-fine":
            self.proposer = CoarseToFineProposer(width, oriented, config.anchor, config.mining_cap)
        else:
            self.proposer = AnchorProposer(width, oriented, None if config.proposer == "rfla" else config.anchor)
        self.heads = cast(
            Sequence[RoIHead],
            nn.ModuleList(
                RoIHead(stage, width, config.hidden, classes, oriented, config.ldm, config.imitation and stage == 0)
                for stage in range(config.cascade)
            ),
        )
        later = "pyramid.", "recursion.aspp.", "recursion.feedback.", "recursion.gate.", "proposer.", "heads."
        self.lr_scales = dict.fromkeys(later, config.head_lr_scale) | {"imitation.": 0.05, "steering.": 0.1}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        align, proposals, real = self._proposals(self.scan(images))
        owners = torch.arange(real.shape[0], device=real.device)[:, None].expand_as(real)
        results = self._classify(align, owners.flatten(), proposals.flatten(0, 1))
        rectangles, scores, *sigma = (
            torch.where(real[..., None], x.reshape(real.shape[0], -1, x.shape[1]), 0.0) for x in results
        )
        return rectangles, scores, *(x[..., 0] for x in sigma)

    def scan(self, images: Tensor) -> list[Tensor]:
        """The pyramid's maps, then the first stage's candidates (B, N, 4 or 6) and logits (B, N, 1)."""
        maps = self._maps(images)
        predicted, logits = self.proposer(maps)
        return [*maps, predicted, logits[..., None]]

    def candidates(self, scanned: Sequence[Tensor], threshold: float) -> Candidates:
        """Padding is skipped, so the time depends on the image's content. Proposals are classified in chunks."""
        align, proposals, real = self._proposals(scanned, trimmed=True)
        owners, rows = real.nonzero(as_tuple=True)
        parts = map(
            partial(self._classify, align),
            owners.split(_ROIS_AT_ONCE),
            proposals[owners, rows].split(_ROIS_AT_ONCE),
            strict=True,
        )
        rectangles, scores, *sigma = (torch.cat(column) for column in zip(*parts, strict=True))
        # Each proposal stands for an image of its own here.
        found = candidates_above([rectangles[:, None], scores[:, None], *sigma], threshold)
        return found._replace(images=owners[found.images])

    def loss(self, images: Tensor, targets: Targets, progress: Tensor) -> dict[str, Tensor]:
        config, maps = self.config, self._maps(images, progress)
        centres, sides, angles = targets.rectangles.split([2, 2, 1], 1)
        rectangles = torch.cat([centres, sides.clamp(min=_LEAST_SIDE), angles], 1)
        objects = targets._replace(rectangles=rectangles[:, : 4 + self.oriented])
        enclosed = targets._replace(rectangles=to_midpoints(rectangles)) if self.oriented else objects

        # Small crops are placed on objects, so the samples shrink with their side and not with their area.
        blocks = _blocks(maps)
        share = min(1.0, math.sqrt(blocks / _USUAL_BLOCKS))
        anchors, rois = (max(_LEAST_SAMPLES, round(share * x)) for x in (config.anchor_samples, config.roi_samples))
        count = min(max(2 * rois, config.proposals * blocks // _USUAL_BLOCKS), _MOST_PROPOSALS_A_BLOCK * blocks)
        counts = SampleCounts(min(rois, count), round(config.positive_share * min(rois, count)))

        predicted, logits, terms = self.proposer.learn(maps, enclosed, anchors)
        proposals, real = select(
            FeatureTable(maps), predicted, logits, _CONSIDERED_IN_TRAINING * count, count, config.proposal_iou
        )
        align = self._align(maps)
        for stage, head in enumerate(self.heads):
            proposals, real, own = head.learn(align, proposals, real, objects, counts, head is self.heads[-1])
            terms |= {name: terms.get(name, 0) + term / 2**stage for name, term in own.items()}
        return terms

    def compile_training(self, whole: bool) -> None:
        """Matching and sampling are many small operations, which take minutes to compile and little time in a graph."""
        if whole:
            self._maps = torch.compile(self._maps, dynamic=False)  # type: ignore[method-assign]

    def _maps(self, images: Tensor, progress: Tensor | None = None) -> list[Tensor]:
        maps = self.pyramid(self.backbone(images))
        if self.recursion is not None:
            maps = self.recursion(images, maps, self.pyramid)
        maps = self.suppression(maps, progress)
        return [*maps, nn.functional.max_pool2d(maps[-1], 1, 2)] if self.proposer.levels > _LEVELS else maps

    def _align(self, maps: Sequence[Tensor]) -> Align:
        return partial(FeatureTable(maps[:_LEVELS]).align, table_of(maps[:_LEVELS]), samples=self.config.bin_samples)

    def _proposals(self, scanned: Sequence[Tensor], trimmed: bool = False) -> tuple[Align, Tensor, Tensor]:
        """How to read boxes' features, the proposals (B, K, 4 or 5) to predict from, and (B, K) which are real.

        A large tile gets as many for each pixel as an image of the usual size, and a small one as many in all.
        `trimmed` finds the same real ones sooner, in a shape that depends on the logits.
        """
        *maps, predicted, logits = scanned
        config, blocks = self.config, _blocks(maps)
        wanted = config.proposals * _extremes(blocks, _USUAL_BLOCKS)[1] // _USUAL_BLOCKS
        count = _extremes(wanted, _MOST_PROPOSALS_A_BLOCK * blocks)[0]
        considered, least = _CONSIDERED * count, math.log(config.least_objectness / (1 - config.least_objectness))
        if trimmed:
            considered = int((logits >= least).sum(1).max().clamp(1, considered))
            count = min(count, considered)
        chosen = select(FeatureTable(maps), predicted, logits[..., 0], considered, count, config.proposal_iou, least)
        return self._align(maps), *chosen

    def _classify(self, align: Align, images: Tensor, boxes: Tensor) -> tuple[Tensor, ...]:
        """For N proposals: the last stage's boxes, scores (N, classes) from all stages and, with LDM, sigma (N, 1)."""
        votes, sigma = [], None
        for head in self.heads:
            logits, boxes, sigma = head(align(images, boxes), boxes)
            votes.append(logits)
        scores = torch.stack(votes).mean(0).softmax(1)[:, :-1]
        return (boxes, scores) if sigma is None else (boxes, scores, sigma.amax(1, keepdim=True))


def _blocks(maps: Sequence[Tensor]) -> int:
    return maps[_LEVELS - 1].shape[2] * maps[_LEVELS - 1].shape[3]


def _extremes(a: int, b: int) -> tuple[int, int]:
    """The smaller and the larger. In an export sizes are symbols, and `min` would fix its choice for good."""
    return (a + b - abs(a - b)) // 2, (a + b + abs(a - b)) // 2
