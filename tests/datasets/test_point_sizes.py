"""Each class may have a point size of its own."""

import pytest

from motes.datasets.discovery.loading import open_dataset
from motes.utils.errors import MotesError
from tests.datasets.layouts import IMAGE, write

FILES = {"a.png": IMAGE, "points.csv": "image,label,x,y\na.png,adult,50,50\na.png,2,90,50\n"}


@pytest.mark.parametrize(
    "options",
    [
        {"point_size": {"adult": 20, "2": "8px"}},
        {"point_size": "Adult=20,2=8"},
        {"point_size": "adult = 0,2m; *=8", "gsd": 0.01},
        {"point_size": "adult=20,chick=8", "rename": {"2": "chick"}},
    ],
)
def test_sizes_by_class(tmp_path, options):
    [sample] = open_dataset(write(tmp_path, FILES), **options).samples
    assert sample.annotations.boxes.tolist() == [[40, 40, 60, 60], [86, 46, 94, 54]]


@pytest.mark.parametrize(
    ("size", "message"),
    [("adult=20", "no size for the class '2'"), ("adlut=20,*=8", "adlut"), ("adult=", "one size"), ("2=4,2=5", "one")],
)
def test_mistakes(tmp_path, size, message):
    with pytest.raises(MotesError, match=message):
        open_dataset(write(tmp_path, FILES), point_size=size)


def test_the_option_may_be_repeated(cli, tmp_path):
    assert "adult" in cli("check", write(tmp_path, FILES), "--point-size", "adult=20", "--point-size", "8").out
