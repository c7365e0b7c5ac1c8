"""Listing the presets."""

import json
from typing import TypedDict

from motes.models import COSTS
from motes.models.registry import added_families


class PresetCost(TypedDict):
    name: str
    parameters: int
    gflops: float


def list_models() -> list[PresetCost]:
    """Every preset with its cost at inference, for 10 classes and a 640x640 RGB image."""
    rows = json.loads(COSTS.read_text(encoding="utf-8"))
    if added := [name for family in added_families() for name in family.presets]:
        from motes.models.cost import preset_cost

        rows += map(preset_cost, added)
    return rows
