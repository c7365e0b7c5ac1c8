"""An export runs with only the libraries of the dependency group `runtime`."""

import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

import motes
from motes.datasets.synthetic import make_scene
from tests.datasets.maps import UTM, place, save_zones

PROJECT = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())
REQUIRED, RUNTIME = PROJECT["project"]["dependencies"], PROJECT["dependency-groups"]["runtime"]
PROGRAM = """
import json, sys
blocked, model, commands = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(blocked))
import motes
from motes.cli.app import main
for command in commands:
    try:
        main(command.split())
    except SystemExit as stop:
        print("exit", stop.code)
from fastapi.testclient import TestClient
from motes.serving.app import create_app
motes.serve
client = TestClient(create_app(motes.load(model)), "http://localhost")
print("served", len(client.post("/predict", content=open("frames/0.png", "rb").read()).json()["detections"]))
"""


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_the_group_repeats_the_projects_own_requirements():
    assert set(RUNTIME) <= {*REQUIRED, *PROJECT["project"]["optional-dependencies"]["serve"]}


@pytest.mark.parametrize("model", ["model.onnx", pytest.param("model.xml", marks=pytest.mark.slow)])
def test_predict_counts_zones_track_and_serve_need_no_torch(trained, tmp_path, model):
    pixels = make_scene(1, (256, 192))[0]
    expected = len(motes.load(trained, "cpu").predict(pixels))
    motes.export(trained, tmp_path / model)
    (tmp_path / "frames").mkdir()
    for frame in range(2):
        Image.fromarray(pixels).save(tmp_path / f"frames/{frame}.png")
    with rasterio.open(tmp_path / "field.tif", "w", "GTiff", 256, 192, 3, UTM, place(), "uint8") as file:
        file.write(np.moveaxis(pixels, 2, 0))
    save_zones(tmp_path / "zones.geojson", {"all": shapely.box(-9, -9, 300, 300)})

    left_out = {*map(name_of, REQUIRED), "av"} - set(map(name_of, RUNTIME))
    installed = metadata.packages_distributions().items()
    blocked = [module for module, packages in installed if left_out.intersection(map(name_of, packages))]
    commands = [
        f"predict frames --model {model} --out found.csv --counts counts.csv --draw drawn",
        f"predict field.tif --model {model} --zones zones.geojson --counts zones.csv --out found.geojson",
        f"track frames --model {model} --out tracks.csv",
        "predict frames",
    ]
    command = [sys.executable, "-c", PROGRAM, json.dumps([blocked, model, commands])]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "torch" in blocked and expected
    assert done.stdout.splitlines() == ["exit 0"] * 3 + ["exit 1", f"served {expected}"], done.stderr
    assert "error: this needs torch: use a model that was exported to ONNX" in done.stderr
    for name in ("found.csv", "tracks.csv"):
        assert len((tmp_path / name).read_text().splitlines()) == 1 + 2 * expected
    assert len(json.loads((tmp_path / "found.geojson").read_text())["features"]) == expected
