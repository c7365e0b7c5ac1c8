import pytest
import torch

import motes
from motes.models.families.mote import MoteConfig
from motes.models.one_stage.assignment import Assignment
from motes.models.one_stage.coders import CentreCoder
from motes.models.one_stage.network import OneStageConfig
from motes.models.one_stage.uncertainty import UncertaintyHead
from motes.models.serialization import load_model
from motes.training.config import TrainConfig, apply_settings
from tests.made import SMALL
from tests.models.contract import exports_faithfully, keeps_the_contract

TINY = OneStageConfig(MoteConfig(4, (8, 8, 12, 12), (0, 0, 0, 0), 8))
EVERYTHING = {"band": "dynamic", "suppress_from": 0, "ldm": True}


def tiny(settings):
    return apply_settings(settings, TrainConfig(), TINY)[1]


@pytest.mark.parametrize(
    ("settings", "oriented"),
    [
        (EVERYTHING, True),
        ({"band": "static", "mask": "physical", "ldm": True, "bins": 8, "assigner": "task"}, False),
        ({"d2fm": "hierarchy", "d2fm_width": 16}, False),
    ],
)
def test_options_keep_the_contract(settings, oriented, tmp_path):
    keeps_the_contract(tiny(settings), oriented, tmp_path)


@pytest.mark.parametrize("settings", [{"ldm": True}, pytest.param(EVERYTHING, marks=pytest.mark.slow)])
def test_options_export(settings, tmp_path):
    exports_faithfully(tiny(settings), False, tmp_path)


@pytest.mark.parametrize("start", [0.4, pytest.param(1, marks=pytest.mark.slow)])
def test_training_switches_suppression_on_and_uncertainty_reaches_the_results(cli, scenes, tmp_path, start):
    settings = SMALL | EVERYTHING | {"scale": 1, "batch": 2, "suppress_from": start}
    model = motes.train(scenes, out=tmp_path / "run", epochs=0.05, settings=settings, device="cpu").path
    suppressor = load_model(model)[0].suppressor
    assert suppressor.active.item() == pytest.approx(float(start < 1), abs=1e-3)
    assert all(bool(x.moves.weight.any()) == (start < 1) for x in suppressor.predictors.values())
    header, row, *_ = cli("predict", next(scenes.rglob("*.png")), "--model", model, "--threshold", 0).out.splitlines()
    assert header.endswith("y2,uncertainty")
    assert 0.05 < float(row.split(",")[-1]) < 1


def test_options_add_no_weights_unless_asked_for():
    assert {name.split(".")[0] for name in TINY.build(3, 2).state_dict()} == {"body", "head"}


def test_the_loss_reads_each_cells_own_codes_and_measures_errors_in_its_units():
    torch.manual_seed(0)
    doubt, codes = UncertaintyHead([3, 5]), [torch.randn(1, 2, 2, 3), torch.randn(1, 1, 2, 5)]
    with torch.no_grad():
        doubt.spread.sigma.weight.copy_(torch.randn(1, 32) / 4)
    # A box of three cells a side, against a label half a cell to its right and twice as tall with the 2 px of slack.
    truth = torch.tensor([0.5, 0, 3, 6.5, 0, 4]).expand(1, 3, 6)
    cells, parameters = torch.tensor([[3, 4, 5]]), torch.zeros(1, 3, 4)
    costs = doubt.costs(codes, parameters, Assignment(cells, truth, None, None), CentreCoder())
    local = torch.tensor([0.0, 0, 3, 3])
    sigma = torch.stack(
        [doubt(level, codes[level][0, y, x], local) for level, y, x in ((0, 1, 1), (1, 0, 0), (1, 0, 1))]
    )
    squared = (0.5 / 3.5 / 0.25) ** 2 + (torch.tensor(2.0).log() / 0.5) ** 2
    assert len(set(sigma.tolist())) == 3
    assert sigma.max() < 0.8
    torch.testing.assert_close(costs[0], (squared / sigma**2 + 8 * sigma.log()) / 4)
