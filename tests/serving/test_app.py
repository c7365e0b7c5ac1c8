import io
import json
import shutil
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import motes
from motes.inference.config import PredictConfig
from motes.serving.schema import Answer
from motes.serving.settings import Limits
from tests.io.pictures import save_raster, save_turned, watched_server
from tests.made import assert_same_boxes, painted, stand_in, write_raster
from tests.serving.made import BOXES, encoded, held, turned, wait_until

FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where uploads go."""
    (folder := tmp_path / "secret").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def post(url, data=None, headers=None, **options):
    return requests.post(f"{url}/predict", encoded() if data is None else data, headers=headers, params=options)


def boxes_of(response):
    assert response.status_code == 200, response.text
    return [found.box for found in Answer.model_validate_json(response.content).detections]


def assert_refused(response, status, cause):
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert "secret" not in response.text


def in_hand(url):
    return requests.get(f"{url}/health").json()["requests"]


def begin(url, length, sent=b""):
    """A request whose body stops after `sent`."""
    connection = HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request("POST", "/predict", sent, {"Content-Length": length})
    return connection


def test_a_trained_model_gives_the_boxes_of_predict(cli, serving, trained, scenes):
    photo = next((scenes / "val").iterdir())
    expected = pd.read_csv(io.StringIO(cli("predict", photo, "--model", trained, "--device", "cpu").out))
    url = serving(motes.load(trained, "cpu"))
    table = pd.read_csv(io.StringIO(post(url, photo.read_bytes(), format="csv", name=photo.name).text))
    assert len(expected) > 3
    pd.testing.assert_frame_equal(table, expected, atol=0.01)
    assert boxes_of(post(url, photo.read_bytes())) == list(map(tuple, table[["x1", "y1", "x2", "y2"]].values))


def test_every_way_of_uploading(serving, scratch):
    url, image = serving(stand_in()), encoded()
    for response in [
        post(url, image),
        post(url, image, {"Content-Type": "application/x-www-form-urlencoded"}),
        post(url, iter([image[:50], image[50:]])),
        requests.post(f"{url}/predict", files={"file": ("clip.mp4", image)}),
        requests.post(f"{url}/predict", {"threshold": ""}, files={"image": ("../../航拍 é.png", image)}),
    ]:
        assert_same_boxes(boxes_of(response), BOXES, 0)
    assert response.json()["image"] == "../../航拍 é.png"
    assert list(scratch.parent.rglob("*")) == [scratch]


def test_turned_deep_and_georeferenced_images(serving, tmp_path):
    url, pixels = serving(stand_in()), painted((64, 48), BOXES)
    for file in [
        save_turned(tmp_path / "turned.jpg", pixels, 6, quality=100),
        save_raster(tmp_path / "deep.png", np.dstack([pixels.astype(np.uint16) * 257] * 3), driver="PNG"),
        write_raster(tmp_path / "field.tif", pixels, 0.5),
    ]:
        assert_same_boxes(boxes_of(response := post(url, file.read_bytes())), BOXES, 0)
    assert response.json()["georeference"]["transform"] == [0.5, 0, 500000, 0, -0.5, 5000000]
    features = post(url, file.read_bytes(), format="geojson").json()["features"]
    assert sorted(round(feature["properties"]["area_m2"]) for feature in features) == [8, 33]
    assert_refused(post(url, format="geojson"), 422, "no georeference")


def test_corners_uncertainty_and_second_guesses(serving):
    config = PredictConfig(multi_label=True)
    url, expected = serving(turned(), config), turned().predict(painted((64, 48), []), 0.3, config=config)
    answer = post(url, threshold=0.3).json()
    rows = pd.DataFrame(answer["detections"])
    np.testing.assert_allclose(rows.corners.tolist(), expected.corners, atol=1e-3)
    assert (rows.uncertainty.tolist(), rows.runner_up.tolist()) == ([0.1, 0.4, 0.6], [False, True, False])
    assert (answer["counts"], answer["width"], answer["height"]) == ({"moth": 1, "fly": 1}, 64, 48)


def test_options_come_from_the_query_then_a_form_then_the_server(serving):
    url = serving(turned(), PredictConfig(threshold=0.5, multi_label=True))

    def scores(query, form):
        answer = requests.post(f"{url}/predict?{query}", form, files={"image": encoded()}).json()
        return [found["score"] for found in answer["detections"]]

    assert scores("", {}) == [0.9, 0.6]
    assert scores("", {"threshold": 0.05, "classes": "Moth"}) == [0.9, 0.1]
    assert scores("threshold=0.8", {"threshold": 0.05}) == [0.9]
    assert scores("classes=moth&classes=fly", {}) == scores("", {"classes": ["moth", "fly"]}) == [0.9, 0.6]
    assert post(url, classes="fly").json()["counts"].keys() == {"fly"}
    for options, cause in [
        ({"threshold": "high"}, "threshold:"),
        ({"threshold": 0}, "0.001"),
        ({"scale": "nan"}, "scale:"),
        ({"classes": "wasp"}, "unknown class 'wasp'"),
        ({"path": "photo.jpg"}, "unknown option 'path'"),
    ]:
        assert_refused(post(url, **options), 422, cause)
        assert_refused(requests.post(f"{url}/predict", options, files={"image": encoded()}), 422, cause)


def test_the_description_is_whole_and_names_no_path_or_other_host(serving):
    url = serving(turned())
    description = requests.get(f"{url}/openapi.json").json()
    operation = description["paths"]["/predict"]["post"]
    assert description["paths"].keys() == {"/predict", "/model", "/health"}
    assert operation["requestBody"]["content"].keys() == {"application/octet-stream", "multipart/form-data"}
    assert {"threshold", "classes", "scale"} <= {parameter["name"] for parameter in operation["parameters"]}
    assert {"200", "413", "503"} <= operation["responses"].keys()
    assert requests.get(f"{url}/model").json()["name"] == "pests"
    assert {requests.get(f"{url}/{page}").status_code for page in ("docs", "redoc")} == {404}


def test_malformed_uploads_get_their_cause(serving, tmp_path, scratch):
    url, raster = serving(stand_in()), write_raster(tmp_path / "a.tif", painted((200, 200), BOXES), 1).read_bytes()
    part = b'--cut\r\nContent-Disposition: form-data; name="image"%s\r\n\r\n%s\r\n'
    file, end = part % (b'; filename="a.png"', encoded()), b"--cut--\r\n"
    bands = save_raster(tmp_path / "b.tif", np.zeros((8, 8, 5), np.uint8)).read_bytes()
    for data, headers, status, cause in [
        (b"", None, 422, "image: the file is empty"),
        (b"hello", None, 422, "image: not a JPEG"),
        (encoded(suffix=".jpg")[:-40], None, 422, "truncated"),
        (raster[:20], None, 422, "truncated"),
        (raster[:-999], None, 422, "truncated"),
        (bands, None, 422, "image has 5 bands"),
        (file[:-40], FORM, 400, "cut short"),
        (encoded(), FORM, 400, "multipart"),
        (file + end, {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        (file + file + end, FORM, 400, "Too many files"),
        (part % (b"", b"photo.jpg") + end, FORM, 400, "holds no file"),
    ]:
        assert_refused(post(url, data, headers), status, cause)
    assert (in_hand(url), list(scratch.iterdir()), len(boxes_of(post(url)))) == (0, [], 2)


def test_damage_anywhere_is_never_the_servers_failure(serving):
    url = serving(stand_in(), limits=Limits(megapixels=0.1))
    files = [encoded(suffix=suffix) for suffix in (".png", ".jpg", ".tif", ".bmp", ".webp", ".jp2")]

    @given(st.sampled_from(files), st.integers(0, 250), st.binary(min_size=1, max_size=4))
    def check(file, at, damage):
        response = post(url, file[:at] + damage + file[at + len(damage) :])
        assert response.status_code in (200, 413, 422)
        assert "secret" not in response.text

    check()


def test_an_upload_leads_to_no_other_file_or_address(serving, tmp_path, scratch):
    url, local = serving(stand_in()), write_raster(tmp_path / "local.tif", painted((64, 48), BOXES), 1)
    vrt = (
        '<VRTDataset rasterXSize="64" rasterYSize="48"><VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
        "<SourceFilename>{}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with watched_server() as (address, asked):
        for name, text in [
            ("a.vrt", vrt.format(local)),
            ("a.tif", vrt.format(f"/vsicurl/{address}/a.tif")),
            ("a.mp4", f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}/a.ts\n#EXT-X-ENDLIST\n"),
            ("a.jpg", str(local)),
            ("a.jpg", json.dumps({"url": f"{address}/a.jpg"})),
        ]:
            assert_refused(requests.post(f"{url}/predict", files={"image": (name, text)}), 422, name)

        def point(raster):
            raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=f"/vsicurl/{address}/a.ovr")

        pointing = save_raster(tmp_path / "b.tif", np.zeros((2100, 2100, 1), np.uint8), point, compress="deflate")
        assert boxes_of(post(url, pointing.read_bytes(), scale=0.05)) == []
    assert asked == []
    shutil.copy(local, scratch / "a.png")
    assert boxes_of(post(url, encoded([]), name="../a.png")) == []


def test_too_many_bytes_are_refused_whether_announced_or_not(serving):
    url, large = serving(stand_in(), limits=Limits(megabytes=0.1)), bytes(3_000_000)
    assert_refused(post(url, large), 413, "limit of 0.1 MB")
    assert_refused(post(url, iter([large])), 413, "limit of 0.1 MB")
    start = b'--cut\r\nContent-Disposition: form-data; name="a"; filename="a"\r\n\r\n'
    assert_refused(post(url, iter([start, large]), FORM), 413, "limit of 0.1 MB")
    with begin(url, 10**12).getresponse() as response:
        assert response.status == 413
    # This client asks for the connection to be closed, and reads nothing until it has sent everything.
    with pytest.raises(urllib.error.HTTPError, match="413") as refusal:
        urllib.request.urlopen(f"{url}/predict", large * 10)
    refusal.value.close()


def test_too_many_pixels_are_refused_before_the_network_sees_any(serving, tmp_path):
    detector = stand_in(scale=2, resolution=0.1)
    url = serving(detector, limits=Limits(megapixels=0.05))
    detector.backend.shapes.clear()
    coarse = write_raster(tmp_path / "coarse.tif", painted((64, 48), []), 0.5).read_bytes()
    assert_refused(post(url, encoded(size=(300, 200))[:100], scale=0.1), 413, "300 x 200 pixels is over")
    assert_refused(post(url, encoded(size=(150, 100))), 413, "at a scale of 2 ")
    assert_refused(post(url, encoded(size=(1000, 1))), 413, "padded")
    assert_refused(post(url, scale=16), 413, "at a scale of 16 ")
    assert_refused(post(url, gsd=0.5), 413, "at a scale of 10 ")
    assert_refused(post(url, coarse), 413, "at a scale of 10 ")
    tiled = write_raster(tmp_path / "tiled.tif", painted((64, 48), []), 0.1, tiled=True, blockxsize=512, blockysize=512)
    assert_refused(post(url, tiled.read_bytes()), 413, "tiles of 262,144 pixels")
    assert detector.backend.shapes == []
    assert len(boxes_of(post(url, encoded(size=(150, 100)), scale=1))) == 2


def test_other_web_pages_are_kept_out(serving):
    url = serving(stand_in(), hosts=["Motes.example:443"])
    for headers, status in [
        ({"Origin": url}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "motes.example"}, 200),
        ({"Origin": "https://motes.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "[broken"}, 403),
    ]:
        assert post(url, headers=headers).status_code == status, headers
    assert requests.get(f"{url}/model", headers={"Host": "other.example"}).status_code == 403


def test_a_server_for_any_name_still_refuses_other_origins(serving):
    url = serving(stand_in(), hosts=None)
    assert post(url, headers={"Host": "lab:8000", "Origin": "http://lab:8000"}).status_code == 200
    assert post(url, headers={"Host": "lab:8000", "Origin": "http://other.example"}).status_code == 403


def test_a_full_server_says_busy_stays_healthy_and_gives_each_client_its_own_answer(serving, scratch):
    url = serving(detector := held(), limits=Limits(requests=32))
    uploads = [encoded([(n, 5, n + 4, 9)]) for n in range(32)]
    uploads[7], uploads[19] = uploads[7][:-30], encoded([(0, 0, 64, 64)], (64, 64))
    detector.backend.hold()
    with ThreadPoolExecutor(32) as pool:
        responses = pool.map(lambda n: post(url, uploads[n], threshold=0.1 if n % 3 else 0.2), range(32))
        wait_until(lambda: in_hand(url) == 32)
        assert_refused(busy := post(url), 503, "busy")
        detector.backend.free.set()
        responses = dict(enumerate(responses))
    assert busy.headers["Retry-After"] == "1"
    assert_refused(responses.pop(7), 422, "truncated")
    assert_refused(responses.pop(19), 500, "its log has the cause")
    assert all(boxes_of(response) == [(n, 5, n + 4, 9)] for n, response in responses.items())
    assert (in_hand(url), list(scratch.iterdir())) == (0, [])


def test_the_image_of_a_client_that_hung_up_is_not_run(serving):
    url, image = serving(detector := held()), encoded()
    detector.backend.hold()
    first = begin(url, len(image), image)
    detector.backend.busy.wait(30)
    for sent in (image, image[:9]):
        impatient = begin(url, len(image), sent)
        wait_until(lambda: in_hand(url) == 2)
        impatient.close()
        wait_until(lambda: in_hand(url) == 1)
    detector.backend.free.set()
    assert first.getresponse().status == post(url).status_code == 200
    assert len(detector.backend.shapes) == 2


@pytest.mark.parametrize("trickle", [b"", b"x"])
def test_a_stalled_upload_loses_its_slot(serving, trickle):
    url = serving(stand_in(), limits=Limits(requests=1, stall_seconds=0.5))
    stalled = begin(url, 10**7, bytes(2_000_000))

    def freed():
        stalled.send(trickle)
        return in_hand(url) == 0

    wait_until(freed)
    with stalled.getresponse() as response:
        assert (response.status, b"stalled" in response.read()) == (408, True)
    assert post(url).status_code == 200
