"""HEIC, AVIF, near-infrared bands, world files, and the files of a folder that are no images."""

import base64
import sys

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, features

from motes.io import find_images, image_size, open_image
from motes.io.crs import on_map
from motes.io.sidecars import sidecars
from motes.utils.errors import ImageError
from motes.utils.files import write_text
from motes.utils.ledger import Ledger
from motes.utils.outputs import OutputFolder, claim_outputs

# 96 x 64, a white square on green.
HEIC = base64.b64decode(
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAVZtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAA"
    "AAAERAAAEAAQAAAAABegABAAAAAAAAAEAAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA1mlwcnAA"
    "AAC3aXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkA"
    "AAAwAAAwAeoDCBBZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0ABoAAAAAUaXNwZQAAAAAAAABgAAAA"
    "QAAAABBwaXhpAAAAAAMICAgAAAAXaXBtYQAAAAAAAAABAAEEgQIDBAAAAEhtZGF0AAAAPCgBrxmAB2ngSbOrByFN//wEt/0de++C3woOleyG9D"
    "18IKBir29F/9KXlQi/CbFz6IZcfCT12gAPsTiQ0g=="
)
UTM = rasterio.CRS.from_epsg(32617)


def marked():
    """40 x 24, dark, with a white square whose centre is at (8, 4)."""
    values = np.full((24, 40, 3), 30, np.uint8)
    values[:8, 4:12] = 255
    return Image.fromarray(values)


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def white_centre(path):
    rows, columns = np.nonzero(open_image(path).read().values.min(axis=2) > 150)
    return np.array([columns.mean(), rows.mean()]) + 0.5


def test_heic(tmp_path, monkeypatch):
    (path := tmp_path / "IMG_1.HEIC").write_bytes(HEIC)
    values = open_image(path).read().values
    assert (find_images(tmp_path), image_size(path), values.shape) == ([path], (96, 64), (64, 96, 3))
    assert (values[0, 0].argmax(), values.min(axis=2).max() > 230) == (1, True)
    path.write_bytes(HEIC[:-30])
    with pytest.raises(ImageError, match="truncated or damaged"):
        open_image(path).read()
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(ImageError, match=r"HEIC.*\[heic\]"):
        open_image(path)


@pytest.mark.skipif(not features.check("avif"), reason="this Pillow has no AVIF decoder")
@pytest.mark.parametrize(("orientation", "size", "centre"), [(1, (40, 24), (8, 4)), (6, (24, 40), (20, 8))])
def test_avif_is_upright(tmp_path, orientation, size, centre):
    marked().save(path := tmp_path / "a.avif", exif=oriented(orientation), quality=95)
    assert image_size(path) == size
    assert white_centre(path) == pytest.approx(centre, abs=0.3)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ImageError, match="truncated or damaged"):
        open_image(path).read()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_pillows_own_pixel_limit_does_not_apply_to_a_jpeg(tmp_path, monkeypatch, mode):
    Image.new(mode, (1000, 600)).save(path := tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100_000)
    assert open_image(path).read().values.shape == (600, 1000, 3)


def test_the_other_frames_of_an_animation_are_recorded(tmp_path):
    marked().save(path := tmp_path / "a.png", save_all=True, append_images=[marked().rotate(90), marked()])
    open_image(path).account(ledger := Ledger())
    assert [(entry.status, entry.part, entry.count) for entry in ledger.entries] == [("left out", "frame", 2)]


def fourth_bands():
    random = np.random.default_rng(0).integers(20, 230, (200, 300), np.uint8)
    x = np.broadcast_to(np.arange(300), (200, 300))
    yield pytest.param(random, 4, id="near-infrared")
    yield pytest.param(random * (x > 200), 4, id="near-infrared beside no data")
    yield pytest.param(np.full_like(random, 255), 3, id="opaque")
    yield pytest.param(np.full_like(random, 128) * (x > 150), 3, id="half opaque")
    yield pytest.param(((x - 140) * 8).clip(0, 255), 3, id="feathered")
    yield pytest.param(np.zeros_like(random), 3, id="empty")


@pytest.mark.parametrize(("fourth", "bands"), list(fourth_bands()))
def test_a_band_tagged_as_alpha_is_data_if_it_varies_as_an_image(tmp_path, fourth, bands):
    planes = np.stack([np.full_like(fourth, 90)] * 3 + [fourth]).astype(np.uint8)
    place = {"crs": UTM, "transform": rasterio.Affine(1, 0, 500000, 0, -1, 4000000)}
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 300, 200, 4, dtype="uint8", **place) as file:
        file.write(planes)
    with open_image(path) as image:
        image.account(ledger := Ledger())
        values, valid = image.read()
    assert (image.bands, len(ledger.entries)) == (bands, bands - 3)
    if bands == 4:
        assert (np.array_equal(values, planes.transpose(1, 2, 0)), valid) == (True, None)


@pytest.mark.parametrize(
    ("name", "world", "crs", "orientation"),
    [
        ("a.jpg", "a.jgw", "a.prj", 1),
        ("a.JPG", "a.JGW", "a.PRJ", 6),
        ("a.jpeg", "a.jpegw", "a.jpeg.aux.xml", 7),
        ("a.b.png", "a.b.pgw", "a.b.prj", 3),
        ("a.bmp", "a.wld", "a.prj", 1),
        ("a.tif", "a.tfw", "a.prj", 1),
        ("a.tif", "a.tfw", "a.tif.aux.xml", 6),
    ],
)
def test_a_world_file_places_the_stored_pixels(tmp_path, name, world, crs, orientation):
    marked().save(path := tmp_path / name, exif=oriented(orientation))
    # A world file gives the centre of the first pixel.
    (tmp_path / world).write_text("0.5\r\n0\r\n0\r\n-0.5\r\n400000.25\r\n3279999.75\r\n")
    assert open_image(path).georeference is None
    pam = "<PAMDataset><SRS>EPSG:32617</SRS></PAMDataset>"
    (tmp_path / crs).write_text(pam if crs.endswith("xml") else UTM.to_wkt(version="WKT1_ESRI"))
    place = open_image(path).georeference
    assert on_map(white_centre(path), place.transform) == pytest.approx((400004, 3279998), abs=0.1)
    assert (rasterio.CRS.from_wkt(place.crs).to_epsg(), round(place.resolution, 2)) == (32617, 0.5)
    assert [file.name for file in sidecars(path)] == [world, crs]


SUFFIXES = ["jpg", "SVS", "heic", "txt", "CR2", "mp4", "czi", "zip", "gif", ""]


@settings(max_examples=20, deadline=None)
@given(
    st.sets(st.tuples(st.sampled_from(["", "a/", "a/b/"]), st.sampled_from(["x", "y.z"]), st.sampled_from(SUFFIXES)))
)
def test_every_file_of_a_folder_is_an_image_or_in_the_ledger(tmp_path_factory, files):
    root = tmp_path_factory.mktemp("folder")
    paths = [root / f"{folder}{stem}.{suffix}".rstrip(".") for folder, stem, suffix in files]
    for path in paths:
        write_text(path, "")
    found = find_images(root, ledger := Ledger())
    assert sorted([*map(str, found), *(entry.file for entry in ledger.entries)]) == sorted(map(str, paths))
    missed = {entry.file.rpartition(".")[2] for entry in ledger.entries if entry.status == "left out"}
    assert missed == {suffix for *_, suffix in files} & {"CR2", "mp4", "czi", "zip", "gif"}


def test_motes_own_outputs_are_images_only_when_named(tmp_path):
    for name in ("photo.jpg", "drawn/mine.jpg", "runs/old/state.safetensors", "runs/old/curves.png"):
        write_text(tmp_path / name, "")
    with claim_outputs(tmp_path / "sheet.png", OutputFolder(tmp_path / "drawn", "drawings"), overwrite=True):
        for name in ("sheet.png", "drawn/deep/photo.jpg"):
            write_text(tmp_path / name, "")
    assert find_images(tmp_path) == [tmp_path / "drawn/mine.jpg", tmp_path / "photo.jpg"]
    assert find_images(tmp_path / "drawn") == [tmp_path / "drawn/deep/photo.jpg", tmp_path / "drawn/mine.jpg"]
