"""Every command and Python entry point, on a small and a large input: python -m benchmarks.commands

The inputs are made here, and are unlike those that Motes was tuned on. Commands are timed from a cold start. This needs
the extra `test`, and no data or network: `push` goes to a stand-in for the hub on this machine.
"""

import importlib
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import chdir
from functools import partial
from itertools import cycle, repeat
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import torch
from PIL import Image

import motes
from benchmarks.common import Interpreter, hardware, make_parser, print_table, seconds
from motes.datasets.synthetic import CLASSES, make_scene, write_scenes
from motes.tracking.tracker import track
from tests.datasets.maps import UTM, place
from tests.hub import Hub
from tests.io.pictures import save_raster, save_video
from tests.models.foreign import DetectionModel

# A command, then each input that it takes for {0}. Later ones use the models of earlier ones.
COMMANDS = [
    ("models", ""),
    ("demo --minutes 0.1", ""),
    ("check {0}", "scenes", "thumbnails", "crowd"),
    ("convert {0} {0}-voc --format voc", "scenes", "thumbnails", "crowd"),
    ("train {0} --out runs/{0} --epochs 0.5", "scenes", "bands"),
    ("train {0} --out runs/{0} --epochs 0.001", "thumbnails", "crowd", "slide"),
    ("predict {0} --model runs/scenes --scale 1", "scene.png", "thumbnails", "slide"),
    ("predict {0} --model runs/scenes --out {0}.gpkg", "chips"),
    ("predict {0} --model runs/{0} --out {0}.gpkg", "bands"),
    ("eval {0} --model runs/{0}", "scenes", "crowd"),
    ("eval {0} --predictions {0}.csv --split all --report {0}.html", "scenes", "crowd"),
    ("eval {0} --predictions {0}.csv --baseline-predictions {0}.csv --split test", "crowd"),
    ("track {0} --model runs/scenes --scale 1", "short.mp4", "long.mp4"),
    ("export runs/{0} --out {0}.onnx", "scenes", "crowd"),
    ("export runs/{0} --out int8.onnx --int8 {0}", "scenes"),
    ("import {0}.pt --out {0}.safetensors", "2-classes", "1000-classes"),
    ("inspect {0} --model runs/{0} --windows 4", "scenes", "bands"),
    ("push runs/{0} ann/{0}", "scenes", "crowd"),
]
_TAKE_A_DEVICE = ("demo", "train", "predict", "eval", "track", "inspect")
# Each line may use what those before it named.
LINES = [
    'small = motes.open_dataset("scenes")',
    'large = motes.open_dataset("crowd")',
    'motes.train(small, out="runs/python", epochs=0.5, device=device)',
    'detector = motes.load("runs/python", device)',
    'few = detector.predict("scene.png")',
    'many = detector.predict("slide/slide.png", scale=1, threshold=0.05)',
    'photos = list(detector.stream("thumbnails", scale=1))',
    'rasters = list(detector.stream("chips"))',
    '[slide] = detector.stream("bands.png", threshold=0.05)',
    "list(track([slide] * 10))",
    "motes.evaluate(detector, small)",
    'motes.evaluate(None, large, predictions="crowd.csv", split="all")',
    'motes.export(detector, "python.onnx")',
    'motes.import_weights("1000-classes.pt", "python.safetensors")',
    'motes.inspect(detector, "slide", windows=4)',
    "motes.from_supervision(motes.to_supervision(many))",
    "motes.to_pandas(few)",
    "motes.to_pandas(photos)",
    "motes.to_geopandas(rasters)",
]


def save_boxes(path, images, labels, boxes):
    """With a fifth column, the score."""
    header = ["image", "label", "x1", "y1", "x2", "y2", "score"][: 2 + boxes.shape[1]]
    rows = ([image, label, *box] for image, label, box in zip(images, labels, boxes.tolist(), strict=False))
    Path(path).write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))


def paved(scenes, across):
    """So many square scenes each way: the pixels, class names and boxes."""
    tiles = [scene for scene, _ in zip(cycle(scenes), range(across**2))]
    pixels = np.vstack([np.hstack([tile[0] for tile in tiles[row * across :][:across]]) for row in range(across)])
    boxes = [own + len(tile) * np.tile(divmod(at, across)[::-1], 2) for at, (tile, own, _) in enumerate(tiles)]
    return pixels, np.take(CLASSES, np.concatenate([labels for *_, labels in tiles])), np.concatenate(boxes)


def make_inputs(share):
    """In the working folder, the large ones at `share` of their size. Yields each one's name and what it holds."""
    random, scenes = np.random.default_rng(0), [make_scene(seed, (240, 240)) for seed in range(23)]
    for folder in "thumbnails", "slide", "bands", "chips", "crowd/train", "crowd/val", "crowd/test":
        Path(folder).mkdir(parents=True)
    write_scenes(Path("scenes"), {"train": 24, "val": 4})
    Image.fromarray(first := scenes[0][0]).save("scene.png")
    yield "scenes, scene.png", "28 images of 384x256, and one of 240x240"

    for number in range(count := round(3000 * share)):
        pixels, [box], _ = make_scene(number, (120, 24))
        Image.fromarray(pixels).save(f"thumbnails/{number}.jpg")
        shares = np.append((box[:2] + box[2:]) / 2, box[2:] - box[:2]) / (120, 24, 120, 24)
        Path(f"thumbnails/{number}.txt").write_text(" ".join(map(str, [0, *shares])))
    yield "thumbnails", f"{count:,} images of 120x24"

    pixels, *objects = paved(scenes, round(17 * share**0.5))
    Image.fromarray(pixels).save("slide/slide.png", compress_level=1)
    save_boxes("slide/labels.csv", repeat("slide.png"), *objects)
    yield "slide", f"One PNG of {len(pixels):,} px a side, with {len(objects[0]):,} objects"

    pixels, *objects = paved(scenes, 5)
    Image.fromarray(pixels).save("bands.png")
    save_raster("bands/field.tif", np.tile(pixels, 4).astype(np.uint16) * 257, crs=UTM, transform=place())
    save_boxes("bands/labels.csv", repeat("field.tif"), *objects)
    yield "bands", f"One 16-bit raster of 12 bands and {len(pixels):,} px a side, whose colours bands.png has"

    for number in range(count := round(400 * share)):
        save_raster(f"chips/{number}.tif", scenes[number % 23][0][:48, :48], crs=UTM, transform=place(48 * number))
    yield "chips", f"{count} GeoTIFFs of 48x48"

    splits, (pixels, _, boxes) = ["val"] * 2 + ["test"] * 38 + ["train"] * round(560 * share), paved(scenes, 3)
    for number, split in enumerate(splits):
        Image.fromarray(pixels).save(f"crowd/{split}/{number}.jpg")
    images = np.repeat([f"{split}/{number}.jpg" for number, split in enumerate(splits)], len(boxes))
    labels = (f"kind {number}" for number in random.integers(300, size=len(images)))
    save_boxes("crowd/labels.csv", images, labels, np.tile(boxes, (len(splits), 1)))
    yield "crowd", f"{len(images):,} boxes of 300 classes in {len(splits)} images: 2 in val, 38 in test"

    for name in "scenes", "crowd":
        dataset = motes.open_dataset(name)
        truth = [x.annotations for x in dataset.samples]
        images = np.repeat([str(x.path) for x in dataset.samples], [len(x.labels) for x in truth])
        boxes = np.concatenate([x.boxes for x in truth]) + random.uniform(-1.5, 1.5, (len(images), 4))
        labels = np.take(dataset.classes, np.concatenate([x.labels for x in truth]))
        save_boxes(f"{name}.csv", images, labels, np.column_stack([boxes, random.random(len(images))]).round(3))
    yield "scenes.csv, crowd.csv", "A scored box near each label"

    for name, count in ("short.mp4", 10), ("long.mp4", round(1000 * share)):
        save_video(name, [np.roll(first, frame, 1)[:96, :160].copy() for frame in range(count)])
        yield name, f"{count:,} frames of 160x96"
    for count in 2, 1000:
        torch.save({"model": DetectionModel(11, names=list(map(str, range(count))))}, f"{count}-classes.pt")


def command_rows(options):
    python, device = Interpreter(sys.executable, Path.cwd()), ["--device", options.device]
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        python.environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "hf_made_up", "HF_HOME": "hub"}
        for line in (command.format(given) for command, *inputs in COMMANDS for given in inputs):
            arguments = line.split() + device * line.startswith(_TAKE_A_DEVICE)
            yield f"`{line}`", seconds(partial(python.program, "motes", *arguments))
        hub.shutdown()

    command = [sys.executable, "-m", "motes", "serve", "--model", "runs/scenes", "--scale", "1", "--port", "0", *device]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            addresses, post = [], build_opener(ProxyHandler({})).open
            listening = (found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            yield "`serve`, until it listens", seconds(lambda: addresses.append(next(listening)))
            for name in "scene.png", "slide/slide.png":
                yield f"Posting {name}", seconds(partial(post, f"{addresses[0]}/predict", Path(name).read_bytes()))
        finally:
            server.terminate()


def commands(options):
    print_table("Commands", ["motes", "Seconds"], command_rows(options))


def python(options):
    for module in "geopandas", "supervision":
        importlib.import_module(module)
    names = {"motes": motes, "track": track, "device": options.device}
    rows = ((f"`{line}`", seconds(partial(exec, line, names))) for line in LINES)
    print_table("Python, in one process", ["", "Seconds"], rows)


def main():
    options = make_parser(__doc__, {"commands": commands, "python": python}).parse_args()
    print(hardware(options.device))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print_table("Inputs", ["Name", "Holds"], make_inputs(0.1 if options.quick else 1))
        for table in options.tables:
            table(options)


if __name__ == "__main__":
    main()
