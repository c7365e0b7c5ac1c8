"""The report in a real browser."""

from dataclasses import replace

import numpy as np
import pytest

from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import assess
from motes.report.errors import find_errors
from tests.browser import PHONE, VIEWER, camera, colour_at, expect, on_screen, pinch, settle
from tests.evaluation.scenes import box, random_scenes, scene
from tests.made import painted, saved_sample
from tests.report.pages import page_of, without_pictures

NASTY = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--"
CLASSES = (NASTY, "van", *"stuvwxyz")
# Where on the image the canvas has a colour, as the box around those pixels.
EXTENT_OF = """(colour) => {
  const viewer = document.querySelector("motes-viewer"), { width, height } = viewer.canvas, spots = [];
  const { data } = viewer.canvas.getContext("2d").getImageData(0, 0, width, height);
  for (let at = 0; at < data.length; at += 4) {
    if (colour.every((value, band) => Math.abs(data[at + band] - value) < 30)) {
      spots.push(viewer.toImage([at / 4 % width, Math.floor(at / 4 / width)]));
    }
  }
  return spots.length ? [Math.min, Math.max].flatMap((f) => [0, 1].map((a) => f(...spots.map((s) => s[a])))) : null;
}"""
CORRECT, BACKGROUND, MISSED = [0x56, 0xB4, 0xE9], [0xFF, 0x5A, 0x2B], [0xF0, 0xE4, 0x42]


def saved(folder, document):
    (folder / "report.html").write_text(document, encoding="utf-8")
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The second image has a van that is found as the first class."""
    folder = tmp_path_factory.mktemp("report")
    boxes = [box(20, 20), box(60, 20), box(100, 20)]
    first = replace(saved_sample(folder / "a.png", painted((160, 100), boxes), boxes), name=NASTY)
    second = saved_sample(folder / "b.png", painted((160, 100), []), box(20, 20), [1])
    _, found = scene([], [(boxes[0], 0, 0.9), (boxes[1], 0, 0.3), (box(20, 60), 0, 0.7)])
    _, perfect = scene([], [(shape, 0, 0.9) for shape in boxes])
    results = [found, found[:1]], [perfect, found[:0]]
    return saved(folder, page_of([first, second], *results, classes=CLASSES, thresholds=[0.5] * 10, name=NASTY))


@pytest.fixture
def page(browse, address):
    page = browse(address)
    page.focus("motes-viewer")
    return page


def counts(page):
    """Correct, missed, wrong class, poor location, extra box and background."""
    return list(map(int, page.locator(".stage-bar b").all_text_contents()[:6]))


def extent_of(page, colour):
    settle(page)
    return page.evaluate(EXTENT_OF, colour)


def test_names_stay_text(page):
    page.keyboard.press("e")
    assert page.evaluate("[window.ran, document.images.length]") == [None, 2]
    places = ".facts", ".matrix", "#caption", "#detail", ".examples summary", "#class"
    assert page.text_content(".weakest li").startswith("van has an AP of 0.0")
    assert all(NASTY in page.text_content(place) for place in places)


def test_the_policy_forbids_other_pictures_and_scripts(chromium, address):
    with chromium.new_page() as page:
        page.goto(address)
        blocked = page.evaluate(
            """() => new Promise((done) => {
              const seen = [];
              document.onsecuritypolicyviolation = (event) => seen.push(event.effectiveDirective) > 1 && done(seen);
              new Image().src = "a.png";
              const script = Object.assign(document.createElement("script"), { text: "window.ran = 1" });
              document.body.appendChild(script).remove();
            })"""
        )
        assert sorted(blocked) == ["img-src", "script-src-elem"] and page.evaluate("window.ran") is None


def test_marks_are_drawn_where_they_belong(page):
    assert colour_at(page, 25, 25) == pytest.approx([255] * 3, abs=8)
    for colour, expected in ((CORRECT, (20, 20, 30, 30)), (BACKGROUND, (20, 60, 30, 70)), (MISSED, (60, 20, 110, 30))):
        assert extent_of(page, colour) == pytest.approx(expected, abs=1.5)
    page.get_by_role("checkbox", name="Missed").uncheck()
    assert extent_of(page, MISSED) is None

    diamond = {"box": [120, 50, 150, 80], "corners": [135, 50, 150, 65, 135, 80, 120, 65]}
    layer = {"shapes": [diamond, {"box": [60, 50, 90, 80], "point": True}], "colour": "#f00", "fill": "#f00"}
    page.evaluate(f"(layer) => {{ {VIEWER}.layers = [layer] }}", layer)
    assert [colour_at(page, x, 54)[0] > 128 for x in (135, 124, 75, 62)] == [True, False, True, False]


def test_the_slider_turns_correct_detections_into_misses(page):
    assert counts(page) == [1, 2, 0, 0, 0, 1]
    for step, expected in ((30, [2, 1, 0, 0, 0, 1]), (31, [1, 2, 0, 0, 0, 1]), (95, [0, 3, 0, 0, 0, 0])):
        page.fill("#threshold", str(step))
        assert counts(page) == expected
    page.fill("#threshold", "10")
    assert page.text_content("#overall") == "Whole split: precision 50.0, recall 50.0"
    page.check("#tuned")
    page.keyboard.press("b")
    assert counts(page) == [3, 0, 0, 0, 0, 0]


def test_next_error_keeps_its_place_stays_in_sight_and_goes_on_to_the_next_image(page):
    detail = page.locator("#detail")
    page.evaluate("scrollBy(0, document.querySelector('.stage').getBoundingClientRect().top - 700)")
    page.click("#next-error")
    expect(detail).to_contain_text("1 of 3. Background")
    for part in (detail, page.locator("motes-viewer")):
        expect(part).to_be_in_viewport(ratio=0.99)
    page.mouse.move(*on_screen(page, 25, 25))
    expect(detail).to_contain_text("Correct")
    page.click("#next-error")
    expect(detail).to_contain_text("2 of 3. Missed")
    assert (camera(page)["x"], camera(page)["y"]) == (65, 25)
    for key in "ee":
        page.keyboard.press(key)
    expect(detail).to_contain_text("Wrong class: van, found as")
    assert page.text_content("#caption").startswith("2 of 2: b.png") and counts(page) == [0, 0, 1, 0, 0, 0]


def test_the_class_filter_acts_on_figures_tables_examples_and_images(page):
    page.select_option("#class", label="van")
    assert page.locator(".tiles:visible .large").first.text_content() == "0.0"
    assert set(page.locator("[data-class]:visible :is(th, figcaption):not(.examples *)").all_text_contents()) == {"van"}
    assert page.locator(".examples:visible h3").all_text_contents() == ["Wrong class 1"]
    assert page.locator(".strip button:visible").count() == 1
    assert page.text_content("#caption").startswith("1 of 1: b.png")
    assert page.text_content("#overall").endswith("recall 0.0")


def test_the_page_finds_the_errors_that_the_tables_count(browse, tmp_path):
    samples, results = random_scenes(6, extent=100)
    page = browse(saved(tmp_path, page_of(without_pictures(samples), results, thresholds=[0.2] * 3)))
    total = np.zeros(5, int)
    for thumbnail in page.locator(".strip button").all():
        thumbnail.dispatch_event("click")
        total += counts(page)[1:]
    errors = find_errors(assess(samples, results, "abc", PROTOCOLS["dense"], [0.2] * 3))
    assert total.all() and total.tolist() == np.bincount(errors.kinds).tolist()


def test_the_mouse_and_keys_zoom_and_move(page):
    start = camera(page)
    for key in ("+", "ArrowRight"):
        page.keyboard.press(key)
    moved = camera(page)
    assert moved["zoom"] == pytest.approx(1.5 * start["zoom"]) and moved["x"] > start["x"]
    x, y = on_screen(page, 80, 50)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 50, y)
    page.mouse.up()
    assert camera(page)["x"] == pytest.approx(moved["x"] - 50 / moved["zoom"], abs=0.2)
    page.mouse.wheel(0, -100)
    page.wait_for_function(f"() => {VIEWER}.camera.zoom > {moved['zoom'] * 1.2}")
    assert on_screen(page, 80, 50) == pytest.approx((x + 50, y), abs=1)


def test_tables_sort(page):
    table = page.locator("table", has_text="threshold").first
    for expected in ([*CLASSES[2:], "van", NASTY], list(CLASSES)):
        table.get_by_role("button", name="objects").press("Enter")
        assert table.locator("tbody th").all_text_contents() == expected


def test_a_phone_taps_and_pinches_and_does_not_scroll_sideways(browse, address):
    page = browse(address, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("motes-viewer").scroll_into_view_if_needed()
    page.touchscreen.tap(*on_screen(page, 105, 25))
    expect(page.locator("#detail")).to_contain_text("Missed")
    start = camera(page)
    pinch(page, 2)
    assert camera(page)["zoom"] == pytest.approx(2 * start["zoom"], rel=0.01)
