from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motes.datasets.dataset import Annotations, Dataset, Sample
from motes.datasets.discovery.loading import open_dataset
from motes.datasets.discovery.splitting import with_validation
from motes.datasets.names import split_of_file, split_of_folder


def dataset(names, label=lambda name: 0):
    def sample(name):
        labels = Annotations(np.array([[0.0, 0, 5, 5]]), np.array([label(name)]), np.array([False]))
        return Sample(Path(name), name, (9, 9), labels)

    return Dataset(Path(), "yolo", ("a", "b"), (0, 1), {"train": [sample(name) for name in names]})


def divide(source):
    splits = with_validation(source).splits
    return [[sample.name for sample in splits[split]] for split in ("train", "val")]


@pytest.mark.parametrize("sequences", [2, 3, 12])
@pytest.mark.parametrize(
    "pattern",
    [
        "flight {s}/DJI_{f:04}.JPG",
        "{s:07}_{f:05}_d_{f:07}.jpg",
        "clip{s}_frame{f}.png",
        "site_{letter}_{f}.png",
        "DJI_202401{s:02}1200{f:02}_{f:04}_D.JPG",
        "IMG_202401{s:02}_12{f:04}.jpg",
        "video-{s}_mp4-{f}_jpg.rf.{f}a{s}9.jpg",
    ],
)
def test_sequences_stay_whole(pattern, sequences):
    owner = {pattern.format(s=s, f=f, letter=chr(97 + s)): s for s in range(1, sequences + 1) for f in range(20)}
    train, val = divide(dataset(owner))
    assert not {owner[name] for name in train} & {owner[name] for name in val}
    assert len(val) == (40 if sequences == 12 else 20)


def test_one_sequence_is_cut_into_runs():
    _, val = divide(dataset([f"{frame}.jpg" for frame in range(1000)]))
    frames = np.sort([int(name[:-4]) for name in val])
    assert 140 <= len(frames) <= 160
    assert (np.diff(frames) > 1).sum() <= 3


def test_copies_of_one_image_stay_together():
    train, val = divide(dataset([f"{frame}_jpg.rf.{copy}.jpg" for frame in range(9) for copy in "abc"]))
    assert not {name[0] for name in train} & {name[0] for name in val}


def test_no_class_is_taken_from_training():
    names = [f"{folder}/{frame}.jpg" for folder in "xy" for frame in range(20)]
    train, _ = divide(dataset(names, label=lambda name: int(name[0] == "x")))
    assert {name[0] for name in train} == {"x", "y"}


@given(st.lists(st.from_regex(r"([ab]/)?[ab_0-9]{1,8}", fullmatch=True), min_size=2, max_size=40, unique=True))
def test_any_names_are_divided_whatever_their_order(stems):
    names = [f"{stem}.jpg" for stem in stems]
    train, val = divide(dataset(names))
    assert 0 < len(val) <= len(train)
    assert sorted(train + val) == sorted(names)
    assert divide(dataset(names[::-1])) == [train, val]


def test_what_needs_or_allows_no_split_is_unchanged():
    divided, single = with_validation(dataset(["1.jpg", "2.jpg"])), dataset(["1.jpg"])
    assert with_validation(divided) is divided
    assert with_validation(single) is single


def test_no_real_drone_sequence_is_on_both_sides(real_data):
    train, val = divide(open_dataset(real_data / "visdrone/VisDrone2019-DET-train"))
    assert not {name[:7] for name in train} & {name[:7] for name in val}
    assert 0.1 < len(val) / len(train + val) < 0.2


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("dev", "val"),
        ("Eval", "val"),
        ("evaluation_set", "val"),
        ("holdout", "test"),
        ("held-out", "test"),
        ("Train and Validation", "trainval"),
        ("train_val", "trainval"),
        ("VisDrone2019-DET-test-dev", "test"),
        ("medieval", None),
        ("devon", None),
    ],
)
def test_other_names_for_the_splits(name, split):
    assert split_of_folder(("images", name)) == split_of_file(name) == split
