import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from hypothesis import settings

import motes
from motes.cli.app import main
from motes.datasets.synthetic import write_scenes
from motes.utils.fast_paths import FAST_PATHS
from tests.made import SMALL

# Some tests import these runtimes themselves, which would otherwise report their use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

# Two workers share the cores, and threads that wait for each other on a busy core are very slow.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def untried_fast_paths():
    """A fast path that one test turns off is on again for the next."""
    yield
    for path in FAST_PATHS:
        path.faults.clear()
        path.passed.clear()


@pytest.fixture
def cli(capsys):
    """Run `motes` with the given arguments, in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds visdrone/, hituav/, hituav-obb/, samples/ and the awkward inputs in cases/."""
    if not os.environ.get("MOTES_DATA"):
        pytest.skip("MOTES_DATA is not set")
    return Path(os.environ["MOTES_DATA"])


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small COCO dataset with the category ids 3, 7 and 90."""
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, {"train": 24, "val": 4}, class_ids=(3, 7, 90))
    return folder


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The file of a small model that has learnt `scenes`."""
    out = tmp_path_factory.mktemp("trained")
    return motes.train(scenes, out=out, epochs=3.5, settings=SMALL | {"scale": 1, "lr": 0.01}, device="cpu").path
