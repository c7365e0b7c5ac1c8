import numpy as np

from motes.datasets.formats.mot import mot_rows
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction

BOXES = np.array([[1.5, 2, 7.5, 10], [20, 30, 26, 36]])
FRAME = Prediction(
    "a.mp4", (64, 48), Detections(BOXES, np.array([0.5, 0.25]), np.zeros(2, int), tracks=np.array([7, 2])), frame=3
)


def test_rows_count_pixels_from_one():
    assert mot_rows(FRAME).splitlines() == [
        "3,2,21.00,31.00,6.00,6.00,0.2500,-1,-1,-1",
        "3,7,2.50,3.00,6.00,8.00,0.5000,-1,-1,-1",
    ]
