"""Survey flights and stabilised tracking: python -m benchmarks.moving_cameras [TABLE...]

Flights and videos are rendered from real images in MOTES_DATA, and the detections in them are perfect.
"""

import logging
import tempfile
import time
from collections import deque
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import motes
from benchmarks.common import data, hardware, make_parser, print_table
from motes.counting.crossings import CrossingCounter
from motes.geometry.detections import Detections
from motes.geometry.lines import Line
from motes.io.frames import TrackedFrame
from motes.io.video import read_frames
from motes.tracking.stabilizer import STILL, Stabilizer
from motes.tracking.tracker import Tracker
from tests.flights.rendering import colonies, fly, texture
from tests.tracking.filming import film, sweep

CONDITIONS = {"level": {}, "pitch -60": {"pitch": -60}, "8 m hills": {"relief": 8}, "barrel lens": {"distortion": 0.1}}


def timed(function):
    """The result, and the CPU seconds that it took."""
    began = time.process_time()
    return function(), time.process_time() - began


def scenes():
    """Real images with their labelled objects, and real ground with colonies whose neighbours are a length apart."""
    for samples in motes.open_dataset(data("samples/dota")).splits.values():
        for sample in samples:
            yield f"DOTA {sample.name}", np.array(Image.open(sample.path).convert("RGB")), sample.annotations.boxes
    for seed, name in enumerate(("DJI_0019.JPG", "DJI_0031.JPG")):
        ground, boxes = (
            np.array(Image.open(data("flight") / name))[:, -1100:].copy(),
            colonies((1100, 900), 8, 20, 30, seed),
        )
        for x1, y1, x2, y2 in boxes.astype(int):
            cv2.circle(ground, ((x1 + x2) // 2, (y1 + y2) // 2), 4, (255, 255, 255), -1)
        yield f"Colonies on {name}", ground, boxes


def flights(_):
    def rows():
        for seed, (name, scene, boxes) in enumerate(scenes()):
            cells = []
            for condition in CONDITIONS.values():
                with tempfile.TemporaryDirectory() as folder:
                    rendered = fly(Path(folder), scene, boxes, seed=200 + seed, **condition)
                    cells.append(f"{motes.map_flights(rendered.predictions).count} / {rendered.count}")
            yield name, len(rendered.truth), len(np.hstack(rendered.truth)), *cells

    title = "Distinct objects found / true: 70% overlap, errors of 3 m in GPS and 5 degrees in heading"
    print_table(title, ["Scene", "Photos", "Sightings", *CONDITIONS], rows())


def growth(options):
    def rows():
        for strips, length in [(10, 12), (20, 25)] if options.quick else [(10, 25), (40, 50)]:
            size = 480 + 144 * (strips - 1), 360 + 108 * (length - 1)
            corners = np.mgrid[: size[0] : 60, : size[1] : 60].reshape(2, -1).T
            corners = corners + np.random.default_rng(0).uniform(0, 44, corners.shape)
            with tempfile.TemporaryDirectory() as folder:
                rendered = fly(Path(folder), texture(size), np.hstack([corners, corners + 8]))
                mapped, seconds = timed(lambda: motes.map_flights(rendered.predictions))  # noqa: B023
            yield len(rendered.truth), f"{mapped.count} / {rendered.count}", 1000 * seconds / len(rendered.truth)

    print_table("Placing and merging photos of 480 x 360", ["Photos", "Found / true", "ms a photo"], rows())


def costs(options):
    detector = motes.load(device=options.device)
    predictions, detecting = timed(lambda: list(detector.stream(data("flight"))))
    motes.map_flights(predictions[:2])
    placing = timed(lambda: motes.map_flights(predictions))[1]
    rows = [("Placing the real flight's photos", 1000 * detecting / 18, 1000 * placing / 18, 100 * placing / detecting)]

    with tempfile.TemporaryDirectory() as folder:
        rendered = fly(Path(folder), *list(scenes())[-1][1:])
        detecting, each = timed(lambda: list(detector.stream(folder)))[1], 1000 / len(rendered.truth)
        placing = timed(lambda: motes.map_flights(rendered.predictions))[1]
    rows.append(("Placing rendered photos of 480 x 360", each * detecting, each * placing, 100 * placing / detecting))

    frames = list(read_frames(data("samples/video") / "drone.mp4"))[100 : 130 if options.quick else 200]
    predictions, detecting = timed(lambda: list(detector.stream(frames)))
    stabilizer = Stabilizer()
    views = (stabilizer.update(frame, x.size, x.detections.boxes) for frame, x in zip(frames, predictions, strict=True))
    following = timed(lambda: deque(views, 0))[1]
    each = 1000 / len(frames)
    rows.append(("Stabilising the real clip's frames", each * detecting, each * following, 100 * following / detecting))
    print_table("Beside detection", ["", "Detecting, ms each", "Added, ms each", "%"], rows)


def count_crossings(frames, size, line, stabilize):
    """From each frame's pixels and boxes."""
    stabilizer, tracker, counter, total = Stabilizer(), Tracker(), CrossingCounter([line], 1), 0
    for number, (pixels, boxes) in enumerate(frames, 1):
        view = stabilizer.update(pixels, size, boxes) if stabilize else STILL
        ids = tracker.update(boxes, 1, view.from_previous)[0]
        found = Detections(boxes, np.ones(len(ids)), 0 * ids, tracks=ids)
        times = {"start": number, "end": number + 1, "timed": False}
        frame = TrackedFrame("", size, found, frame=number, sequence="", from_first=view.from_first, **times)
        total += len(counter.update(frame))
    return total + len(counter.settle(np.inf))


def lines(_):
    size, count, line = (640, 480), 200, Line(320, 150, 320, 330)
    random = np.random.default_rng(0)
    parked = np.array([(x, y) for x in range(560, 1040, 23) for y in (365, 400, 490, 525)], float)
    lanes = [(y, speed) for y, speed in ((380, 4), (420, -3), (445, 5), (470, -4), (508, 3))]
    cars = np.array([(800 - speed * step, y, speed) for y, speed in lanes for step in range(8, 190, 14)], float)
    cars[:, 0] += random.uniform(-8, 8, len(cars))

    def rows():
        for name in "DJI_0026.JPG", "DJI_0033.JPG":
            scene = np.array(Image.open(data("flight") / name))

            def crossings(strength, traffic, stabilize=True, scene=scene):
                def frames():
                    for step, view in enumerate(sweep(count, (1600, 900), size, strength)):
                        corners = np.vstack([parked, cars[:, :2] + cars[:, 2:] * (step, 0)] if traffic else [parked])
                        pixels, boxes = film(scene, np.hstack([corners, np.add(corners, (12, 7))]), view, size)
                        yield pixels, boxes + random.normal(0, 0.5, boxes.shape)

                return count_crossings(frames(), size, line, stabilize)

            yield name, crossings(0, True), crossings(1, True), crossings(1, False), crossings(1, False, False)

    header = ["Ground", "Still camera", "Moving camera", "Parked cars only", "The same, not stabilised"]
    print_table(
        f"Crossings by {len(cars)} cars among {len(parked)} parked ones, under pan, turn and zoom", header, rows()
    )


def crowds(_):
    def rows():
        for count in 100, 1_000, 10_000:
            side, random = round(count**0.5), np.random.default_rng(0)
            corners = 30 * np.mgrid[:side, :side].reshape(2, -1).T + random.uniform(0, 10, (side**2, 2))
            frames = [(None, np.hstack([corners, corners + 8]) + 2 * step) for step in range(50)]
            line = Line(15 * side, 0, 15 * side, 30 * side)
            seconds = timed(lambda: count_crossings(frames, (9999, 9999), line, False))[1]  # noqa: B023
            yield side**2, 1000 * seconds / len(frames)

    print_table("Tracking and counting", ["Objects a frame", "ms a frame"], rows())


if __name__ == "__main__":
    tables = {table.__name__: table for table in (flights, growth, costs, lines, crowds)}
    options = make_parser(__doc__, tables).parse_args()
    logging.getLogger("motes").setLevel(logging.ERROR)
    print(hardware(options.device))
    for table in options.tables:
        table(options)
