"""Pushing to a hub and loading from one."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from huggingface_hub import HfApi, constants
from markdown_it import MarkdownIt

import motes
from motes.checkpoint.hub import Repository
from motes.checkpoint.weights import model_file
from motes.models.registry import PRESETS, describe
from motes.models.serialization import build, save_model
from motes.training.config import TrainConfig, apply_settings
from motes.workflows.push import readme
from tests.hub import Stored, local_hub
from tests.made import SMALL, plain_card

MODEL = "model.safetensors"
CARD = plain_card(
    3,
    ("moth", "fly"),
    architecture=describe(apply_settings({k: str(v) for k, v in SMALL.items()}, TrainConfig(), PRESETS["mote-s"])[1]),
    license="CC BY 4.0",
    scores={"AP": 31.26, "AP50": 60.0, "images": 1200},
)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with local_hub(monkeypatch, tmp_path / "cache") as hub:
        yield hub


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two runs' model files, the second with other terms."""
    files = [tmp_path_factory.mktemp("secret-project") / MODEL for _ in range(2)]
    for file, card in zip(files, (CARD, replace(CARD, license="second")), strict=True):
        save_model(file, build(card), card)
    (files[0].parent / "state.safetensors").write_bytes(b"private")
    return files


@pytest.fixture
def published(hub, models):
    stored = hub.repositories["ann/pests"] = Stored(private=False)
    stored.tags["v1"] = stored.commit({MODEL: models[0].read_bytes(), "setup.py": b"", "model.pt": b""})
    stored.commit({MODEL: models[1].read_bytes()})
    return stored


def test_a_pushed_model_is_private_described_and_loads_again(cli, hub, models):
    outcome = cli("push", models[0].parent, "ann/pests")
    stored = hub.repositories["ann/pests"]
    assert (outcome.code, outcome.out, stored.private) == (0, f"hf://ann/pests@{stored.head}\n", True)
    assert stored.files.keys() == {".gitattributes", "README.md", MODEL}
    assert stored.files[MODEL] == models[0].read_bytes()
    page = stored.files["README.md"].decode()
    for expected in ("| moth | 0.250 |", "| AP | 31.3 |", "On 1,200 validation", "CC BY 4.0", '"hf://ann/pests"'):
        assert expected in page
    assert not any(b"secret-project" in content for content in stored.files.values())
    assert motes.load(outcome.out.strip()).path.read_bytes() == models[0].read_bytes()


def test_nothing_is_replaced_unless_asked(cli, hub, models):
    motes.push(motes.load(models[0]), "hf://ann/pests")
    stored = hub.repositories["ann/pests"]
    stored.commit({"notes.txt": b"mine"})
    refused = cli("push", models[1], "ann/pests")
    assert (refused.code, "--overwrite" in refused.err, stored.files[MODEL]) == (1, True, models[0].read_bytes())
    assert cli("push", models[1], "ann/pests", "--overwrite").code == 0
    assert (stored.files[MODEL], stored.files["notes.txt"]) == (models[1].read_bytes(), b"mine")


def test_a_readme_is_kept_even_if_it_arrives_during_the_push(hub, models, monkeypatch):
    stored = hub.repositories["ann/pests"] = Stored(private=True)
    look = HfApi.model_info
    monkeypatch.setattr(HfApi, "model_info", lambda *given: (look(*given), stored.commit({"README.md": b"mine"}))[0])
    for message in ("412 .A commit has happened since", "already holds README.md"):
        with pytest.raises(motes.MotesError, match=message):
            motes.push(models[0], "ann/pests")
    assert (stored.files["README.md"], MODEL in stored.files) == (b"mine", False)


def test_only_public_makes_a_model_public_and_it_opens_no_older_repository(cli, hub, models):
    hub.repositories |= {"ann/open": Stored(private=False), "ann/closed": Stored(private=True)}
    assert "--public" in cli("push", models[0], "ann/open", "--overwrite").err
    assert all(method == "GET" for method, _ in hub.requests)
    outcomes = [cli("push", models[0], f"ann/{name}", "--public") for name in ("open", "closed", "new")]
    assert [outcome.code for outcome in outcomes] == [0, 0, 0]
    assert [stored.private for stored in hub.repositories.values()] == [False, True, False]
    assert "stays so" in outcomes[1].err


def test_mistakes_in_a_push_are_named_before_any_request(cli, hub, models):
    Path("notes.safetensors").write_text("not for others")
    for model, repository, message in [
        ("notes.safetensors", "ann/pests", "not a safetensors file"),
        (models[0], "pests", "not a repository"),
        (models[0], "ann/pests@v2", "main branch"),
        ("ann/pests", models[0], "not a repository"),
    ]:
        outcome = cli("push", model, repository)
        assert (outcome.code, message in outcome.err, hub.requests) == (1, True, [])


def test_a_token_without_the_right_gets_one_line(cli, hub, models):
    hub.refusal = 403
    [line] = cli("push", models[0], "ann/pests").err.splitlines()
    assert "403 (not allowed): log in" in line


def test_names_and_terms_stay_text_in_the_readme():
    names = ("<script>x</script>", "a|b", "![t](http://host/t.png)", "*`c`*\n# d")
    card = plain_card(3, names, architecture=CARD.architecture, license="# <img src=x>\n---\n{facts}")
    _, front, text = readme(card, Repository("ann/pests")).split("---\n", 2)
    assert yaml.safe_load(front)["pipeline_tag"] == "object-detection"
    inlines = [token.children for token in MarkdownIt().enable("table").parse(text) if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    shown = {"".join(child.content for child in children) for children in inlines}
    assert {" ".join(value.split()) for value in (*names, card.license)} <= shown


@pytest.mark.parametrize(
    ("name", "terms"),
    [
        ("hf://ann/pests", "second"),
        (Path("hf://ann/pests"), "second"),
        ("hf://models/ann/pests", "second"),
        ("hf://models/ann/pests@v1/model.safetensors", CARD.license),
        ("hf://ann/pests/model.safetensors", "second"),
        ("https://huggingface.co/ann/pests?library=motes", "second"),
        ("https://www.hf.co/ann/pests/blob/v1/model.safetensors", CARD.license),
        (Path("https://huggingface.co/ann/pests/resolve/v1/model.safetensors?download=true"), CARD.license),
        ("hf:ann/pests@v1", CARD.license),
        ("https://huggingface.co/ann/pests/tree/v1", CARD.license),
    ],
)
def test_loading_fetches_the_model_of_a_revision_and_nothing_else(hub, published, name, terms):
    assert motes.load(name).card.license == terms
    assert {path.rpartition("/")[2] for _, path in hub.requests} == {MODEL}


def test_an_address_may_name_a_folder_or_any_model_file(hub, published):
    files = {"v2.1/model.safetensors": b"a", "small/my model.onnx": b"b", "ov/m.xml": b"c", "ov/m.bin": b"d"}
    hub.repositories["ann/pests"].commit(files)
    assert model_file(Path("https://huggingface.co/ann/pests/tree/main/v2.1")).read_bytes() == b"a"
    assert model_file(Path("https://huggingface.co/ann/pests/blob/main/small/my%20model.onnx")).read_bytes() == b"b"
    assert model_file(Path("hf://ann/pests/ov/m.xml")).with_suffix(".bin").read_bytes() == b"d"


def test_commands_take_a_repository(cli, published, scenes):
    outcome = cli("predict", next((scenes / "val").iterdir()), "--model", "hf://ann/pests@v1")
    assert (outcome.code, "model: hf://ann/pests@v1" in outcome.err) == (0, True)
    outcome = cli("train", scenes, "--model", "hf://ann/pests", "--epochs", 0.01, "--set=crop=64", "--set=scale=1")
    assert (outcome.code, motes.load(outcome.out.strip()).card.license) == (0, "second")


def test_the_cache_serves_when_the_hub_is_out_of_reach(hub, published, monkeypatch):
    file = model_file(Path("hf://ann/pests"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert motes.load("hf://ann/pests").path == file
    with pytest.raises(motes.MotesError, match="not in the cache"):
        motes.load("hf://ann/pests@v1")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hf://ann/pets", "no such repository"),
        ("hf://ann/pests@v9", "no such branch"),
        (f"hf://ann/pests@{'0' * 40}", "holds no model.safetensors"),
        ("hf://ann/pests@../../x", "is not a repository"),
        ("hf://ann/pests/../../x.onnx", "is not a repository"),
        ("hf://datasets/ann/pests", "is not a repository"),
        ("hf://ann/pests/best.safetensors", "holds no best.safetensors"),
        ("hf://pests", "is not a repository"),
    ],
)
def test_what_cannot_be_loaded_gets_one_line(cli, published, name, message):
    Path("photo.jpg").touch()
    [line] = cli("predict", "photo.jpg", "--model", name).err.splitlines()
    assert message in line


def test_a_mistyped_path_never_reaches_the_network(cli, hub, published, scenes):
    Path("runs").mkdir()
    Path("photo.jpg").touch()
    for name, hinted in [("runs/pests", False), ("best/model.safetensors", False), ("ann/pests", True)]:
        for command in (["predict", "photo.jpg", "--model"], ["train", scenes, "--model"], ["export", "--out=m.onnx"]):
            error = cli(*command, name).err
            assert ("no such model file" in error, f"hf://{name}" in error) == (True, hinted)
    assert hub.requests == []
