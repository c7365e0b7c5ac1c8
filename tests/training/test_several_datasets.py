from dataclasses import replace

import numpy as np
import pytest
import torch

import motes
from motes.datasets.merging import merge_datasets
from motes.datasets.synthetic import write_scenes
from motes.models.network import Targets
from motes.models.registry import PRESETS
from motes.training.auto_config import prepare
from motes.training.data.cache import ImageCache
from motes.training.data.patches import cut_patches
from motes.training.data.sampler import CropSampler
from motes.training.run import Request

CPU = torch.device("cpu")


@pytest.fixture
def two(scenes):
    """The scenes with their classes sheep, car and bush, and a few of them again as CAR, cow and goat."""
    first = motes.open_dataset(scenes)
    few = {"train": first.split("train")[:3], "val": first.split("val")[:1]}
    return first, replace(first, classes=("CAR", "cow", "goat"), splits=few)


def test_classes_of_one_name_become_one_and_every_object_keeps_its_name(two):
    merged = merge_datasets(two)
    assert merged.classes == ("sheep", "car", "bush", "cow", "goat")
    assert merged.class_ids == (3, 7, 90, 91, 92)

    def names(dataset):
        return [dataset.classes[label].lower() for x in dataset.split("train") for label in x.annotations.labels]

    assert names(merged) == names(two[0]) + names(two[1])
    assert len({sample.name for sample in merged.split("train")}) == 27
    assert {sample.source.unlabelled for sample in merged.samples} == {(3, 4), (0, 2)}
    assert not merge_datasets(two, partial_labels=False).partially_labelled


def test_classes_that_one_dataset_tells_apart_by_case_stay_apart(two):
    cased = replace(two[0], classes=("Car", "car", "Cow"))
    merged = merge_datasets([cased, two[1]])
    assert merged.classes == ("Car", "car", "Cow", "CAR", "goat")
    for before, after in zip(cased.split("train"), merged.split("train"), strict=False):
        assert after.annotations.labels.tolist() == before.annotations.labels.tolist()
    assert merge_datasets([two[1], cased]).classes == ("CAR", "cow", "goat", "Car", "car")


@pytest.mark.parametrize(
    ("change", "weights", "message"),
    [
        ({"oriented": True}, None, "oriented"),
        ({"gsd": 0.1}, None, "gsd"),
        ({}, [1], "weights"),
        ({}, [1, 0], "weights"),
    ],
)
def test_what_cannot_be_joined_is_refused(two, change, weights, message):
    with pytest.raises(motes.MotesError, match=message):
        merge_datasets([two[0], replace(two[1], **change)], weights)


def test_crops_follow_the_weights_and_show_only_classes_that_they_label(two):
    merged = merge_datasets(two, [1, 3])
    run, _ = prepare(merged, Request("mote-n", settings={"batch": 200, "crop": 64}), CPU)
    cache = ImageCache(cut_patches(merged.split("train"), run.card), run.card, True, 100, 1, (0,), CPU)
    plan = CropSampler(cache.at(0), run.config, 3, False, 5).plan((0,))
    assert plan.unlabelled[:, 0].mean() == pytest.approx(0.75, abs=0.08)
    real = plan.labels >= 0
    assert real.sum() > 200
    assert not plan.unlabelled[plan.images[real], plan.labels[real]].any()


def test_an_unlabelled_class_is_not_taught_as_background_except_on_other_objects():
    torch.manual_seed(0)
    network = PRESETS["mote-n"].build(3, 2)
    logits = []
    network.head.classifiers[0].register_forward_hook(lambda _, __, output: logits.append(output))
    unlabelled = torch.tensor([[False, True], [False, False]])
    targets = Targets(torch.tensor([0]), torch.tensor([[12.0, 12, 9, 9, 0]]), torch.tensor([0]), unlabelled)
    loss = network.loss(torch.randn(2, 3, 64, 64), targets, torch.tensor(0.5))["class"]
    taught = torch.autograd.grad(loss, logits)[0].numpy() != 0
    assert taught[1].all() and taught[0, 0].all()
    rows, columns = np.nonzero(taught[0, 1])
    assert len(rows) and max(*rows, *columns) <= 4


def test_a_model_that_cannot_leave_classes_out_is_refused(two):
    with pytest.raises(motes.MotesError, match="one-stage"):
        prepare(merge_datasets(two), Request("dyfrdet-r18", settings={"backbone": "resnet10t"}), CPU)


def test_the_command_trains_one_model_on_two_folders(cli, scenes, tmp_path):
    other = tmp_path / "other"
    write_scenes(other, {"train": 3, "val": 1})
    for file in other.rglob("*.json"):
        file.write_text(file.read_text().replace("sheep", "goat"))
    outcome = cli("train", scenes, other, "--model", "mote-n", "--epochs", 0.1, "--out", tmp_path / "run")
    assert outcome.code == 0, outcome.err
    assert motes.load(tmp_path / "run").card.classes == ("sheep", "car", "bush", "goat")
