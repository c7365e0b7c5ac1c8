from itertools import product

import pytest
import torch

from motes.models.cost import folded_cost
from motes.models.families.yolo import BINS, PRESETS, RECIPES
from motes.nn import LGE, LGEW, WDG, D2FMConv, FDHead
from motes.training.config import TrainConfig, apply_settings
from motes.utils.errors import MotesError
from tests.overfit import overfit

# With 80 classes. They count the numbers of the box bins, which Motes does not store.
PUBLISHED = {
    "yolov8-n": 3_157_200,
    "yolov8-s": 11_166_560,
    "yolov8-m": 25_902_640,
    "yolo11-n": 2_624_080,
    "yolo11-s": 9_458_752,
    "yolo11-m": 20_114_688,
    "yolo12-n": 2_602_288,
    "yolo12-s": 9_284_096,
    "yolo12-m": 20_199_168,
}


def shaped(name, classes=80, **settings):
    with torch.device("meta"):
        return apply_settings(settings, TrainConfig(), PRESETS[name])[1].build(3, classes)


def count(module):
    return sum(x.numel() for x in module.parameters())


@pytest.mark.parametrize("name", PUBLISHED)
def test_hosts_have_the_published_counts(name):
    assert count(shaped(name)) + BINS == PUBLISHED[name]


def test_so_has_yolov8_with_a_level_at_stride_4():
    network = shaped("yolov8-s", p2=True)
    assert (count(network) + BINS, network.strides) == (10_884_336, (4, 8, 16, 32))


def test_stages_have_the_counts_of_dernets_table_7():
    body = shaped("yolo11-s").body
    expected = [26_080, 103_360, 346_112, 1_380_352, 443_776, 127_680, 345_472, 1_511_424]
    assert [count(stage) for stage in (*body.stages, *body.top_down, *body.bottom_up)] == expected


def test_the_p2_row_of_dernets_table_2():
    assert count(shaped("yolo11-s", 10, p2=True, coarsest=8)) / 1e6 == pytest.approx(6.4, abs=0.05)


@pytest.mark.parametrize(("wdg", "lge", "fdhead"), list(product([False, True], repeat=3)))
def test_each_switch_adds_its_own_blocks(wdg, lge, fdhead):
    network = shaped("yolo11-n", p2=True, coarsest=8, wdg=wdg, lge=lge, fdhead=fdhead)
    kinds = [type(module) for module in network.modules()]
    assert [kinds.count(kind) for kind in (WDG, LGE, LGEW, FDHead)] == [2 * wdg, 2 * lge, lge, fdhead]
    assert (network.architecture == PRESETS["yolo11-n-der"]) == (wdg and lge and fdhead)


def test_d2yolo11_costs_what_its_paper_says():
    parameters, gflops = folded_cost(shaped("d2yolo11-s"))
    assert (parameters / 1e6, gflops) == pytest.approx((10.7, 28), rel=0.1)


def test_d2fms_ablations_reach_every_block():
    network = shaped("d2yolo11-s", d2fm_fusion="addition", d2fm_dilation=3)
    assert {(x.attend, x.fixed) for x in network.modules() if isinstance(x, D2FMConv)} == {(False, 3)}


@pytest.mark.parametrize("name", RECIPES)
def test_recipes_apply_to_the_hosts(name):
    recipe, architecture = apply_settings({"recipe": name}, TrainConfig(), PRESETS["yolo11-s"])
    assert (recipe.optimizer, recipe.imgsz) == ("sgd", 640)
    assert architecture == PRESETS["d2yolo11-s" if name == "d2fm" else "yolo11-s"]


@pytest.mark.parametrize(
    "setting", [{"widths": "8,8,8,8"}, {"widths": "8,8,8,8,12"}, {"depths": "1,1,1,0"}, {"coarsest": 4}], ids=str
)
def test_impossible_layers_are_refused(setting):
    with pytest.raises(MotesError, match="bad setting"):
        shaped("yolo11-s", **setting)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("preset", "settings"),
    [("yolo11-n", {}), ("yolo11-n", {"d2fm": "hierarchy"}), ("yolo12-n", {}), ("yolov8-n", {}), ("yolo11-n-der", {})],
    ids=str,
)
def test_each_kind_learns_a_handful_of_real_images(preset, settings, real_data, tmp_path):
    assert overfit(preset, real_data, tmp_path, 100, **settings) >= 90
