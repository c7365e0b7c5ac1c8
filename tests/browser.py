"""Fixtures that serve an application on loopback and open pages in Chromium."""

import shutil
import threading
from contextlib import ExitStack, contextmanager

import pytest

from motes.workflows.serve import http_server, listen

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
VIEWER = "document.querySelector('motes-viewer')"


@contextmanager
def running(app, port=0):
    """Yields the address of a real server."""
    with listen("127.0.0.1", port) as listener:
        server = http_server(app)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def port_of(address):
    return int(address.rpartition(":")[2])


@pytest.fixture(scope="module")
def chromium():
    api, program = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if not program:
        pytest.skip("chromium is not on PATH")
    api.expect.set_options(timeout=20_000)
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def browse(chromium):
    """Opens an address. The test fails if the page's script does, or if it asks another host for anything."""
    faults = []
    with ExitStack() as stack:

        def open_page(address, device=DESKTOP, **options):
            context = stack.enter_context(chromium.new_context(**device, **options))
            context.on("weberror", lambda error: faults.append(error.error))
            own = address, "data:", "blob:", "about:"
            context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
            context.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
            page = context.new_page()
            page.goto(address)
            return page

        yield open_page
    assert not faults


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def settle(page):
    """Wait until the page has nothing left to load or draw."""
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def on_screen(page, x, y):
    """Where a position in the viewer's image lies in the window."""
    corner = page.locator("motes-viewer").bounding_box()
    left, top = page.evaluate(f"(point) => {VIEWER}.toScreen(point)", [float(x), float(y)])
    return corner["x"] + left, corner["y"] + top


def colour_at(page, x, y):
    """The RGB colour that the viewer shows at a position of its image."""
    settle(page)
    script = f"(at) => [...{VIEWER}.canvas.getContext('2d').getImageData(...{VIEWER}.toScreen(at), 1, 1).data]"
    return page.evaluate(script, [x, y])[:3]


def camera(page):
    return page.evaluate(f"{VIEWER}.camera")


def touch(page, *frames):
    """Put fingers on the screen, move them through `frames` of one (x, y) a finger, and lift them."""
    session = page.context.new_cdp_session(page)
    for at, fingers in enumerate([*frames, []]):
        kind = "touchStart" if at == 0 else "touchMove" if fingers else "touchEnd"
        points = [{"x": x, "y": y, "id": finger} for finger, (x, y) in enumerate(fingers)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    session.detach()


def pinch(page, factor):
    """Spread two fingers by `factor`, about the middle of the viewer."""
    place = page.locator("motes-viewer").bounding_box()
    x, y = place["x"] + place["width"] / 2, place["y"] + place["height"] / 2
    touch(page, *([(x - gap, y), (x + gap, y)] for gap in (40 * factor ** (step / 4) for step in range(5))))


def downloaded(page, selector):
    """The content of the file that a click saves."""
    with page.expect_download() as saving:
        page.click(selector)
    return saving.value.path().read_bytes()
