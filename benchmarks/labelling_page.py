"""The labelling page on a huge raster: python -m benchmarks.labelling_page [--side 40000] [--objects 10000]

It writes a tiled, JPEG-compressed RGB TIFF without overviews, labels it at random, and drives the page in Chromium
at 1280 x 800 with no GPU. The server and the browser share the machine. Needs Playwright, and chromium on the PATH.
"""

import argparse
import shutil
import statistics
import tempfile
import time
import warnings
from pathlib import Path

import cv2
import numpy as np
import rasterio
from playwright.sync_api import sync_playwright

from benchmarks.common import hardware, print_table
from motes.labelling.app import create_app
from motes.labelling.labels import Mark
from motes.workflows.label import open_project
from tests.browser import DESKTOP, QUIET, running

# The milliseconds between frames while the camera moves on every one.
FRAMES = """async ([step, factor]) => {
  const times = [];
  for (let frame = 0; frame < 60; frame++) {
    viewer.pan(frame < 30 ? step : -step, 0);
    viewer.zoomBy(frame < 30 ? 1 / factor : factor);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""
# The milliseconds from a key that adds an object to the end of the frame that shows it, and until it is on disk.
EDIT = """async () => {
  const start = performance.now();
  viewer.dispatchEvent(new KeyboardEvent("keydown", { key: "c", bubbles: true }));
  await new Promise(requestAnimationFrame);
  await new Promise((done) => setTimeout(done));
  const shown = performance.now() - start;
  while (saved.textContent !== "Saved") await new Promise((done) => setTimeout(done, 5));
  return [shown, performance.now() - start];
}"""


def write_raster(file, side):
    strip = cv2.resize(np.random.default_rng(0).integers(40, 200, (16, side // 32, 3), np.uint8), (side, 512))
    strip = np.ascontiguousarray(strip.transpose(2, 0, 1))
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"}
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(file, "w", "GTiff", side, side, 3, dtype="uint8", **layout) as out,
    ):
        for top in range(0, side, 512):
            out.write(strip[:, : side - top], window=((top, min(top + 512, side)), (0, side)))


def measure(page, address, side):
    def wait(action):
        began = time.perf_counter()
        action()
        page.wait_for_selector("#patch-title:not(:empty)", state="attached")
        page.wait_for_selector("[aria-busy=true]", state="detached", timeout=600_000)
        return 1000 * (time.perf_counter() - began)

    def frames(step, factor):
        return float(statistics.mean(page.evaluate(FRAMES, [step, factor])))

    def look(zoom):
        page.evaluate("([at, zoom]) => viewer.look({ x: at, y: at, zoom })", [side / 2, zoom])

    yield "open the first patch", wait(lambda: page.goto(address))
    yield "a frame while panning over a patch", frames(20, 1)
    yield "show the whole image, the first time", wait(lambda: page.evaluate("viewer.fit()"))
    yield "a frame while panning, all objects in view", frames(3, 1)
    yield "a frame while zooming, all objects in view", frames(0, 1.01)
    shown, saved = np.median([page.evaluate(EDIT) for _ in range(7)], axis=0).tolist()
    yield "an edit shows, all objects in view", shown
    yield "an edit is on disk", saved
    for zoom in (1 / 8, 1 / 4, 1):
        yield f"all tiles of a new view at {zoom:.0%}", wait(lambda zoom=zoom: look(zoom))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=40_000)
    parser.add_argument("--objects", type=int, default=10_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        write_raster(Path(folder, "raster.tif"), options.side)
        corners = np.random.default_rng(0).uniform(0, options.side - 30, (options.objects, 2)).round(2).tolist()
        marks = {str(key): Mark("object", (x, y, x + 30, y + 30), 1) for key, (x, y) in enumerate(corners)}
        with open_project(Path(folder)) as project, running(create_app(project)) as address:
            project.edit("all", "raster.tif", marks)
            project.jobs.submit(lambda: None).result()
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(**DESKTOP)
            title = f"{options.side:,} px with {options.objects:,} objects, {hardware()}"
            print_table(title, ["step", "ms"], measure(page, address, options.side))


if __name__ == "__main__":
    main()
