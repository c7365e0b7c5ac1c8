"""Stored keys are read under their names in the code, and written back as they were."""

import json
from pathlib import Path

from safetensors import safe_open

from motes.training.run import Run

STATE = Path(__file__).parents[1] / "models/stored/state-2.safetensors"


def test_a_state_is_read_under_new_names_and_its_card_keeps_the_stored_ones():
    with safe_open(STATE, "np") as file:
        stored = json.loads(file.metadata()["motes-run"])
    stored["request"]["settings"] |= {"rate": "0.006", "overlap": "giou"}
    stored["card"] = json.dumps(json.loads(stored["card"]) | {"fit": 96, "terms": "CC0"})
    run = Run.from_json(json.dumps(stored), STATE)
    assert (run.config.lr, run.config.scale_jitter, run.card.imgsz, run.card.license) == (0.006, 1.25, 96, "CC0")
    assert {"lr", "iou_loss"} <= run.request.settings.keys() and "lr" in run.history[0]
    written = json.loads(run.to_json())
    assert (json.loads(stored["card"]) | {"format": 3}).items() <= json.loads(written["card"]).items()
    assert Run.from_json(run.to_json(), STATE) == run
