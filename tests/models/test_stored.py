"""Files in every released format keep opening, and keep their meaning. Add files here; never replace one."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch

import motes
from motes.datasets.synthetic import write_scenes
from motes.models.registry import from_description
from motes.models.serialization import load_model
from motes.training.folder import RunFolder

STORED = Path(__file__).with_name("stored")
OUTPUTS = json.loads((STORED / "outputs.json").read_text())
LAYOUTS = [layout for file in sorted(STORED.glob("layouts-*")) for layout in json.loads(file.read_text())]


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_stored_model_gives_the_outputs_that_it_gave_when_saved(name):
    rectangles, scores, *_ = load_model(STORED / name)[0](torch.arange(3 * 64 * 64.0).sin().view(1, 3, 64, 64))
    two_cells = torch.cat([rectangles, scores.logit()], 2)[0, [100, 300]]
    assert two_cells.flatten().tolist() == pytest.approx(OUTPUTS[name], abs=2e-3)


@pytest.mark.parametrize("state", sorted(STORED.glob("state-*")), ids=lambda path: path.name)
def test_a_stored_training_state_resumes(state, tmp_path):
    write_scenes(tmp_path / "data", {"train": 2, "val": 1})
    folder = RunFolder(tmp_path)
    shutil.copy(state, folder.state)
    assert folder.load_state()[0].step == 3
    motes.train(tmp_path / "data", out=tmp_path, resume=True, device="cpu")
    run = folder.load_state()[0]
    assert (run.step, run.finished) == (6, True)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout["name"])
def test_a_stored_architecture_still_has_the_same_weights_by_name_and_shape(layout):
    """For networks too large to keep a file of. A library that renames a layer would make their files unreadable."""
    assert weights_digest(from_description(layout["architecture"])) == layout["digest"]


def weights_digest(architecture):
    with torch.device("meta"):
        weights = architecture.build(3, 2).state_dict()
    return hashlib.sha256(
        json.dumps({name: x.shape for name, x in weights.items()}, sort_keys=True).encode()
    ).hexdigest()
