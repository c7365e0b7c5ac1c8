import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from motes.io.images import find_images, image_size, is_image, open_image
from motes.utils.errors import ImageError
from tests.io.pictures import noise, save_raster, save_turned, smooth

WRITERS = {
    "a.jpg": lambda path: save_turned(path, smooth(), 6),
    "progressive.jpg": lambda path: Image.fromarray(smooth()).save(path, progressive=True),
    "rgb.jpg": lambda path: Image.fromarray(smooth()).save(path, keep_rgb=True),
    "cmyk.jpg": lambda path: Image.fromarray(smooth()).convert("CMYK").save(path),
    "a.png": lambda path: save_turned(path, smooth(), 3),
    "deep.png": lambda path: save_raster(path, noise(dtype=np.uint16), driver="PNG"),
    "a.bmp": lambda path: Image.fromarray(smooth()).save(path),
    "a.webp": lambda path: Image.fromarray(smooth()).save(path),
    "raw.tif": lambda path: save_raster(path, smooth()),
    "lzw.tif": lambda path: save_raster(path, smooth(), compress="LZW"),
    "jpeg.tif": lambda path: save_raster(path, smooth(), compress="JPEG", tiled=True),
    "pillow.tif": lambda path: Image.fromarray(smooth()).save(path, compression="tiff_lzw"),
    "a.jp2": lambda path: Image.fromarray(smooth()).save(path),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    for name, write in WRITERS.items():
        write(folder / name)
    return folder


@pytest.mark.filterwarnings("ignore:.*(EXIF|Truncated File)")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_file_is_refused_quietly_in_one_line(files, tmp_path, capfd, name, share):
    data = (files / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ImageError, match=rf"^\S*{name}: [^\n]*$"):
        open_image(tmp_path / name).read()
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_header_gives_pixels_or_an_image_error(files, name, changes):
    data = bytearray((files / name).read_bytes())
    for position, value in changes:
        data[position] = value
    (path := files / f"damaged-{name}").write_bytes(data)
    try:
        size = image_size(path)
        with open_image(path) as picture:
            window = (0, 0, min(picture.width, 200), min(picture.height, 200))
            assert picture.read(window).values.shape == (window[3], window[2], picture.bands)
            assert size == (picture.width, picture.height)
    except ImageError as error:
        assert path.name in str(error)


@pytest.mark.parametrize("name", WRITERS)
def test_the_header_tells_what_read_gives(files, name):
    with open_image(files / name) as picture:
        values = picture.read().values
    assert (values.shape, values.dtype) == ((picture.height, picture.width, picture.bands), picture.dtype)
    assert image_size(files / name) == (picture.width, picture.height)


@pytest.mark.parametrize("name", ["a.png", "lzw.tif"])
@pytest.mark.parametrize("alias", ["wrong.jpg", "航拍 é 1.PNG", "a?b#c!d%20.tif", "zip:x.tif"])
def test_content_decides_and_names_are_only_names(files, tmp_path, monkeypatch, name, alias):
    (tmp_path / alias).write_bytes((files / name).read_bytes())
    monkeypatch.chdir(tmp_path)
    assert np.array_equal(open_image(alias).read().values, smooth())


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "notes.jpg").write_text("Flight 12")
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, cause in {"notes.jpg": "not a JPEG", "gone.jpg": "No such file", "pipe.jpg": "not a file"}.items():
        for reader in (open_image, image_size):
            with pytest.raises(ImageError, match=f"{name}: {cause}"):
                reader(tmp_path / name)
    with pytest.raises(ImageError, match="got list"):
        open_image([1, 2])


def test_names_of_images():
    assert all(map(is_image, ["a.JPG", "b/c.d.tiff", ".hidden/a.png"]))
    assert not any(map(is_image, ["._a.jpg", ".a.png", ".jpg", "a.txt", "jpg", "a.tif.aux.xml"]))


def test_find_images_sorts_naturally_and_survives_links(tmp_path):
    shown = ["a/2.jpg", "a/10.JPG", "B/frame9.png", "B/frame10.png", "c.tif"]
    for name in [*shown, ".cache/1.jpg", "a/._2.jpg", "a/2.txt", "../elsewhere/1.jpg", "../neighbour.jpg"]:
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).touch()
    root = tmp_path / "root"
    for name, target in {"a/up": root, "a/top": tmp_path, "self": "self", "linked": tmp_path / "elsewhere"}.items():
        (root / name).symlink_to(target)
    assert [path.relative_to(root).as_posix() for path in find_images(root)] == [*shown, "linked/1.jpg"]


def test_the_awkward_cases(real_data):
    root = real_data / "cases"
    cases = json.loads((root / "cases.json").read_text())
    good, bad = ([case for case in cases if case["kind"] == kind] for kind in ("image", "bad-image"))
    assert good and bad
    for case in good:
        with open_image(root / case["path"]) as picture:
            levels = picture.read().values / (picture.full_scale / 255)
        assert (levels == np.asarray(Image.open(root / case["same_as"]))).all(), case["name"]
    for case in bad:
        with pytest.raises(ImageError, match=case["mention"]):
            open_image(root / case["path"]).read()
