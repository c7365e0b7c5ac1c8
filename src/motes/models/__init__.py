"""Networks with their losses, the presets and the model file."""

from functools import partial
from pathlib import Path

from motes.utils.exports import load_export

_EXPORTS = {
    "DERNetConfig": "families.dernet",
    "LossConfig": "one_stage.loss",
    "ModelConfig": "network",
    "MoteConfig": "families.mote",
    "Network": "network",
    "OneStageConfig": "one_stage.network",
    "PRESETS": "registry",
    "Targets": "network",
    "YOLOConfig": "families.yolo",
}
__getattr__ = partial(load_export, __name__, _EXPORTS)

# Counting every preset takes most of a minute, so `python -m motes.models.cost` writes the table in advance.
COSTS = Path(__file__).with_name("costs.json")
