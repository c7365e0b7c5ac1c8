import math
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.enums import ColorInterp, Resampling
from rasterio.transform import Affine

from motes.io import raster, strip_cache, windowed
from motes.io.images import image_size, open_image
from motes.io.reader import Window
from motes.utils.errors import ImageError
from tests.io.pictures import affine, difference, noise, save_raster, save_turned, smooth, watched_server

pytestmark = pytest.mark.filterwarnings("error::rasterio.errors.NotGeoreferencedWarning")
AREA = cv2.INTER_AREA
LAYOUTS = {
    "striped": {"blockysize": 7},
    "compressed": {"blockysize": 7, "compress": "LZW"},
    "planar": {"interleave": "band", "compress": "DEFLATE"},
    "tiled": {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "ZSTD"},
    "big": {"bigtiff": "YES", "endianness": "BIG"},
    "cloud": {"driver": "COG"},
}


@st.composite
def windows(draw, width=64, height=48):
    left, top = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    return Window(left, top, draw(st.integers(1, width - left)), draw(st.integers(1, height - top)))


def check_windows(path, expected):
    assert image_size(path) == expected.shape[1::-1]
    with open_image(path) as picture:

        @given(windows())
        def check(window):
            assert np.array_equal(picture.read(window).values, expected[window.slices])

        check()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("bands", "dtype"), [(3, np.uint8), (16, np.uint16)])
def test_any_window_of_any_layout(tmp_path, layout, bands, dtype):
    values = noise(bands=bands, dtype=dtype)
    check_windows(save_raster(tmp_path / "a.tif", values, **LAYOUTS[layout]), values)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_plain_tiff_comes_upright(tmp_path, orientation):
    check_windows(save_turned(tmp_path / "a.tif", noise(), orientation), noise())
    assert open_image(tmp_path / "a.tif").read(size=(32, 24)).values.shape == (24, 32, 3)


@pytest.mark.parametrize(
    ("stored", "options", "dtype", "full_scale"),
    [
        (np.uint16, {"nbits": 12}, np.uint16, 4095),
        (np.uint16, {}, np.uint16, 65535),
        (np.int16, {}, np.float32, 32767),
        (np.float32, {}, np.float32, 1),
        (np.float64, {}, np.float32, 1),
    ],
)
def test_depths(tmp_path, stored, options, dtype, full_scale):
    values = (noise(bands=2).astype(int) * 16 - 900 * (np.dtype(stored).kind != "u")).astype(stored)
    picture = open_image(save_raster(tmp_path / "a.tif", values, **options))
    assert (picture.dtype, picture.full_scale, picture.read().values.dtype) == (dtype, full_scale, dtype)
    assert np.array_equal(picture.read().values, values)


@pytest.mark.parametrize(("mode", "shown"), [("P", "RGB"), ("1", "L"), ("CMYK", "RGB"), ("LA", "L")])
def test_modes_agree_with_pillow(tmp_path, mode, shown):
    image = Image.fromarray(smooth()).convert(mode)
    image.save(tmp_path / "a.tif")
    assert difference(open_image(tmp_path / "a.tif").read().values, np.atleast_3d(image.convert(shown))) < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_white_as_zero_is_inverted(tmp_path, dtype):
    values = noise(bands=1, dtype=dtype)
    path = save_raster(tmp_path / "a.tif", values, photometric="MINISWHITE")
    assert np.array_equal(open_image(path).read().values, ~values)


def test_blue_first_becomes_rgb(tmp_path):
    def label(out):
        out.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red]

    path = save_raster(tmp_path / "a.tif", noise(dtype=np.uint16), label)
    assert np.array_equal(open_image(path).read().values, noise(dtype=np.uint16)[..., ::-1])


@pytest.mark.parametrize("kind", ["alpha", "mask", "zero", "marked", "nan"])
def test_gaps(tmp_path, kind):
    values, valid, path = noise(), np.tri(48, 64, dtype=bool), tmp_path / "a.tif"
    values[40, 3, 1] = 0  # One empty band does not make a gap.
    if kind == "alpha":
        save_raster(path, np.dstack([values, valid * np.uint8(200)]), photometric="RGB", alpha="YES")
    elif kind == "mask":
        save_raster(path, values, lambda out: out.write_mask(valid))
    elif kind == "zero":
        save_raster(path, values * valid[..., None], nodata=0)
    else:
        mark, declared = (np.nan, None) if kind == "nan" else (-3.4e38, -3.4e38)
        save_raster(path, np.where(valid[..., None] & (values > 0), values, mark).astype(np.float32), nodata=declared)
    picture = open_image(path)
    assert np.array_equal(picture.read().valid, valid)
    assert np.array_equal(picture.read().values, values * valid[..., None])
    assert picture.read(Window(0, 30, 10, 15)).valid is None


def test_wide_strips_are_decoded_once_for_all_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(raster, "CACHE_BYTES", 1000)
    monkeypatch.setattr(strip_cache, "_SLAB_BYTES", 2000)
    monkeypatch.setattr(strip_cache, "_KEPT_ROWS", 28)
    decoded, planes = [], raster.Raster._planes
    monkeypatch.setattr(raster.Raster, "_planes", lambda self, area: decoded.append(area.height) or planes(self, area))
    valid = np.tri(48, 64, dtype=bool)
    path = save_raster(tmp_path / "a.tif", noise(), lambda out: out.write_mask(valid), **LAYOUTS["compressed"])
    expected = noise() * valid[..., None]
    grid = [Window(left, top, 16, 16) for top in range(0, 33, 8) for left in range(0, 49, 12)]
    with open_image(path) as picture:
        assert all(np.array_equal(picture.read(window).values, expected[window.slices]) for window in grid)
        assert sum(decoded) == 48
        with ThreadPoolExecutor(4) as pool:
            parts = pool.map(picture.read, grid[::-1] * 4)
            assert all(np.array_equal(p.values, expected[w.slices]) for p, w in zip(parts, grid[::-1] * 4, strict=True))


@pytest.mark.parametrize("layout", ["compressed", "tiled"])
@pytest.mark.parametrize("overviews", [[], [2, 4]])
def test_a_large_window_shrinks_in_pieces(tmp_path, monkeypatch, layout, overviews):
    monkeypatch.setattr(windowed, "_PIECE_SIDE", 64)
    values, window = smooth(400, 500), Window(7, 9, 480, 377)
    path = save_raster(
        tmp_path / "a.tif", values, lambda out: out.build_overviews(overviews, Resampling.average), **LAYOUTS[layout]
    )
    expected = cv2.resize(values[window.slices], (70, 55), interpolation=AREA)
    # A window snaps to the grid that it is read from, so it may be off by less than one of that grid's pixels.
    shifted = cv2.resize(np.roll(values, 2 if overviews else 1, axis=1)[window.slices], (70, 55), None, 0, 0, AREA)
    assert difference(open_image(path).read(window, (70, 55)).values, expected) < difference(shifted, expected)


@pytest.mark.parametrize(
    ("crs", "pixel", "origin", "metres"),
    [
        ("EPSG:32617", 0.1, (500_000, 3_000_000), 0.1 / 0.9996),
        ("EPSG:2263", 1, (1_000_000, 200_000), 0.3048),
        ("EPSG:3857", 1, (0, 8_399_738), 0.5),
        ("EPSG:4326", 1e-5, (10, 60), math.sqrt(1.11412 * 0.55800)),
        ("EPSG:4326", 1e-5, (179.99968, 0), math.sqrt(1.10574 * 1.11320)),
    ],
)
def test_resolution_is_in_ground_metres(tmp_path, crs, pixel, origin, metres):
    transform = affine(origin, 30, (pixel, -pixel))
    place = open_image(save_raster(tmp_path / "a.tif", noise(), crs=crs, transform=transform)).georeference
    assert place.resolution == pytest.approx(metres, rel=3e-3)
    assert place.transform == pytest.approx(transform[:6])


def test_a_position_needs_both_a_transform_and_a_system_on_earth(tmp_path):
    shift = Affine(2, 0, 10, 0, -2, 10)
    for options in ({}, {"crs": "EPSG:32617"}, {"transform": shift}, {"transform": shift, "crs": 'LOCAL_CS["site"]'}):
        assert open_image(save_raster(tmp_path / "a.tif", noise(), **options)).georeference is None


def test_a_world_file_gives_the_position(tmp_path):
    save_raster(tmp_path / "a.tif", noise(), crs="EPSG:32617")
    (tmp_path / "a.tfw").write_text("2\n0\n0\n-2\n500001\n2999999\n")
    assert open_image(tmp_path / "a.tif").georeference.transform == (2, 0, 500_000, 0, -2, 3_000_000)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_raster_is_refused_on_opening(tmp_path, layout):
    path = save_raster(tmp_path / "a.tif", noise(), **LAYOUTS[layout])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ImageError, match="truncated"):
        open_image(path)


def test_limits(tmp_path):
    with pytest.raises(ImageError, match="17 bands is over the limit of 16"):
        open_image(save_raster(tmp_path / "a.tif", noise(bands=17)))
    with pytest.raises(ImageError, match="complex64"):
        open_image(save_raster(tmp_path / "a.tif", noise().astype(np.complex64)))
    with pytest.raises(ImageError, match="over the limit of 2,000,000 a side"):
        open_image(save_raster(tmp_path / "a.tif", np.zeros((1, 2_000_001, 1), np.uint8), compress="LZW"))


def test_nothing_leads_to_the_network(tmp_path, monkeypatch):
    monkeypatch.setattr(windowed, "_PIECE_SIDE", 16)
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    with watched_server() as (address, requests):
        remote = f"/vsicurl/{address}/a.tif"
        vrt = (
            '<VRTDataset rasterXSize="{}" rasterYSize="{}"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI>'
            '</Metadata><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
            f"<SourceFilename>{remote}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
        )
        (tmp_path / "mosaic.tif").write_text(vrt.format(64, 48))
        for source in (tmp_path / "mosaic.tif", f"{address}/a.tif", remote):
            with pytest.raises(ImageError, match=r"network|only local files"):
                open_image(source)

        values = noise(bands=1)
        save_raster(tmp_path / "beside.tif", values)
        (tmp_path / "beside.tif.ovr").write_text(vrt.format(32, 24))
        (tmp_path / "beside.tif.msk").write_text(vrt.format(64, 48))
        save_raster(tmp_path / "inside.tif", values, lambda out: out.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=remote))
        for name in ("beside.tif", "inside.tif"):
            shrunk = open_image(tmp_path / name).read(size=(8, 6)).values
            assert difference(shrunk, values.reshape(6, 8, 8, 8, 1).mean((1, 3))) < 0.5
    assert requests == []
