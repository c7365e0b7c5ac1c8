import importlib
import os
from types import SimpleNamespace

import numpy as np
import pytest

from motes.exporting.quantisation import CALIBRATION_TILES, TileCollector
from motes.inference.backends import runtimes


@pytest.mark.parametrize(
    ("load", "switch"),
    [(runtimes.import_onnxruntime, "ORT_DISABLE_TELEMETRY"), (runtimes.import_openvino, "OPENVINO_TELEMETRY_OPTOUT")],
)
def test_telemetry_is_off_before_a_runtime_loads(load, switch, monkeypatch):
    def stand_in(name):
        return SimpleNamespace(switch=os.environ[switch], disable_telemetry_events=list)

    monkeypatch.setenv(switch, "0")
    monkeypatch.setattr(importlib, "import_module", stand_in)
    assert load().switch == "1"


def test_openvino_honours_that_switch():
    runtimes.import_openvino()
    assert importlib.import_module("openvino_telemetry").Telemetry().consent is False


def test_calibration_keeps_a_bounded_sample_from_start_to_end():
    collector = TileCollector(32)
    collector.submit(np.arange(1000.0).reshape(-1, 1, 1, 1), 0)
    kept = np.concatenate(collector.tiles).ravel()
    assert len(set(kept)) == len(kept) == CALIBRATION_TILES
    assert 400 < kept.mean() < 600
