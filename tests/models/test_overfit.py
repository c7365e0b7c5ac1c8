import pytest

from tests.overfit import overfit


@pytest.mark.learning
@pytest.mark.parametrize(("preset", "oriented"), [("mote-s", False), ("mote-s", True), ("dernet-s", False)])
def test_the_default_families_learn_a_handful_of_real_images(preset, oriented, real_data, tmp_path):
    assert overfit(preset, real_data, tmp_path, 100, oriented) >= 90
