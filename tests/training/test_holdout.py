import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from motes.checkpoint.card import METADATA_KEY, ModelCard, read_card
from motes.checkpoint.weights import WEIGHTS
from motes.datasets.dataset import Annotations, Dataset, Sample
from motes.datasets.discovery.image_set import ImageSet, content_hash
from motes.datasets.merging import merge_datasets
from motes.evaluation.splits import choose_split
from motes.training.holdout import also_trained_on, possible_splits, recording_split, split_for_training
from tests.made import plain_card


def sample(folder, name, content=None, boxes=((0, 0, 5, 5),), size=(9, 9)):
    """Only a file's bytes matter here, so it need not be an image."""
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content or name)
    labels = Annotations(np.array(boxes, float), np.zeros(len(boxes), int), np.zeros(len(boxes), bool))
    return Sample(path, name, size, labels)


def dataset(folder, names=(), **splits):
    return Dataset(folder, "yolo", ("a",), (0,), splits or {"train": [sample(folder, name) for name in names]})


def train(data, folder, source=None, holdout=True):
    """What a training run does with the split: returns it and the card, which is saved in `folder`."""
    split = split_for_training(data, source, folder, holdout)
    card = recording_split(plain_card(), source, data, split)
    folder.mkdir(parents=True, exist_ok=True)
    save_file({}, folder / "model.safetensors", {METADATA_KEY: card.to_json()})
    return split, ModelCard.from_json(card.to_json(), folder)


def names(data, split):
    return {sample.name for sample in data.splits.get(split, [])}


def photos(numbers):
    return [f"IMG_{number:04}.jpg" for number in numbers]


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from(["IMG_{0}{1:03}.jpg", "flight{0}/{1}.jpg", "clip{0}_{1}.jpg"]),
    st.lists(
        st.sets(st.tuples(st.integers(0, 6), st.integers(0, 20)), min_size=8, max_size=40), min_size=2, max_size=3
    ),
    st.booleans(),
)
def test_no_image_changes_sides_as_a_dataset_grows(pattern, additions, fine_tune):
    with tempfile.TemporaryDirectory() as home:
        every, before, card = set(), None, None
        for number, added in enumerate(additions):
            every |= {pattern.format(*pair) for pair in added}
            data = dataset(Path(home, "data"), sorted(every))
            out = Path(home, f"elsewhere{number}/run" if fine_tune else f"runs/{number}")
            split, card = train(data, out, card if fine_tune else None)
            assert names(split, "val")
            assert sorted([*names(split, "train"), *names(split, "val")]) == sorted(every)
            assert not before or all(names(before, side) <= names(split, side) for side in ("train", "val"))
            assert next(possible_splits(data, card)).splits == split.splits
            assert names(choose_split(data, None, [("m", card)]).dataset, "val") == names(split, "val")
            before = split


def test_the_held_out_set_grows_with_the_dataset_and_takes_new_frames_of_its_sequences(tmp_path):
    frames = [f"flight{flight}/{frame}.jpg" for flight in range(7) for frame in range(10)]
    first, _ = train(dataset(tmp_path / "d", frames), tmp_path / "a")
    late = f"{min(names(first, 'val')).split('/')[0]}/10.jpg"
    more = [f"flight{flight}/{frame}.jpg" for flight in range(7, 14) for frame in range(10)]
    second, _ = train(dataset(tmp_path / "d", [*frames, late, *more]), tmp_path / "b")
    assert (len(names(first, "val")), len(names(second, "val")), late in names(second, "val")) == (10, 21, True)


def test_evaluation_scores_the_held_out_and_the_new_images_under_any_name(tmp_path):
    split, card = train(dataset(tmp_path / "d", photos(range(100))), tmp_path / "run")
    renamed = [sample(tmp_path / "copy", f"{136 - at}.jpg", name) for at, name in enumerate(photos(range(136)))]
    scored = choose_split(dataset(tmp_path, train=renamed), None, [("m", card)])
    contents = {sample.path.read_text() for sample in scored.dataset.split("val")}
    assert (contents, scored.trained_images) == (names(split, "val") | set(photos(range(100, 136))), 0)
    assert "IMG" not in card.to_json()
    assert tmp_path.name not in card.to_json()


def test_copies_of_training_images_leave_val_and_test_but_not_a_benchmark(tmp_path, caplog):
    a, b, copy = sample(tmp_path, "a"), sample(tmp_path, "b"), sample(tmp_path, "copy", "a")
    data = dataset(tmp_path, train=[a], val=[b, copy], test=[b, copy])
    split, card = train(data, tmp_path / "run")
    assert names(split, "val") == names(choose_split(data, "test", [("m", card)]).dataset, "test") == {"b"}
    assert "left out 1 of 2 images" in caplog.text
    official = choose_split(replace(data, benchmark="visdrone"), None, [("m", card)])
    assert (names(official.dataset, "val"), official.trained_images) == ({"b", "copy"}, 1)


def test_a_model_that_learnt_from_every_image_gets_a_score_that_is_marked_as_such(tmp_path, caplog):
    split, card = train(data := dataset(tmp_path / "d", photos(range(20))), tmp_path / "run")
    cards = [("m", also_trained_on(card, split.split("val")))]
    assert choose_split(data, None, cards)[1:] == ("train", 20)
    assert choose_split(data, "all", cards).trained_images == 20
    assert "trained on 20 of these 20 images" in caplog.text
    again, _ = train(dataset(tmp_path / "d", photos(range(40))), tmp_path / "next", cards[0][1])
    assert len(names(again, "val") & set(photos(range(20, 40)))) == len(names(again, "val")) >= 4


def test_a_baseline_is_not_scored_on_its_training_images_either(tmp_path):
    a, b, c = (sample(tmp_path, name) for name in "abc")
    cards = [("m", also_trained_on(plain_card(), [image])) for image in (a, b)]
    assert names(choose_split(dataset(tmp_path, train=[a, b, c]), None, cards).dataset, "val") == {"c"}


def test_a_model_with_no_record_gets_a_warning(tmp_path, caplog):
    scored = choose_split(dataset(tmp_path, photos(range(20))), None, [("old", plain_card())])
    assert len(names(scored.dataset, "val")) == 3
    assert "old does not record its training images" in caplog.text


def test_a_missing_record_is_not_forgotten_by_fine_tuning(tmp_path, caplog):
    data, card = dataset(tmp_path / "d", photos(range(40))), plain_card()
    for run in "ab":
        caplog.clear()
        split, card = train(data, tmp_path / run, card)
        assert "starting model does not record" in caplog.text
        assert names(choose_split(data, None, [("m", card)]).dataset, "val") == names(split, "val")
        assert "m was fine-tuned from a model that does not record" in caplog.text


@pytest.mark.parametrize("name", WEIGHTS)
def test_named_weights_are_scored_on_all_of_a_users_images_and_cause_no_warning(tmp_path, caplog, name):
    data, source = dataset(tmp_path / "d", photos(range(20))), read_card(WEIGHTS[name].file)
    _, card = train(data, tmp_path / "run", source)
    assert [len(choose_split(data, None, [("m", x)]).dataset.split("val")) for x in (source, card)] == [20, 3]
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("own_val", [0, 2])
@pytest.mark.parametrize(("holdout", "each"), [(True, 3), (False, 0), (None, 0)])
def test_merged_datasets_follow_the_setting_and_the_few_label_rule(tmp_path, own_val, holdout, each):
    a, b = (dataset(tmp_path, [f"{x}/{name}" for name in photos(range(20))]) for x in "ab")
    if own_val:
        a.splits["val"] = [sample(tmp_path, f"val{number}.jpg") for number in range(own_val)]
    split, card = train(merged := merge_datasets([a, b]), tmp_path / "run", holdout=holdout)
    assert [sum(name[0] == x for name in names(split, "val")) for x in "01"] == [own_val or each, each]
    assert len(split.samples) == 40 + own_val
    assert split.splits in [data.splits for data in possible_splits(merged, card)]
    assert names(choose_split(merged, None, [("m", card)]).dataset, "val") == names(split, "val")


def test_merged_datasets_keep_the_starting_models_split(tmp_path):
    first, card = train(dataset(tmp_path / "a", photos(range(40))), tmp_path / "runs/first")
    grown = [dataset(tmp_path / "a", photos(range(100))), dataset(tmp_path / "b", photos(range(100, 120)))]
    second, _ = train(merge_datasets(grown), tmp_path / "elsewhere/second", card)
    assert all({f"0/{name}" for name in names(first, side)} <= names(second, side) for side in ("train", "val"))


def test_the_held_out_strip_of_a_raster_stays_where_it_is(tmp_path):
    def raster(count):
        corners = np.random.default_rng(0).uniform(0, 990, (count, 2))
        return sample(tmp_path, "a.tif", boxes=np.hstack([corners, corners + 10]), size=(1000, 1000))

    first, card = train(dataset(tmp_path, train=[raster(40)]), tmp_path / "runs/a")
    strip = first.split("val")[0].area
    grown = dataset(tmp_path, train=[raster(200), sample(tmp_path, "b.tif")])
    assert choose_split(grown, None, [("m", card)]).dataset.split("val")[0].area.equals(strip)
    second, card = train(grown, tmp_path / "runs/b")
    assert second.split("val")[0].area.equals(strip)
    assert second.split("train")[0].area.distance(strip) == pytest.approx(10)
    assert next(possible_splits(grown, card)).split("train")[0].area.equals(second.split("train")[0].area)
    whole = choose_split(dataset(tmp_path, val=[raster(200)]), None, [("m", card)]).dataset.split("val")[0]
    assert whole.area.intersection(ImageSet.parse(card.trained_on).part_of(whole)).area == 0


def test_the_hash_follows_the_content(tmp_path):
    flat = np.zeros(2**20, np.uint8)
    flat.tofile(tmp_path / "a.bmp")
    shutil.copy(tmp_path / "a.bmp", tmp_path / "copy.png")
    flat[123_457] = 1
    flat.tofile(tmp_path / "b.bmp")
    a, copy, b, missing = (content_hash(tmp_path / name) for name in ("a.bmp", "copy.png", "b.bmp", "missing"))
    assert (a == copy, a == b, missing) == (True, False, None)
