from dataclasses import replace

import pytest

import motes
from motes.ablation.variants import Variant, shared_split, split_fingerprint
from motes.datasets.discovery.image_set import ImageSet
from motes.training.few_labels import has_few_labels
from tests.made import plain_card


@pytest.fixture(scope="module")
def unsplit(scenes):
    data = motes.open_dataset(scenes)
    return replace(data, splits={"train": data.split("train")[:12]})


def trained_on(samples):
    return Variant("tuned", "tuned", {}, plain_card(trained_on=str(ImageSet.of(samples))), "")


def names(samples):
    return {sample.name for sample in samples}


def test_a_variant_is_known_by_its_effect():
    variant = Variant.parse("mote-s  ldm=true lr=1e-2", {"lr": "0.5", "bins": "0"})
    assert variant.settings == {"lr": "1e-2", "bins": "0", "ldm": "true", "pretrained": False}
    assert variant.identity == Variant.parse("mote-s micro_batch=2", {"ldm": True, "bins": 0, "lr": 0.01}).identity
    assert variant.identity != Variant.parse("mote-s ldm=true lr=0.02 bins=0", {}).identity


def test_a_preset_starts_from_random_weights_unless_its_recipe_says_otherwise():
    assert Variant.parse("mote-convnext", {}).source is None
    assert "pretrained" not in Variant.parse("dyfrdet-r50 recipe=dyfrdet-aitod", {}).settings


def test_images_are_held_out_of_a_dataset_that_would_train_on_all(unsplit):
    assert has_few_labels(unsplit)
    data = shared_split(unsplit, [Variant.parse("mote-n", {})], None, None)
    assert data.split("val")
    assert not names(data.split("val")) & names(data.split("train"))


def test_no_variants_starting_weights_have_seen_the_validation_images(unsplit):
    samples = unsplit.split("train")
    data = shared_split(unsplit, [trained_on(samples[:3]), trained_on(samples[6:])], None, None)
    assert names(data.split("val")) <= names(samples[3:6])
    with pytest.raises(motes.MotesError, match="no labelled validation images"):
        shared_split(unsplit, [trained_on(samples[:6]), trained_on(samples[6:])], None, None)


def test_the_splits_can_be_thinned_and_then_are_other_conditions(scenes):
    whole = motes.open_dataset(scenes)
    splits = [shared_split(whole, [], *limits) for limits in ((None, None), (6, None), (6, 2))]
    assert [(len(x.split("train")), len(x.split("val"))) for x in splits] == [(24, 4), (6, 4), (6, 2)]
    assert len({split_fingerprint(x) for x in splits}) == 3
