"""A recipe keeps its paper's batch and learning rate when memory holds only a part of the batch."""

import pytest
import torch

from motes.models.one_stage.network import OneStage
from motes.models.registry import PRESETS, RECIPES
from motes.training.config import TrainConfig, apply_settings
from motes.training.folder import RunFolder
from motes.training.memory import MicroBatches
from motes.workflows.train import train
from tests.made import SMALL

LAYERS = {key: value for key, value in SMALL.items() if key != "batch"}


@pytest.mark.parametrize(
    ("given", "batch", "micro_batch"),
    [({}, 16, None), ({"batch": "4"}, 16, 4), ({"batch": 32}, 32, None), ({"batch": 4, "lr": 0.01}, 4, None)],
)
def test_a_lower_batch_becomes_the_micro_batch_unless_a_learning_rate_comes_with_it(given, batch, micro_batch):
    config, _ = apply_settings({"recipe": "paper", **given}, TrainConfig(), PRESETS["dernet-s"])
    assert (config.batch, config.micro_batch, config.lr) == (batch, micro_batch, 0.01)


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_parts_add_up_to_a_recipes_batch_however_few_crops_fit(recipe):
    batch = RECIPES[recipe]["batch"]
    for most in range(1, batch + 1):
        parts = MicroBatches.of(batch, 640, most)
        assert parts.batch <= most
        assert parts.count * parts.batch == batch
        while parts.batch > 2:
            parts = parts.halved(None)
            assert parts.count * parts.batch == batch


def test_a_run_that_is_short_of_memory_takes_the_recipes_steps(scenes, tmp_path, monkeypatch):
    loss, seen = OneStage.loss, []

    def within_five_crops(self, images, *rest):
        if len(images) > 5:
            raise torch.OutOfMemoryError("CUDA out of memory")
        seen.append(len(images))
        return loss(self, images, *rest)

    monkeypatch.setattr(OneStage, "loss", within_five_crops)
    settings = LAYERS | {"recipe": "paper", "imgsz": 64, "precision": "float32"}
    train(scenes, "mote-s", out=tmp_path, epochs=2, settings=settings, device="cpu")
    run = RunFolder(tmp_path).load_state()[0]
    # Two passes over 24 images are three batches of 16.
    assert (run.step, run.config.lr, seen) == (3, 0.01, [4] * 12)
