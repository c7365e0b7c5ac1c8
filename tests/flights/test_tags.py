import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from motes.flights.camera import Camera, camera_rotation
from motes.flights.config import FlightConfig
from motes.flights.planning import tagged_photo
from motes.flights.tags import read_tags
from motes.utils.errors import MotesError
from tests.flights.rendering import dji, save_photo

BLACK = np.zeros((40, 60, 3), np.uint8)


def elements(prefix, **values):
    return "".join(f"<{prefix}:{name}>{value}</{prefix}:{name}>" for name, value in values.items())


MAKERS = {
    "DJI": dji(50, 90, -45),
    "Autel": 'drone:RelativeAltitude="50" drone:GimbalYawDegree="90" drone:GimbalPitchDegree="-45">',
    "Parrot": ">"
    + elements("drone-parrot", CameraYawDegree=90, CameraPitchDegree=-45, CameraRollDegree=0)
    + elements("Camera", AboveGroundAltitude="100/2"),
    "senseFly": ">" + elements("Camera", Yaw=90, Pitch=45, Roll=0, AboveGroundAltitude=50),
    "Skydio": 'Camera:AboveGroundAltitude="50">'
    '<drone-skydio:VehicleOrientationNED drone-skydio:Roll="5" drone-skydio:Pitch="1" drone-skydio:Yaw="7"/>'
    '<drone-skydio:CameraOrientationNED drone-skydio:Roll="0" drone-skydio:Pitch="-45" drone-skydio:Yaw="90"/>'
    '<drone-skydio:CameraOrientationFLU drone-skydio:Roll="3" drone-skydio:Pitch="45" drone-skydio:Yaw="0"/>',
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_camera_50_m_up_that_looks_east_at_45_degrees(tmp_path, maker):
    photo = tagged_photo(save_photo(tmp_path / "a.jpg", BLACK, -70.5, -33.25, MAKERS[maker], 36), FlightConfig())
    assert (photo.tags.longitude, photo.tags.latitude, photo.camera.focal) == pytest.approx((-70.5, -33.25, 60))
    # The photo's right is south, and its edge is half a focal length from its centre.
    ground = photo.camera.to_ground(np.array([(30, 20), (60, 20)]))
    np.testing.assert_allclose(ground, [(50, 0), (50, -25 * 2**0.5)], atol=1e-6)


@pytest.mark.parametrize(("orientation", "corner"), [(1, (0, 0)), (3, (60, 40)), (6, (40, 0)), (8, (0, 60))])
def test_the_stored_top_left_corner_is_north_west_however_the_photo_is_shown(tmp_path, orientation, corner):
    path = save_photo(tmp_path / "a.jpg", BLACK, 10, 50, dji(60, 0, -90), 36, orientation=orientation)
    np.testing.assert_allclose(tagged_photo(path, FlightConfig()).camera.to_ground(np.array(corner)), (-30, 20))


def test_options_replace_tags(tmp_path):
    path = save_photo(tmp_path / "a.jpg", BLACK, 10, 50, dji(60, 90, -90), 0, altitude=130)
    assert "`focal_35mm`" in tagged_photo(path, FlightConfig()).reason
    camera = tagged_photo(path, FlightConfig(ground_elevation=100, pitch=-45, focal_35mm=18)).camera
    assert [camera.focal, *camera.to_ground(np.array([30, 20]))] == pytest.approx([30, 30, 0])
    for wrong in {"height": 0}, {"pitch": 90}, {"height": float("nan")}, {"height": 9, "ground_elevation": 9}:
        with pytest.raises(MotesError):
            FlightConfig(**wrong)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_the_focal_length_from_the_sensor_of_a_shrunken_photo(tmp_path, suffix):
    exif, tag = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (50.0, 30.0, 0.0), 3: "E", 4: (10.0, 0.0, 0.0)}
    sensor = {tag.FocalLength: 8.0, tag.FocalPlaneXResolution: 500.0, tag.FocalPlaneResolutionUnit: 4}
    exif[ExifTags.IFD.Exif] = sensor | {tag.ExifImageWidth: 6000}
    Image.fromarray(BLACK).save(tmp_path / f"a{suffix}", exif=exif.tobytes())
    tags = read_tags(tmp_path / f"a{suffix}")
    assert (tags.latitude, tags.focal) == pytest.approx((50.5, 2 / 3))


def test_no_fix_and_damaged_tags_are_no_position(tmp_path):
    assert read_tags(save_photo(tmp_path / "a.jpg", BLACK, 0, 0)) is None
    data, random = save_photo(tmp_path / "b.jpg", BLACK, 10, 50, dji(60, 0, -90)).read_bytes(), np.random.default_rng(0)
    outcomes = set()
    for _ in range(300):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(30, 230, 3)] = random.integers(0, 256, 3)
        (tmp_path / "c.jpg").write_bytes(damaged.tobytes())
        outcomes.add(read_tags(tmp_path / "c.jpg") is None)
    assert outcomes == {True, False}


@given(st.floats(-180, 180), st.floats(-90, -60), st.floats(-10, 10), st.floats(-0.1, 0.2), st.floats(-5, 5))
def test_pixels_return_from_the_ground(yaw, pitch, roll, distortion, elevation):
    camera = Camera(np.array([5e5, 6e6, 40]), camera_rotation(yaw, pitch, roll), 900, (1000, 700), distortion)
    ground = camera.to_ground(pixels := camera.outline(), elevation)
    np.testing.assert_allclose(camera.to_pixels(np.insert(ground, 2, elevation, axis=1)), pixels, atol=0.1)
