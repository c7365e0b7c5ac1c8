import numpy as np
import pytest
from PIL import Image

from motes.drawing.recording import record
from motes.geometry.detections import Detections
from motes.io.prediction import Prediction
from motes.io.video import read_frames
from motes.utils.errors import MotesError
from tests.io.pictures import save_video, smooth


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(smooth()).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_names_stay_inside_the_folder_and_apart(tmp_path, photo):
    names = ["a.jpg", "a.png", "a.tif", "A.JPG", "a.tif.jpg", "sub/a.jpg", "../../b.jpg", "/c.jpg", "..\\d.jpg", ".."]
    given = [Prediction(name, (128, 96), Detections.empty(), photo) for name in names]
    assert list(record(given, tmp_path / "out")) == given
    written = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.*")}
    renamed = {"a.tif.jpg", "A-2.JPG", "a.tif-2.jpg", "b.jpg", "c.jpg", "d.jpg", "image.jpg"}
    assert written == {"a.jpg", "a.png", "sub/a.jpg"} | renamed


def test_a_drawing_never_replaces_its_source(tmp_path, photo):
    before = photo.read_bytes()
    (tmp_path / "link").symlink_to(tmp_path)
    for folder in (tmp_path, tmp_path / "link"):
        with pytest.raises(MotesError, match="holds the input"):
            list(record([Prediction("a.png", (128, 96), Detections.empty(), photo)], folder))
    assert photo.read_bytes() == before


def test_each_frame_gets_its_own_boxes(tmp_path):
    pytest.importorskip("av")
    source = save_video(tmp_path / "a.mkv", [np.zeros((96, 128, 3), np.uint8)] * 4)
    boxes = {frame: np.array([[20.0 * frame, 50, 20 * frame + 10, 90]]) for frame in (1, 2, 4)}
    given = [
        Prediction("a.mkv", (128, 96), Detections(box, np.ones(1), np.zeros(1, int), ("car",)), source, frame=frame)
        for frame, box in boxes.items()
    ]
    assert list(record(given, tmp_path / "out")) == given
    lines = [np.flatnonzero(frame[70].sum(axis=1) > 200).tolist() for frame in read_frames(tmp_path / "out/a.mkv.mp4")]
    assert lines == [[19, 30], [39, 50], [], [79, 90]]
