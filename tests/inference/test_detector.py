import numpy as np
import pytest

import motes
from motes.inference.backends import pytorch
from motes.models.registry import PRESETS, describe
from motes.models.serialization import save_model
from motes.training.config import TrainConfig, apply_settings
from tests.made import SMALL, plain_card


@pytest.mark.parametrize(
    ("preset", "settings", "converts"),
    [
        ("mote-s", SMALL, True),
        ("mote-s", SMALL | {"d2fm": "hierarchy", "d2fm_width": 16}, False),
        ("dyfrdet-r18", {}, False),
    ],
)
def test_a_long_run_stays_on_torch_where_that_is_faster(preset, settings, converts, tmp_path, monkeypatch):
    blueprint, conversions = apply_settings(settings, TrainConfig(), PRESETS[preset])[1], []
    save_model(tmp_path / "model.safetensors", blueprint.build(1, 1), plain_card(architecture=describe(blueprint)))
    monkeypatch.setattr(pytorch.CpuRunner, "repaying_pixels", 0)
    monkeypatch.setattr(pytorch.CpuRunner, "_convert", lambda self: conversions.append(self))
    motes.load(tmp_path, "cpu").predict(np.zeros((32, 32), np.uint8), threshold=1)
    assert len(conversions) == converts
