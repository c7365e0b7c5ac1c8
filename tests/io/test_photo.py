import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from motes.io import jpeg
from motes.io.images import image_size, open_image
from motes.io.photo import read_together
from motes.io.reader import Window
from motes.utils.errors import ImageError
from tests.io.pictures import difference, noise, save_raster, save_turned, smooth

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(params=["simplejpeg", "Pillow"])
def either_decoder(request, monkeypatch):
    if request.param == "Pillow":
        monkeypatch.setitem(sys.modules, "simplejpeg", None)


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_comes_upright(tmp_path, suffix, orientation):
    path = save_turned(tmp_path / f"a.{suffix}", smooth(), orientation)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert image_size(path) == (128, 96)
    for source in (path, Image.open(path)):
        assert np.array_equal(open_image(source).read().values, expected)


@pytest.mark.parametrize(
    ("mode", "suffix", "bands"),
    [("L", "jpg", 1), ("CMYK", "jpg", 3), ("1", "png", 1), ("LA", "png", 1), ("P", "png", 3), ("P", "bmp", 3)],
)
def test_modes(tmp_path, either_decoder, mode, suffix, bands):
    Image.fromarray(smooth()).convert(mode).save(path := tmp_path / f"a.{suffix}")
    picture = open_image(path)
    values, valid = picture.read()
    assert (picture.bands, valid) == (bands, None)
    assert np.array_equal(values, np.atleast_3d(Image.open(path).convert("L" if bands == 1 else "RGB")))


def test_a_16_bit_bmp_holds_8_bit_colour(tmp_path):
    rows = struct.pack("<2H", 0x7C00, 0x001F)
    info = struct.pack("<IiiHHIIiiII", 40, 2, 1, 1, 16, 0, len(rows), 0, 0, 0, 0)
    (tmp_path / "a.bmp").write_bytes(b"BM" + struct.pack("<III", 58, 0, 54) + info + rows)
    assert open_image(tmp_path / "a.bmp").read().values.tolist() == [[[255, 0, 0], [0, 0, 255]]]


@pytest.mark.parametrize("planes", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_depth_and_its_transparency(tmp_path, planes, dtype):
    stored = noise(bands=planes, dtype=dtype)
    stored[:5, :, -1] = 0
    picture = open_image(save_raster(tmp_path / "a.png", stored, driver="PNG"))
    values, valid = picture.read()
    assert (picture.bands, picture.full_scale) == (1 if planes < 3 else 3, np.iinfo(dtype).max)
    if planes % 2:
        assert valid is None and np.array_equal(values, stored)
    else:
        assert np.array_equal(valid, stored[..., -1] > 0)
        assert np.array_equal(values, stored[..., :-1] * valid[..., None])
        assert picture.read(Window(0, 5, 9, 9)).valid is None


def test_a_transparent_palette_entry_is_not_valid(tmp_path):
    image = Image.fromarray(smooth()).quantize(8)
    image.save(tmp_path / "a.png", transparency=3)
    assert np.array_equal(open_image(tmp_path / "a.png").read().valid, np.asarray(image) != 3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_one_pixel(tmp_path, suffix):
    Image.new("RGB", (1, 1), (90, 90, 90)).save(tmp_path / f"a.{suffix}")
    assert open_image(tmp_path / f"a.{suffix}").read().values.tolist() == [[[90, 90, 90]]]


def test_mpo_gives_its_first_frame(tmp_path):
    Image.fromarray(smooth()).save(tmp_path / "a.mpo", save_all=True, append_images=[Image.new("RGB", (32, 32))])
    assert difference(open_image(tmp_path / "a.mpo").read().values, smooth()) < 6


def test_pillows_limit_is_neither_obeyed_nor_changed(tmp_path, monkeypatch):
    Image.new("L", (600, 600), 7).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert (open_image(tmp_path / "a.png").read().values == 7).all()
    assert Image.MAX_IMAGE_PIXELS == 100_000


def test_an_absurd_size_is_refused_on_opening(tmp_path):
    Image.new("L", (8, 8)).save(path := tmp_path / "a.png")
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(ImageError, match="30,000 x 30,000 pixels is over the limit"):
        open_image(path)


def test_camera_quirks_pass_quietly_but_lost_pixels_do_not(tmp_path, capfd):
    Image.fromarray(smooth()).save(path := tmp_path / "a.jpg")
    data, expected = path.read_bytes(), open_image(path).read().values
    broken_exif = data[:2] + b"\xff\xe1\0\x0cExif\0\0junk" + data[2:]
    for quirk in (data + b"trailer", data[:-2] + b"padding" * 9 + data[-2:], broken_exif):
        path.write_bytes(quirk)
        assert np.array_equal(open_image(path).read().values, expected)
    path.write_bytes(data[:-500] + data[-2:])
    with pytest.raises(ImageError, match="truncated or damaged"):
        open_image(path).read()
    assert capfd.readouterr().err == ""


def test_threads_share_one_decoding(tmp_path, monkeypatch):
    calls, decode = [], jpeg.decode_on_cpu
    monkeypatch.setattr(jpeg, "decode_on_cpu", lambda *arguments: calls.append(1) or decode(*arguments))
    picture = open_image(save_turned(tmp_path / "a.jpg", smooth(), 6))
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(picture.read, [Window(left, 3, 40, 50) for left in range(8)]))
    assert len(calls) == 1
    assert all(np.shares_memory(part.values, picture.read().values) for part in parts)
    with pytest.raises(ValueError, match="not inside"):
        picture.read(Window(100, 0, 40, 40))


@pytest.mark.parametrize("shape", [(192, 256), (189, 251)])
@pytest.mark.parametrize("size", [(128, 96), (64, 48), (50, 37), (16, 12)])
def test_reduced_decoding_matches_averaging(tmp_path, either_decoder, shape, size):
    path = save_turned(tmp_path / "a.jpg", smooth(*shape), 7, quality=98, subsampling=0)
    expected = cv2.resize(open_image(path).read().values, size, interpolation=cv2.INTER_AREA)
    picture = open_image(path)
    assert difference(picture.read(size=size).values, expected) < 1
    assert picture.read().values.shape[:2] == shape


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_torch_decodes_the_same_picture(tmp_path, device, grey, orientation):
    path = save_turned(tmp_path / "a.jpg", smooth()[..., 0] if grey else smooth(), orientation, subsampling=0)
    picture = open_image(path)
    [values] = read_together([picture], torch.device(device))
    assert (values.dtype, values.device.type) == (torch.uint8, device)
    assert difference(values.permute(1, 2, 0).cpu().numpy(), picture.read().values) < 1


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_the_device_route_leaves_what_it_cannot_vouch_for_and_decodes_the_rest(tmp_path, device):
    image = Image.fromarray(smooth())
    image.save(tmp_path / "a.png")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg")
    image.save(cut := tmp_path / "cut.jpg", comment=b"\xff\xd8 thumbnail \xff\xd9")
    cut.write_bytes(cut.read_bytes()[:-500])
    image.save(tmp_path / "a.jpg", subsampling=0)
    image.rotate(90, expand=True).save(tmp_path / "b.jpg", subsampling=0, progressive=True)
    pictures = [open_image(tmp_path / name) for name in ("a.png", "a.jpg", "cmyk.jpg", "cut.jpg", "b.jpg")]
    decoded = read_together([*pictures, open_image(smooth())], torch.device(device))
    assert [values is not None for values in decoded] == [False, True, False, False, True, False]
    for at in (1, 4):
        assert difference(decoded[at].permute(1, 2, 0).cpu().numpy(), pictures[at].read().values) < 1
    with pytest.raises(ImageError, match=r"cut\.jpg: the file is truncated"):
        pictures[3].read()
    assert jpeg.decode_on_device([b"\xff\xd8 nonsense"], 3, torch.device("cpu")) is None
