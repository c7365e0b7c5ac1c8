import numpy as np
import pytest
from PIL import Image

from motes.io.images import open_image
from motes.utils.errors import ImageError
from tests.io.pictures import noise

RGB = noise()


@pytest.mark.parametrize(
    "source",
    [
        RGB,
        RGB.transpose(2, 0, 1),
        RGB[::-1, :, ::-1].copy()[::-1, :, ::-1],
        np.asfortranarray(RGB),
        RGB.astype(np.int64),
        RGB.astype(np.float64),
        RGB / 255,
        (RGB / 255).astype(np.float16),
        (RGB * np.uint16(257)).astype(">u2"),
        RGB * np.int32(257),
        np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]),
        Image.fromarray(RGB),
        Image.fromarray(RGB).convert("RGBA"),
    ],
)
def test_every_spelling_of_a_picture_reads_the_same(source):
    picture = open_image(source)
    values, valid = picture.read()
    assert valid is None and values.dtype == picture.dtype and picture.dtype in (np.uint8, np.uint16, np.float32)
    assert np.array_equal((values * (255 / picture.full_scale)).round(), RGB)


def test_grey_masks_and_measurements():
    assert open_image(np.eye(2, dtype=bool)).read().values.tolist() == [[[255], [0]], [[0], [255]]]
    assert open_image(np.full((5, 5), 21.5)).read().values.max() == 21.5
    assert open_image(Image.fromarray(np.full((5, 5), 1050, np.uint16))).read().values.max() == 1050
    assert open_image(noise(bands=8).transpose(2, 0, 1)).bands == 8


def test_gaps_are_not_valid_and_the_array_is_left_alone():
    floats = np.full((8, 8, 3), 0.5, np.float32)
    floats[0, 0], floats[1, 1, 0] = np.nan, np.inf
    rgba = noise(8, 8, 4)
    rgba[0, 0, 3] = 0
    hidden = np.ma.masked_array(noise(8, 8), np.isnan(floats))
    for source in (floats, rgba, hidden):
        before = np.array(source)
        values, valid = open_image(source).read()
        assert np.argwhere(~valid).tolist() == [[0, 0]]
        assert np.isfinite(values).all() and not values[0, 0].any()
        assert np.array_equal(np.array(source), before, equal_nan=True)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((0, 5, 3)),
        np.zeros(9),
        np.zeros((2, 8, 8, 3)),
        np.zeros((20, 20, 20)),
        np.zeros((4, 4), complex),
        np.array([["a"]]),
        np.full((4, 4), -1),
        np.full((4, 4), 70_000),
    ],
)
def test_what_is_no_picture_is_refused(array):
    with pytest.raises(ImageError, match=r"^array: "):
        open_image(array)
