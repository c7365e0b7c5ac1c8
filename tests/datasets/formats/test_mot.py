from dataclasses import replace

import numpy as np
import pytest

from motes.datasets.formats.mot import write_mot
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.utils.errors import MotesError

BOXES = np.array([[1.5, 2, 7.5, 10], [20, 30, 26, 36]])
FRAME = Prediction(
    "a.mp4", (64, 48), Detections(BOXES, np.array([0.5, 0.25]), np.zeros(2, int), tracks=np.array([7, 2])), frame=3
)


def test_rows(tmp_path):
    write_mot([FRAME], tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text().splitlines() == [
        "3,2,20.00,30.00,6.00,6.00,0.2500,-1,-1,-1",
        "3,7,1.50,2.00,6.00,8.00,0.5000,-1,-1,-1",
    ]


def test_two_sequences_are_never_mixed(tmp_path):
    with pytest.raises(MotesError, match=r"b\.mp4 starts a second sequence"):
        write_mot([FRAME, replace(FRAME, name="b.mp4", frame=1)], tmp_path / "a.txt")
    assert not list(tmp_path.iterdir())
