import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from motes.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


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
