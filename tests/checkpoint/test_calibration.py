import json
from dataclasses import replace

import pytest

from motes import MotesError
from motes.checkpoint.calibration import Calibration
from motes.checkpoint.card import ModelCard
from tests.made import plain_card

CARD = replace(plain_card(calibration=Calibration((2.0,), (0.0,))), thresholds=(0.1,))


def test_a_card_stores_raw_thresholds_and_opens_with_calibrated_ones():
    assert json.loads(CARD.to_json())["thresholds"] == pytest.approx([0.25])  # Odds of 1 to 3, squared, are 1 to 9.
    assert ModelCard.from_json(CARD.to_json(), "a.onnx") == CARD


@pytest.mark.parametrize("slopes", [[-1], [0], [1, 1], ["steep"]])
def test_a_damaged_calibration_is_named(slopes):
    fields = json.loads(CARD.to_json()) | {"calibration": {"slopes": slopes, "intercepts": [0] * len(slopes)}}
    with pytest.raises(MotesError, match="damaged model card"):
        ModelCard.from_json(json.dumps(fields), "a.onnx")
