import numpy as np
import pytest
from PIL import Image

from motes.drawing import class_colour, images, save_drawing
from motes.geometry.detections import Detections
from motes.io.images import open_image
from tests.io.pictures import save_raster


@pytest.mark.parametrize(("bands", "dtype"), [(1, np.uint16), (2, np.float32), (8, np.uint16)])
def test_faint_objects_in_deep_pictures_show(tmp_path, bands, dtype):
    values = np.full((300, 400, bands), 1050, dtype)
    values[50:56, 60:66], values[200:] = 1100, 0
    picture = open_image(save_raster(tmp_path / "a.tif", values, nodata=0))
    save_drawing(picture, Detections.empty(), tmp_path / "é.png")
    assert np.array_equal(Image.open(tmp_path / "é.png"), np.repeat((values[..., :1] == 1100) * 255, 3, axis=2))


def test_a_huge_picture_shrinks_with_its_boxes(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_SIDE", 200)
    found = Detections(np.array([[400.0, 200, 480, 280]]), np.ones(1), np.zeros(1, int), ("car",))
    save_drawing(open_image(np.zeros((400, 800), np.uint8)), found, tmp_path / "a.png")
    drawn = np.asarray(Image.open(tmp_path / "a.png"))
    assert drawn.shape == (100, 200, 3)
    assert np.flatnonzero((drawn[60] == class_colour(0)).all(axis=1)).tolist() == [99, 120]
