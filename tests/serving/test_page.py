"""The upload page in a real browser."""

import csv
import io
import json

import cv2
import numpy as np
import pytest
import requests

from motes.inference.config import PredictConfig
from motes.serving.app import create_app
from tests.browser import PHONE, camera, colour_at, downloaded, expect, on_screen, pinch, port_of, running, settle
from tests.made import painted, stand_in, write_raster
from tests.serving.made import BOXES, encoded, held, turned

MARKUP = "<img src=x onerror=alert(1)>"
DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.querySelector("main").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def drop(page, **files):
    page.evaluate(DROP, [[name, list(content)] for name, content in files.items()])


def rows_of(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def test_dropping_an_image_and_moving_the_threshold(serving, browse):
    page = browse(serving(turned(("moth", MARKUP), MARKUP, license=MARKUP)))
    counts, uploads = page.locator("#classes output"), []
    page.on("request", lambda request: "/predict" in request.url and uploads.append(request))
    drop(page, **{f"{MARKUP}.png": encoded()})
    expect(counts).to_have_text(["1", "1"])
    for threshold, expected in [("0.05", ["2", "1"]), ("0.5", ["1", "0"])]:
        page.fill("#threshold", threshold)
        expect(counts).to_have_text(expected)
    assert colour_at(page, 43, 25) == pytest.approx([255] * 3, abs=8)
    page.mouse.move(*on_screen(page, 20, 20))
    expect(page.locator("#pointed")).to_have_text("moth 0.90, uncertainty 0.10")
    assert (page.inner_text("body").count(MARKUP), page.locator("img").count(), len(uploads)) == (4, 0, 1)

    drop(page, **{"notes.txt": b"A"})
    expect(page.locator("#status")).to_contain_text("notes.txt: not a")
    expect(page.locator("#viewer")).to_be_hidden()


def test_the_saved_files_hold_what_is_shown(serving, browse, tmp_path):
    url = serving(turned())
    page, raster = browse(url), write_raster(tmp_path / "field.tif", painted((80, 60), []), 1)
    page.set_input_files("#file", raster)
    expect(page.locator("#total")).to_have_text("2")
    for kind in ("csv", "geojson"):
        direct = requests.post(f"{url}/predict", raster.read_bytes(), params={"format": kind, "name": "field.tif"})
        if kind == "csv":
            assert downloaded(page, "[value=csv]") == direct.content
        else:
            ours, theirs = (
                [feature["geometry"]["coordinates"] for feature in content["features"]]
                for content in (json.loads(downloaded(page, "[value=geojson]")), direct.json())
            )
            assert np.array(ours) == pytest.approx(np.array(theirs), abs=1e-7)

    page.fill("#threshold", "0.05")
    page.get_by_role("checkbox", name="fly").uncheck()
    assert [(row["label"], row["score"]) for row in rows_of(downloaded(page, "[value=csv]"))] == [
        ("moth", "0.9"),
        ("moth", "0.1"),
    ]
    assert len(json.loads(downloaded(page, "[value=coco]"))["annotations"]) == 2
    picture = cv2.imdecode(np.frombuffer(downloaded(page, "[value=picture]"), np.uint8), cv2.IMREAD_GRAYSCALE)
    moth, fly = picture[28:44, 40:56], picture[6:18, 40:56]
    assert picture.shape == (60, 80) and moth.max() > 60 > fly.max()


def test_an_export_takes_only_wkt_as_a_coordinate_system(serving, tmp_path):
    place = {"transform": [1, 0, 0, 0, -1, 0], "crs": str(tmp_path / "a.prj"), "resolution": 1}
    image = {"image": "a", "width": 9, "height": 9, "counts": {}, "detections": [], "georeference": place}
    url = f"{serving(stand_in())}/export"
    assert "not valid WKT" in requests.post(url, json={"format": "geojson", "images": [image]}).json()["detail"]
    assert requests.post(url, b"{").status_code == 422


def test_the_servers_threshold_and_classes_hold(serving, browse):
    page = browse(serving(turned(), PredictConfig(threshold=0.085, classes=["moth"])))
    drop(page, a=encoded())
    expect(page.locator("#classes label")).to_have_text(["moth2"])
    expect(page.locator("#level")).to_have_text("0.085")


def test_several_files_are_all_run_while_the_old_result_is_dimmed(serving, browse):
    detector = held()
    page = browse(serving(detector))
    drop(page, a=encoded())
    expect(page.locator("#total")).to_have_text("2")
    detector.backend.hold()
    drop(page, a=encoded(BOXES[:1]), b=encoded([]))
    expect(page.locator("#viewer")).to_have_css("opacity", "0.3")
    expect(page.locator("[value=csv]")).to_be_disabled()
    detector.backend.free.set()
    expect(page.locator("#images button")).to_have_text(["a2", "a (2)1", "b0"])
    expect(page.locator("#viewer")).to_have_css("opacity", "1")
    page.check("#all")
    assert [row["image"] for row in rows_of(downloaded(page, "[value=csv]"))] == ["a", "a", "a (2)"]


def test_a_dead_server_is_named_and_a_new_model_replaces_the_old_results(browse):
    with running(create_app(turned())) as url:
        page = browse(url)
        drop(page, a=encoded([]))
        expect(page.locator("#total")).to_have_text("2")
    drop(page, b=encoded(BOXES[:1]))
    expect(page.locator("#status")).to_contain_text("Motes is not answering")
    with running(create_app(stand_in()), port_of(url)):
        page.get_by_role("button", name="b failed").click()
        expect(page.locator("#images button")).to_have_text(["a0", "b1"])
        expect(page.locator("#classes label")).to_have_text(["thing1"])
        assert page.evaluate("viewer.layers.flatMap(({ shapes }) => shapes.map(({ box }) => box))") == [list(BOXES[0])]


def test_a_phone_taps_and_pinches(serving, browse):
    page = browse(serving(turned()), PHONE)
    drop(page, a=encoded())
    expect(page.locator("#total")).to_have_text("2")
    settle(page)
    page.touchscreen.tap(*on_screen(page, 48, 12))
    expect(page.locator("#pointed")).to_contain_text("fly 0.40")
    start = camera(page)
    pinch(page, 2)
    assert camera(page)["zoom"] == pytest.approx(2 * start["zoom"], rel=0.01)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
