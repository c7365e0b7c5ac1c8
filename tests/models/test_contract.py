"""The contract, over every preset."""

import json

import pytest

from motes.models import COSTS
from motes.models.cost import preset_cost
from motes.models.registry import PRESETS, family
from tests.models.contract import exports_faithfully, keeps_the_contract

# Each family lists its cheapest preset first.
FIRSTS = set({family(architecture).name: name for name, architecture in reversed([*PRESETS.items()])}.values())


def oriented(name):
    return "obb" in name or name.startswith("rtmdet")


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_keeps_the_contract(name, tmp_path):
    keeps_the_contract(PRESETS[name], oriented(name), tmp_path)


@pytest.mark.parametrize("name", ["mote-s", "dernet-s"])
def test_one_stage_presets_keep_it_with_oriented_boxes(name, tmp_path):
    keeps_the_contract(PRESETS[name], True, tmp_path)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[] if x in FIRSTS else pytest.mark.slow) for x in PRESETS])
def test_every_preset_exports(name, tmp_path):
    exports_faithfully(PRESETS[name], oriented(name), tmp_path)


@pytest.mark.parametrize("name", PRESETS)
def test_the_listed_cost_is_the_counted_one(name):
    """If not, run `python -m motes.models.cost`."""
    listed = {row["name"]: row for row in json.loads(COSTS.read_text())}
    counted = preset_cost(name)
    assert listed[name] == counted | {"gflops": pytest.approx(counted["gflops"])}
