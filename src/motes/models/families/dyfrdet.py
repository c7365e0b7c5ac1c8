"""DyFrDet on each of its base detectors, and Faster R-CNN as their baseline."""

from dataclasses import replace

from motes.models.registry import Family
from motes.models.two_stage.network import DECOUPLENET, TwoStageConfig
from motes.nn.dyfrdet.dyfrfpn import DyFrFPNConfig

_DYFRDET = TwoStageConfig(suppression=DyFrFPNConfig(band="dynamic"), ldm=True)
_ON_CFINET = replace(
    _DYFRDET,
    proposer="coarse-to-fine",
    anchor=2.0,
    proposals=3000,
    proposal_iou=0.8,
    anchor_samples=512,
    roi_samples=256,
    positive_share=0.5,
    imitation=True,
)
_ON_ORIENTED_RCNN = replace(_DYFRDET, anchor=1.0, proposals=2000, proposal_iou=0.8)

PRESETS = {
    "dyfrdet-r18": replace(
        _ON_CFINET,
        backbone="resnet18.a1_in1k",
        width=64,
        hidden=256,
        normalised=True,
        proposals=2000,
        anchor_samples=1024,
        bin_samples=1,
        imitation=False,
        head_lr_scale=1.0,
    ),
    "dyfrdet-r50": _ON_CFINET,
    "dyfrdet-r50-sac": replace(_DYFRDET, sac=True, recursive=True, proposer="rfla", proposals=3000, cascade=3),
    "dyfrdet-r50-obb": _ON_ORIENTED_RCNN,
    "dyfrdet-decouplenet-obb": replace(_ON_ORIENTED_RCNN, backbone=DECOUPLENET, anchor=8.0),
    "faster-rcnn-r50": TwoStageConfig(),
}

# What the paper's schedules share: mirrored crops at one scale, and SGD on a pretrained backbone.
_PAPER: dict[str, object] = {
    "pretrained": True,
    "frozen": True,
    "batch": 4,
    "optimizer": "sgd",
    "lr": 0.01,
    "head_lr_scale": 1.0,
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "clip_grad": 35.0,
    "schedule": "steps",
    "lr_milestones": (2 / 3, 11 / 12),
    "suppress_from": 2 / 3,
    "ema_window": 0.0,
    "scale_jitter": 1.0,
    "mosaic": 0.0,
    "colour": 0.0,
    "upright": True,
}
_AI_TOD = _PAPER | {"scale": 1.0, "crop": 800, "focus": 0.0, "epochs": 36, "warmup": 0.04}
# Tiles of 800 pixels, enlarged to 1,200 and rounded up to the stride.
_SODA = _PAPER | {"scale": 1.5, "crop": 1216, "epochs": 12, "warmup": 0.005}
_FROM_SCRATCH = {"pretrained": False, "frozen": False, "optimizer": "adamw", "lr": 1e-4, "weight_decay": 0.05}
RECIPES: dict[str, dict[str, object]] = {
    "dyfrdet-aitod": _AI_TOD,
    "dyfrdet-aitod-sac": _AI_TOD | {"lr": 0.005},
    "dyfrdet-soda-d": _SODA | {"anchor_samples": 256, "proposals": 300},
    "dyfrdet-soda-a": _SODA | {"batch": 2},
    "dyfrdet-soda-a-decouplenet": _SODA | _FROM_SCRATCH | {"batch": 2},
}
FAMILY = Family("two-stage", TwoStageConfig, PRESETS, RECIPES)
