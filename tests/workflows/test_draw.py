import numpy as np
import pytest
import torch
from PIL import Image

import motes
from motes.drawing import class_colour
from tests.made import painted, stand_in

PIXELS = painted((200, 160), [(80, 90, 120, 130)])


def test_every_kind_of_image_gets_the_same_drawing_and_no_input_is_replaced(tmp_path):
    Image.fromarray(PIXELS).save(file := tmp_path / "a.png")
    [result] = motes.predict(file, stand_in())
    drawing = motes.draw(file, result.detections, tmp_path / "drawn.png")
    assert tuple(drawing[110, 79]) == class_colour(0)
    np.testing.assert_array_equal(Image.open(tmp_path / "drawn.png"), drawing)
    for image in (PIXELS, Image.fromarray(PIXELS), torch.from_numpy(PIXELS)):
        np.testing.assert_array_equal(motes.draw(image, result.detections), drawing)
    for out, overwrite in ((file, True), (tmp_path / "drawn.png", False), (tmp_path / "a.gif", False)):
        with pytest.raises(motes.MotesError):
            motes.draw(file, result.detections, out, overwrite=overwrite)
    np.testing.assert_array_equal(Image.open(file), PIXELS)


def test_predict_returns_results_and_failures_and_prints_nothing(tmp_path, capsys):
    (tmp_path / "empty.png").touch()
    results = motes.predict([PIXELS, tmp_path / "empty.png", 0 * PIXELS], stand_in(), counts=tmp_path / "n.csv")
    assert ([len(result.detections) for result in results], len(results.tally.failures)) == ([1, 0], 1)
    assert (tmp_path / "n.csv").read_text().split() == ["image,thing", "image-1,1", "image-3,0"]
    assert not capsys.readouterr().out
