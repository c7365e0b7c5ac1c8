import numpy as np
import pytest

from motes.io.pixels import masked, resize
from motes.io.reader import Pixels
from tests.io.pictures import noise


@pytest.mark.parametrize("bands", [1, 3, 5, 16])
def test_shrinking_averages_any_number_of_bands(bands):
    values = noise(12, 18, bands).astype(np.float32)
    expected = values.repeat(2, 0).repeat(2, 1).reshape(8, 3, 12, 3, bands).mean((1, 3))
    assert np.allclose(resize(Pixels(values), (12, 8)).values, expected, atol=1e-3)


def test_missing_pixels_do_not_darken_their_neighbours():
    valid = np.tri(40, 40, dtype=bool)
    values, shrunk = resize(masked(np.full((40, 40, 3), 200, np.uint8), valid), (10, 10))
    assert np.array_equal(shrunk, np.tri(10, 10, dtype=bool))
    assert np.abs(values[shrunk] - 200.0).max() <= 1 and not values[~shrunk].any()
