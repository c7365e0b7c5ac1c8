import pytest

from tests.browser import browse, chromium  # noqa: F401
from tests.labelling.made import Pupil, write_images


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "plates")


@pytest.fixture
def pupil(monkeypatch):
    """Stands in for training, in every project that the test opens."""
    pupil = Pupil()
    monkeypatch.setattr("motes.workflows.label._Learner", lambda *_: pupil)
    return pupil
