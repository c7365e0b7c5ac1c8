import json
import pickle
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

import motes
from motes.models.registry import PRESETS, describe
from motes.models.serialization import build, load_model, read_tensors, write_tensors
from motes.models.transfer import transfer
from tests.made import plain_card


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("write", [torch.save, lambda content, path: path.write_bytes(pickle.dumps(content))])
def test_a_pickle_is_refused_and_not_run(write, tmp_path):
    write(Trap(tmp_path / "ran"), tmp_path / "best.pt")
    with pytest.raises(motes.MotesError, match=r"best\.pt is a pickle.*motes import .*best\.pt --out"):
        motes.load(tmp_path / "best.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("length", [0, 5, 300, -1])
def test_a_truncated_file_is_named(trained, tmp_path, length):
    (tmp_path / "cut.safetensors").write_bytes(trained.read_bytes()[:length])
    with pytest.raises(motes.MotesError, match=r"cut\.safetensors is truncated"):
        motes.load(tmp_path / "cut.safetensors")


def test_other_weights_a_missing_file_and_a_preset_each_get_their_own_message(tmp_path):
    save_file({"x": torch.ones(1)}, tmp_path / "other.safetensors")
    for model, message in [
        (tmp_path / "other.safetensors", "not a Motes model"),
        (tmp_path / "absent.safetensors", "no such model file"),
        ("dernet-s", "a preset, without weights"),
    ]:
        with pytest.raises(motes.MotesError, match=message):
            motes.load(model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "upgrade Motes"),
        ({"thresholds": [0.5]}, "damaged model card"),
        ({"oriented": True}, "do not fit the architecture"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(trained, tmp_path, change, message):
    weights, metadata = read_tensors(trained)
    write_tensors(tmp_path / "m.safetensors", weights, {"motes": json.dumps(json.loads(metadata["motes"]) | change)})
    with pytest.raises(motes.MotesError, match=message):
        load_model(tmp_path / "m.safetensors")


@pytest.mark.parametrize("preset", ["mote-s", "dernet-s"])
def test_transfer_keeps_the_body_and_moves_class_rows_by_name(preset):
    old_card = plain_card(3, ("car", "bus"), architecture=describe(PRESETS[preset]))
    new_card = replace(old_card, classes=("boat", "Car"))
    old, new = build(old_card), build(new_card)
    fresh = {name: x.clone() for name, x in new.state_dict().items()}
    assert 0.99 < transfer(old, old_card, new, new_card) < 1
    torch.testing.assert_close(new.body.state_dict(), old.body.state_dict())
    name = next(name for name, x in new.state_dict().items() if x.ndim == 4 and len(x) == 2)
    assert torch.equal(new.state_dict()[name], torch.stack([fresh[name][0], old.state_dict()[name][0]]))


def test_the_bundled_weights_are_small_state_their_terms_and_need_no_model_option(cli, scenes):
    detector = motes.load()
    assert detector.path.stat().st_size < 5e6
    assert "research" in detector.card.license
    outcome = cli("predict", next((scenes / "val").iterdir()))
    assert (outcome.code, "bundled" in outcome.err, outcome.out.startswith("image,label")) == (0, True, True)


def test_the_bundled_weights_find_the_cars_in_real_photos(real_data):
    dataset = motes.open_dataset(real_data / "visdrone/VisDrone2019-DET-val")
    metrics = motes.evaluate(None, replace(dataset, splits={"val": dataset.split("val")[::20]}), protocol="dense")
    assert {row.name: row.AP50 for row in metrics.per_class}["car"] > 60


def test_a_name_that_yolo_would_download_gets_the_next_step():
    with pytest.raises(motes.MotesError, match=r"does not download.*motes import yolo11n\.pt"):
        motes.load("yolo11n.pt")


def test_a_bug_in_building_a_network_is_not_called_a_damaged_file(monkeypatch):
    monkeypatch.setattr("motes.models.families.mote.MoteConfig.head", lambda *_: {}["bug"])
    with pytest.raises(KeyError, match="bug"):
        motes.load(device="cpu")
