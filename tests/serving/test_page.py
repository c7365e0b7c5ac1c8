import shutil

import pytest

from tests.made import painted, write_raster
from tests.serving.made import encoded, turned

sync_api = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium")

MARKUP = "<img src=x onerror=alert(1)>"
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.querySelector("main").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def test_dropping_an_image_and_moving_the_threshold(serving, tmp_path):
    url, expect = serving(turned(("moth", MARKUP), MARKUP, license=MARKUP)), sync_api.expect
    expect.set_options(timeout=30_000)
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        asked, faults = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.goto(url)
        counts, status = page.locator("#classes output"), page.locator("#status")

        page.evaluate(DROP, [f"{MARKUP}.png", list(encoded())])
        expect(counts).to_have_text(["1", "1"])
        for threshold, expected in [("0.05", ["2", "1"]), ("0.5", ["1", "0"])]:
            page.locator("#threshold").fill(threshold)
            expect(counts).to_have_text(expected)
        picture, moth = (page.locator(shape).first.bounding_box() for shape in ("#picture", "#boxes path"))
        centre = moth["x"] + moth["width"] / 2, moth["y"] + moth["height"] / 2
        place = (centre[0] - picture["x"]) / picture["width"], (centre[1] - picture["y"]) / picture["height"]
        assert place == pytest.approx((20 / 64, 20 / 48), abs=0.005)
        page.mouse.move(*centre)
        expect(page.locator("#pointed")).to_have_text("moth 0.90, uncertainty 0.10")
        assert (page.inner_text("aside").count(MARKUP), page.locator("img").count(), faults) == (4, 0, [])

        page.set_input_files("#file", write_raster(tmp_path / "field.tif", painted((80, 60), []), 1))
        expect(status).to_contain_text("field.tif, 80")
        page.evaluate(DROP, ["notes.txt", [65]])
        expect(status).to_contain_text("notes.txt: not a JPEG")
        expect(page.locator("#view")).to_be_hidden()
    assert all(address.startswith((url, "data:")) for address in asked)
    assert sum("/predict" in address for address in asked) == 3
