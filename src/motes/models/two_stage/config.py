"""Everything that defines a two-stage detector."""

from dataclasses import dataclass
from typing import Literal, get_args

from motes.models.network import Network
from motes.nn.dyfrdet.dyfrfpn import DyFrFPNConfig

DECOUPLENET = "decouplenet_d2"
Proposing = Literal["anchors", "coarse-to-fine", "rfla"]
_PLAIN = DyFrFPNConfig()


@dataclass(frozen=True)
class TwoStageConfig:
    """The defaults are Faster R-CNN's. Counts are for an image of 800 by 800 pixels, and follow its size.

    Attributes:
        backbone: one of timm's, or `decouplenet_d2`.
        frozen: leave its first stage and its norms' statistics as they are, which suits pretrained weights only.
        sac, recursive: DetectoRS's switchable atrous convolutions, and its second pass through a backbone.
        width, hidden: of the pyramid, and of the RoI head's layers.
        normalised: give the pyramid BatchNorm, with which it learns faster.
        suppression: DyFrFPN.
        proposer: Faster R-CNN's first stage, CFINet's, or the former with RFLA's anchors and assignment.
        anchor: the anchors' side in strides. RFLA has its own.
        mining_cap: the highest IoU that the coarse stage asks of an anchor.
        proposals, proposal_iou: how many are kept, and the overlap at which one repeats another.
        least_objectness: in prediction, proposals that score less are dropped.
        anchor_samples, roi_samples: how many anchors and proposals of an image are taught.
        positive_share: the most of those proposals that may be positives.
        bin_samples: RoIAlign's points along each side of a bin.
        cascade: the number of RoI heads.
        imitation: CFINet's feature imitation.
        ldm: regress boxes by LDM, and not by one layer under an L1 loss.
        head_lr_scale: the share of the learning rate for all but the backbone. Wide layers without norms need less.
    """

    backbone: str = "resnet50.a1_in1k"
    frozen: bool = False
    sac: bool = False
    recursive: bool = False
    width: int = 256
    hidden: int = 1024
    normalised: bool = False
    suppression: DyFrFPNConfig = _PLAIN
    proposer: Proposing = "anchors"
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
        if self.proposer not in get_args(Proposing):
            raise ValueError(f"proposer must be one of {', '.join(get_args(Proposing))}")
        if self.backbone == DECOUPLENET and (self.frozen or self.sac or self.recursive):
            raise ValueError("frozen, sac and recursive are not for DecoupleNet")

    def build(self, bands: int, classes: int, oriented: bool = False) -> Network:
        from motes.models.two_stage.network import TwoStage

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
