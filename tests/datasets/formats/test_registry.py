"""A format that is added from outside the package."""

import json
from importlib.metadata import EntryPoint

import pytest

import motes
from motes.checkpoint.card import read_card
from motes.datasets.formats import registry
from tests.datasets.layouts import BOX, IMAGE, contents, write
from tests.made import painted, saved_sample, stand_in


def rows(tree, files):
    for file in files:
        with open(tree.path(file)) as stream:  # noqa: PTH123
            yield from ((file, line, json.loads(text)) for line, text in enumerate(stream, 1))


def read_labels(tree, files, builder):
    for file, line, row in rows(tree, files):
        image = builder.image(None, tree.locate(row["image"], file, None), tree.path(file))
        for name, box in row["objects"]:
            builder.box(image, builder.label(name), box, line)
    return builder.build("jsonl")


def write_labels(dataset, out):
    with (out / "boxes.jsonl").open("w") as stream:
        for sample in dataset.samples:
            names = [dataset.classes[label] for label in sample.annotations.labels]
            objects = list(zip(names, sample.annotations.boxes.tolist(), strict=True))
            print(json.dumps({"image": sample.name, "objects": objects}), file=stream)


def read_results(tree, files, results):
    for _, _, row in rows(tree, files):
        for name, score, box in row["objects"]:
            results.add(results.image(row["image"]), name, score, box)


def write_results(predictions, out):
    with out.path.open("w") as stream:
        for prediction in predictions:
            found = prediction.detections
            objects = list(zip(found.names.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True))
            print(json.dumps({"image": prediction.name, "objects": objects}), file=stream)


JSONL = motes.Format(
    "jsonl",
    ".jsonl",
    read_labels=read_labels,
    write_labels=write_labels,
    read_results=read_results,
    write_results=write_results,
)


@pytest.fixture(autouse=True)
def clean_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    yield
    registry._load_entry_points.cache_clear()


def install(monkeypatch, name):
    entry = EntryPoint("jsonl", f"{__name__}:{name}", "motes.formats")
    monkeypatch.setattr("motes.utils.plugins.entry_points", lambda group: [entry] * (group == entry.group))
    registry._load_entry_points.cache_clear()


@pytest.mark.parametrize("by_call", [True, False])
def test_an_added_format_works_on_the_command_line(cli, tmp_path, monkeypatch, by_call):
    motes.register_format(JSONL) if by_call else install(monkeypatch, "JSONL")
    source, copy, found = tmp_path / "set", tmp_path / "copy", tmp_path / "found.jsonl"
    write(source, {"a.png": IMAGE, "boxes.csv": "image,label,x1,y1,x2,y2\na.png,car,20,10,60,40"})
    saved_sample(source / "a.png", painted((200, 100), [BOX]), [])
    assert cli("convert", source, copy, "--format", "jsonl").code == 0
    motes.convert(motes.open_dataset(source), str(copy), "jsonl", overwrite=True)
    dataset = motes.open_dataset(copy)
    assert (dataset.format, contents(dataset)) == ("jsonl", {"train": {"a.png": [("car", BOX, False)]}})
    assert motes.check(copy).objects == 1
    monkeypatch.setattr("motes.inference.detector.load", lambda *_, **__: stand_in(classes=("car",)))
    assert cli("predict", source, "--out", found).code == 0
    assert json.loads(cli("eval", copy, "--predictions", found, "--json").out)["AP"] == 100
    options = "--model", "mote-n", "--epochs", 0.01, "--set", "crop=64", "--set", "batch=2"
    assert cli("train", copy, "--out", tmp_path / "run", *options).code == 0
    assert read_card(tmp_path / "run/model.safetensors").classes == ("car",)


def test_an_entry_point_must_name_a_format(cli, tmp_path, monkeypatch):
    install(monkeypatch, "rows")
    assert "cannot load the format jsonl" in cli("check", write(tmp_path, {"a.png": IMAGE})).err
