"""The RT-DETR family, which needs the extra `rtdetr` to be built."""

from dataclasses import replace

from motes.models.families.rtdetr.network import RTDETRConfig
from motes.models.plugins import ALL_PLUGINS
from motes.models.registry import Family
from motes.nn.d2fm.encoder import HIERARCHY

_R18, _R50 = RTDETRConfig(), RTDETRConfig("resnet50d", expansion=1.0, decoder_depth=6)
PRESETS = {
    "rtdetr-r18": _R18,
    "rtdetr-r18-der": replace(_R18, plugins=ALL_PLUGINS),
    "rtdetr-r50": _R50,
    "rtdetr-r50-der": replace(_R50, plugins=ALL_PLUGINS),
    "d2rtdetr-r50": replace(_R50, encoding=HIERARCHY),
}
RECIPES: dict[str, dict[str, object]] = {
    # DERNet's Table 17, with the AdamW settings of RT-DETR's authors.
    "rtdetr": {
        "imgsz": 640,
        "batch": 16,
        "epochs": 72,
        "optimizer": "adamw",
        "lr": 1e-4,
        "weight_decay": 1e-4,
        "clip_grad": 0.1,
        "warmup": 0.01,
        "schedule": "constant",
        "scale_jitter": 2.0,
        "mosaic": 0.0,
        "focus": 0.0,
    },
}
FAMILY = Family("rtdetr", RTDETRConfig, PRESETS, RECIPES)
