import io
import sys

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from motes.io import Window, count_pages, image_size, open_image
from motes.io.tiff_codecs import CodecTiff
from motes.utils.errors import ImageError
from motes.utils.ledger import Ledger

APERIO = "Aperio Image Library v12\r\n1024x768 [0,0 1024x768] (256x256) {}|AppMag = 20|MPP = 0.4990"


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


def pixels(path, page=1):
    with open_image(path, page) as image:
        return image.read().values


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"ome": True, "compression": "lzw"}),
        ("CTZYX", {"ome": True, "bigtiff": True, "byteorder": ">"}),
        ("ZCTYX", {"ome": True, "compression": "jpeg2000", "tile": (16, 16)}),
        ("TCZYX", {}),
    ],
)
def test_channels_are_bands_and_other_planes_are_separate_images(tmp_path, axes, options):
    stack = noise(*({"T": 2, "Z": 3, "C": 5, "Y": 20, "X": 37}[axis] for axis in axes), dtype=np.uint16)
    tifffile.imwrite(path := tmp_path / "a.tif", stack, photometric="minisblack", metadata={"axes": axes}, **options)
    expected = np.moveaxis(stack, axes.index("C"), -1).reshape(6, 20, 37, 5)
    assert count_pages(path) == 6
    assert all(np.array_equal(pixels(path, page), planes) for page, planes in enumerate(expected, 1))
    with open_image(path, 4) as image:
        assert np.array_equal(image.read(Window(15, 3, 20, 16)).values, expected[3, 3:19, 15:35])
    with pytest.raises(ImageError, match="has no page 7"):
        open_image(path, 7)


def test_pages_without_metadata_are_separate_images_and_a_dataset_says_that_it_leaves_them_out(tmp_path):
    pages = [noise(20, 30, 3), noise(20, 30, 3)[::-1], noise(40, 10)]
    first, *rest = map(Image.fromarray, pages)
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=rest)
    assert all(np.array_equal(pixels(path, page).squeeze(), values) for page, values in enumerate(pages, 1))
    assert image_size(path, ledger := Ledger()) == (30, 20)
    assert [(entry.status, entry.part, entry.count) for entry in ledger.entries] == [("left out", "page", 2)]


def test_each_series_of_an_ome_tiff_has_its_own_pixel_size(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(noise(20, 30), metadata={"PhysicalSizeX": 0.65})
        file.write(noise(8, 8), metadata={"Name": "macro image"})
        file.write(noise(10, 30), metadata={"PhysicalSizeX": 200, "PhysicalSizeXUnit": "nm"})
    assert count_pages(path) == 2
    assert [open_image(path, page).pixel_size for page in (1, 2)] == pytest.approx([0.65e-6, 0.2e-6])
    assert (open_image(path).resolution(), open_image(path).resolution(gsd=1e-6)) == pytest.approx((0.65e-6, 1e-6))


@pytest.mark.parametrize(("unit", "metres"), [("micron", 0.25e-6), ("um", 0.25e-6), ("inch", None), ("pixel", None)])
def test_imagej_pixel_size(tmp_path, unit, metres):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(9, 9), imagej=True, resolution=(4, 4), metadata={"unit": unit})
    assert open_image(path).pixel_size == pytest.approx(metres)


def slide(path, compression, stored=lambda values: values):
    """As Aperio lays a slide out: the image, a thumbnail, reduced levels, the label and the overview."""
    values = cv2.resize(noise(12, 16, 3), (1024, 768), interpolation=cv2.INTER_CUBIC)
    options = {"metadata": None, "photometric": "rgb"}
    tiled = {"tile": (256, 256), "compression": compression, **options}
    with tifffile.TiffWriter(path) as file:
        file.write(stored(values), description=APERIO.format("J2K"), **tiled)
        file.write(values[::16, ::16], description=APERIO.format("-> 64x48"), **options)
        file.write(stored(cv2.resize(values, (256, 192), interpolation=cv2.INTER_AREA)), description="Aperio", **tiled)
        file.write(noise(20, 20, 3), description="Aperio Image Library\nlabel 20x20", subfiletype=1, **options)
        file.write(noise(20, 50, 3), description="Aperio Image Library\nmacro 50x20", subfiletype=9, **options)
    return values


def as_ycbcr(values):
    return np.asarray(Image.fromarray(values).convert("YCbCr"))


@pytest.mark.parametrize(("compression", "stored"), [(33005, np.asarray), (33003, as_ycbcr), ("jpeg", np.asarray)])
def test_a_whole_slide(tmp_path, compression, stored):
    values = slide(path := tmp_path / "a.svs", compression, stored)
    assert (count_pages(path, ledger := Ledger()), image_size(path)) == (1, (1024, 768))
    assert [(entry.status, entry.count) for entry in ledger.entries] == [("not needed", 3)]
    with open_image(path) as image:
        assert image.pixel_size == pytest.approx(0.499e-6)
        window = Window(200, 250, 400, 300)
        assert np.abs(image.read(window).values - values[window.slices].astype(int)).mean() < 2
        small = cv2.resize(values[128:640, 256:768], (64, 64), interpolation=cv2.INTER_AREA)
        assert np.abs(image.read(Window(256, 128, 512, 512), (64, 64)).values - small.astype(int)).mean() < 3


def test_a_slide_is_seen_small_without_decoding_its_full_resolution(tmp_path, monkeypatch):
    slide(path := tmp_path / "a.svs", 33005)
    tiles, decoded = [], CodecTiff._decoded
    monkeypatch.setattr(CodecTiff, "_decoded", lambda self, *tile: tiles.append(tile) or decoded(self, *tile))
    assert open_image(path).read(size=(128, 96)).values.shape == (96, 128, 3)
    assert len(tiles) == 1


def test_an_ome_pyramid_is_one_image(tmp_path):
    stack = noise(2, 64, 96)
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        file.write(stack, subifds=1, tile=(32, 32), metadata={"axes": "CYX"})
        file.write(np.full((2, 16, 24), 7, np.uint8), subfiletype=1, tile=(32, 32))
    assert count_pages(path) == 1
    assert np.array_equal(pixels(path), stack.transpose(1, 2, 0))
    assert np.array_equal(open_image(path).read(size=(12, 8)).values, np.full((8, 12, 2), 7))


def test_tiles_of_another_jpeg_2000_encoder_and_tiles_that_were_not_scanned(tmp_path):
    Image.fromarray(tile := noise(32, 32, 3)).save(stream := io.BytesIO(), "JPEG2000", no_jp2=True)
    layout = {"shape": (32, 64, 3), "dtype": np.uint8, "tile": (32, 32), "compression": 33005, "metadata": None}
    tifffile.imwrite(path := tmp_path / "a.svs", iter([stream.getvalue(), b""]), **layout)
    values, valid = open_image(path).read()
    assert np.array_equal(values[:, :32], tile)
    assert (valid[:, :32].all(), valid[:, 32:].any()) == (True, False)


def test_subsampled_ycbcr_tiles_as_aperios_scanners_write_them(tmp_path):
    av, values = pytest.importorskip("av"), cv2.resize(noise(2, 2, 3), (64, 64))
    y, cb, cr = as_ycbcr(values).transpose(2, 0, 1)
    frame, encoder = av.VideoFrame(64, 64, "yuv422p"), av.CodecContext.create("jpeg2000", "w")
    for plane, levels in zip(frame.planes, (y, cb[:, ::2], cr[:, ::2]), strict=True):
        plane.update(np.pad(levels, ((0, 0), (0, plane.line_size - levels.shape[1]))).tobytes())
    encoder.width, encoder.height, encoder.pix_fmt, encoder.options = 64, 64, "yuv422p", {"format": "j2k"}
    tiles = map(bytes, [*encoder.encode(frame), *encoder.encode(None)])
    layout = {"shape": (64, 64, 3), "dtype": np.uint8, "tile": (64, 64), "compression": 33003, "metadata": None}
    tifffile.imwrite(path := tmp_path / "a.svs", tiles, description=APERIO.format("J2K/YUV16"), **layout)
    assert np.abs(pixels(path) - values.astype(int)).mean() < 3


def test_a_missing_decoder_is_named(tmp_path, monkeypatch):
    slide(path := tmp_path / "a.svs", 33005)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ImageError, match=r"JPEG 2000.*\[slides\]"):
        open_image(path)


@pytest.mark.parametrize("options", [{"imagej": True}, {"ome": True}, {"compression": "jpeg2000", "metadata": None}])
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.9])
def test_a_truncated_stack_is_never_a_shorter_one(tmp_path, options, kept):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(6, 40, 40), **options)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ImageError, match="truncated"):
        [pixels(path, page + 1) for page in range(count_pages(path))]
