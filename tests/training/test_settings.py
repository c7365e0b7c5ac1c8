import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from motes import MotesError
from motes.models.registry import PRESETS
from motes.training.auto_config import choose_compilation
from motes.training.budget import Budget
from motes.training.config import TrainConfig, apply_settings
from motes.training.data.sizing import Sizes, choose_batch, choose_crop, choose_scale
from motes.training.run import Request
from motes.training.schedule import learning_rate


def test_settings_reach_the_recipe_the_loss_and_the_layers():
    settings = {"recipe": "paper", "batch": "4", "flip": "False", "imgsz": "none", "orientations": "2", "p4": "true"}
    recipe, architecture = apply_settings(settings, TrainConfig(), PRESETS["dernet-s"])
    assert (recipe.optimizer, recipe.schedule, recipe.micro_batch, recipe.flip, recipe.imgsz) == (
        "sgd",
        "cosine",
        4,
        False,
        None,
    )
    assert (architecture.loss.iou_loss, architecture.layers.orientations, architecture.layers.p4) == ("ciou", 2, True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lrr": "1"}, "unknown setting 'lrr' .did you mean 'lr'"),
        ({"recipe": "yolo"}, "unknown recipe 'yolo'.*paper"),
        ({"batch": "1.5"}, "batch=1.5: expected a whole number"),
        ({"optimizer": "adam"}, "expected one of muon, sgd"),
        ({"rate": "1"}, "'rate' is now called 'lr'"),
        ({"overlap": "iou"}, "'overlap' is now called 'iou_loss'"),
        ({"lr0": "0.01"}, "'lr0' is a YOLO setting .* use 'lr'"),
        ({"lr": "nan"}, "lr must be from"),
        ({"crop": "100"}, "multiple of 32"),
        ({"widths": "8,8"}, "four numbers"),
        ({"box_weight": "-1"}, "weights must"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(MotesError, match=message):
        apply_settings(settings, TrainConfig(), PRESETS["mote-s"])


def with_objects_of(side, image=2000):
    return Sizes(np.full(5, side), image)


@pytest.mark.parametrize(("side", "scale"), [(1, 4), (6, 2), (10, 1.25), (14, 1), (26, 1), (100, 0.25)])
def test_small_objects_are_enlarged_and_only_large_ones_shrunk(side, scale):
    assert choose_scale(with_objects_of(side)) == scale


def test_crop_and_batch_follow_the_objects_the_images_and_the_device():
    assert [choose_crop(with_objects_of(side), 1, "cpu") for side in (10, 100, 900)] == [192, 224, 384]
    assert choose_crop(with_objects_of(10), 1, "cuda") == 512
    assert choose_crop(with_objects_of(10, image=64), 1, "cuda") == 128
    assert [choose_batch(512, "cuda"), choose_batch(512, "cuda", 2e6), choose_batch(512, "cpu")] == [32, 8, 2]
    assert [choose_batch(512, "cuda", whole_run=pixels) for pixels in (1e8, 4e9)] == [2, 8]


def test_a_cpu_compiles_only_when_told():
    cpu = torch.device("cpu")
    assert (choose_compilation(None, 1e6, cpu), choose_compilation(True, 1, cpu)) == ("none", "whole")


def test_the_rate_rises_holds_and_ends_at_zero():
    rates = [learning_rate(TrainConfig(lr=1), round(1000 * progress), progress) for progress in (0, 0.3, 0.7, 1)]
    assert rates == pytest.approx([0.05, 1, 0.5, 0])
    assert learning_rate(TrainConfig(lr=1, schedule="cosine"), 500, 0.5) == pytest.approx(0.505)


@pytest.mark.parametrize("earlier", [0, 25])
def test_a_budget_in_minutes_counts_set_up_and_earlier_attempts_and_keeps_its_reserve(earlier):
    run = SimpleNamespace(request=Request(minutes=1), seconds=earlier, step=0, progress=earlier / 60)
    now = [107.0]
    budget, seen = Budget(run, started=100.0, clock=lambda: now[0]), []
    while run.progress < 1:
        now[0] += 0.4
        budget.advance(reserve=5)
        seen.append(run.progress)
    assert 54.5 <= now[0] - 100 + earlier <= 55
    assert seen == sorted(seen)
    assert np.diff(seen).max() < 0.04


def test_a_budget_in_epochs_ignores_the_clock():
    run = SimpleNamespace(request=Request(epochs=2), epoch_steps=2.5, seconds=0, step=0, progress=0)
    budget = Budget(run, started=0, clock=lambda: 1e9)
    for _ in range(5):
        assert run.progress < 1
        budget.advance(reserve=math.inf)
    assert run.progress == 1
