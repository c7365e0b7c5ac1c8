"""Prediction speed beside YOLO11s: python -m benchmarks.prediction [TABLE...] [--peers PYTHON] [--device cuda]

photos    drone set photos, files to boxes
large     one 4K and one 37-megapixel JPEG, files to boxes
networks  the folded networks alone; on a CPU, in each runtime
sizes     mote-n, mote-s and mote-m on a drone photo, beside YOLO26n and YOLO11s at 1280
command   whole commands on the drone set's validation photos, beside YOLO26n and YOLO11s on OpenVINO at 1280
cold      one photo and --help, from a cold start on the CPU
int8      exports in float32 and INT8: speed and AP

Times are wall-clock and, but for `cold`, after a warm-up. The peer's weights are untrained, so it has no boxes to
suppress or merge, which flatters it. MOTES_DATA holds the drone set, visdrone/.
"""

import math
import shutil
import sys
import tempfile
from collections import deque
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import motes
from benchmarks.common import Interpreter, data, hardware, make_parser, network_seconds, print_table, seconds, settled
from motes.datasets.discovery.loading import open_dataset
from motes.inference.backends.pytorch import for_prediction
from motes.inference.backends.runtimes import onnx_engine, openvino_engine
from motes.models.registry import PRESETS
from motes.models.to_onnx import forward_graph
from motes.workflows.export import export

# Most of the drone set's validation photos have this size. One size lets the peer use a fixed-shape export.
PHOTO = (1360, 765)
LARGE = {"4K": (3840, 2160), "37 megapixels": (8160, 4590)}


class Bench:
    """The options, and the inputs that the tables share."""

    def __init__(self, options, folder):
        self.folder, self.device, self.quick, self.count = folder, options.device, options.quick, options.photos
        self.model = Path(options.model).resolve() if options.model else None
        self.on_gpu = self.device == "cuda"
        self._peers = Interpreter(options.peers, folder)

    @cached_property
    def peers(self):
        print(f"\nPeers: {self._peers.call('benchmarks.peers:prepare')}")
        return self._peers

    def peer(self, function, **arguments):
        return self.peers.call(f"benchmarks.peers:{function}", **arguments)

    @cached_property
    def dataset(self):
        return open_dataset(data("visdrone"))

    @cached_property
    def originals(self):
        return [sample.path for sample in self.dataset.split("val") if tuple(sample.size) == PHOTO]

    @cached_property
    def photos(self):
        """Copies in a folder of their own, repeated if the device needs more than there are."""
        count = self.count or (1024 if self.on_gpu else 96) // (4 if self.quick else 1)
        (folder := self.folder / "photos").mkdir()
        chosen = islice(cycle(self.originals), count)
        return [Path(shutil.copy(path, folder / f"{number:04}.jpg")) for number, path in enumerate(chosen)]

    def warm(self, model, device):
        """A detector as it is during a long run."""
        detector = motes.load(model, device)
        deque(islice(detector.stream(self.originals), 100 if device == "cuda" else 2), 0)
        return detector

    def rate(self, detector):
        photos, warm_ups = self.photos, detector.backend.info.accelerated
        return len(photos) / seconds(lambda: deque(detector.stream(photos), 0), warm_ups=warm_ups)


def network_shape(detector, size):
    """The height and width at which Motes' network sees an image, which the peer is given too."""
    return [math.ceil(side * detector.card.scale_for(size) / 32) * 32 for side in size[::-1]]


def photos(bench):
    detector = bench.warm(bench.model, bench.device)
    shape, ours, paths = network_shape(detector, PHOTO), bench.rate(detector), bench.photos
    few = paths[: max(1, len(paths) // 6)]
    ultralytics = partial(bench.peer, "ultralytics", source=paths[0].parent, shape=shape, device=bench.device)
    sahi = partial(bench.peer, "sahi", paths=few, device=bench.device)
    if bench.on_gpu:
        rates = {
            "Ultralytics, half precision, batch 32": len(paths) / ultralytics(batch=32),
            "Ultralytics, half precision, batch 32, at 1280": len(paths) / ultralytics(batch=32, shape=1280),
            "SAHI, 640 tiles, batched": len(few) / sahi(batch=32),
        }
    else:
        exported = bench.peer("export", format="openvino", shape=shape)
        rates = {"Ultralytics, OpenVINO float32": len(paths) / ultralytics(weights=exported)}
        rates["SAHI, 640 tiles"] = len(few) / sahi()
    print_table(
        f"{len(paths)} drone photos of {PHOTO[0]}x{PHOTO[1]}, seen at {shape[1]}x{shape[0]}, files to boxes",
        ["Tool", "Images/s", "Motes is faster by"],
        [("Motes", ours, None), *((name, rate, ours / rate) for name, rate in rates.items())],
    )


def write_mosaic(size, photos, path):
    mosaic = Image.new("RGB", size)
    places = [(x, y) for y in range(0, size[1], PHOTO[1]) for x in range(0, size[0], PHOTO[0])]
    for place, photo in zip(places, cycle(photos)):
        mosaic.paste(Image.open(photo), place)
    mosaic.save(path, quality=92)


def large(bench):
    detector, repeats = bench.warm(bench.model, bench.device), 9 if bench.on_gpu else 1

    def row(name, size):
        write_mosaic(size, bench.originals, path := bench.folder / f"{size[0]}.jpg")
        ours = seconds(lambda: detector.predict(path), repeats, warm_ups=5 * bench.on_gpu)
        common = {"device": bench.device, "repeats": repeats}
        sliced = bench.peer("sahi", paths=[path], batch=32 if bench.on_gpu else 1, **common)
        if name != "4K" or not bench.on_gpu:
            return name, 1000 * ours, None, None, 1000 * sliced, sliced / ours
        whole = bench.peer("ultralytics", source=path, shape=max(size), **common)
        return name, 1000 * ours, 1000 * whole, whole / ours, 1000 * sliced, sliced / ours

    chosen = list(LARGE.items())[: 1 if bench.quick and not bench.on_gpu else None]
    header = ["JPEG", "Motes", "Ultralytics, whole", "Ratio", "SAHI, 640 tiles", "Ratio"]
    print_table("One large JPEG, file to boxes, in ms", header, [row(*size) for size in chosen])


def network_table(bench, title, sides):
    """`sides` has the height and width for each of Ultralytics' networks or Motes' presets. Ratios are to the first."""
    repeats = 50 if bench.on_gpu else 5 if bench.quick else 20

    def times(name):
        shapes = [(batch, 3, *sides[name]) for batch in ((1, 32) if bench.on_gpu else (1,))]
        if name in PRESETS:
            network = settled(PRESETS[name].build(3, 10))
            scan = for_prediction(network, torch.device(bench.device)).scan
            found = [network_seconds(scan, shape, bench.device, repeats) for shape in shapes]
        else:
            peer = partial(bench.peer, weights=f"untrained-{name.lower()}.pt")
            found = [peer("network", shape=shape, device=bench.device, repeats=repeats) for shape in shapes]
        if bench.on_gpu:
            return found
        if name in PRESETS:
            graph = forward_graph(network, 3)
        else:
            graph = Path(peer("export", format="onnx", shape=sides[name])).read_bytes()
        images = np.random.default_rng(0).random(shapes[0], np.float32)
        engines = onnx_engine(graph), openvino_engine(graph)
        return found + [seconds(partial(engine, images), repeats, warm_ups=2) for engine in engines]

    rows = {name: times(name) for name in sides}
    # On a GPU the ratio is that of the large batch; on a CPU, that of each network's fastest runtime.
    best = [row[-1] if bench.on_gpu else min(row) for row in rows.values()]
    print_table(
        f"{title}, in ms. Motes decodes boxes later, at candidates only; the peers include it",
        ["Network", *(["Batch 1", "Batch 32"] if bench.on_gpu else ["torch", "ONNX Runtime", "OpenVINO"]), "Fraction"],
        [(name, *(1000 * time for time in rows[name]), own / best[0]) for name, own in zip(rows, best, strict=True)],
    )


def networks(bench):
    network_table(bench, "The folded network at 640x640", dict.fromkeys(["YOLO11s", "mote-s", "dernet-s"], (640, 640)))


def sizes(bench):
    own = network_shape(motes.load(bench.model, "cpu"), PHOTO)
    sides = dict.fromkeys(["YOLO11s", "YOLO26n"], (736, 1280)) | dict.fromkeys(["mote-n", "mote-s", "mote-m"], own)
    network_table(bench, f"A drone photo, seen at 1280x736 by the peers and at {own[1]}x{own[0]} by Motes", sides)


def command(bench):
    own, folder = Interpreter(sys.executable, bench.folder), bench.originals[0].parent
    model = ["--model", bench.model] if bench.model else []
    ours = seconds(partial(own.program, "motes", "predict", folder, "--device", "cpu", *model))
    rows = [("motes predict", ours, None)]
    for name in ("yolo26n", "yolo11s"):
        exported = bench.peer("export", format="openvino", shape=[736, 1280], weights=f"untrained-{name}.pt")
        options = f"model={exported}", f"source={folder}", "imgsz=736,1280", "device=cpu", "save=False"
        theirs = seconds(partial(bench.peers.program, "yolo", "detect", "predict", *options))
        rows.append((f"yolo predict, {name} on OpenVINO", theirs, theirs / ours))
    print_table("The validation photos, each tool at its default precision", ["Command", "Seconds", "Ratio"], rows)


def cold(bench):
    own, peers, photo = Interpreter(sys.executable, bench.folder), bench.peers, bench.originals[0]
    model = ["--model", bench.model] if bench.model else []

    def row(name, ours, theirs):
        commands = partial(own.program, "motes", *ours), partial(peers.program, "yolo", *theirs)
        first, second = (seconds(command, 3 if bench.quick else 7) for command in commands)
        return name, first, second, second / first

    peer = ["predict", "model=untrained-yolo11s.pt", f"source={photo}", "device=cpu", "save=False"]
    rows = [row("predict", ["predict", photo, "--device", "cpu", *model], peer), row("--help", ["--help"], ["--help"])]
    title = "A cold start on the CPU, in seconds. Each tool uses its default size, which for yolo is 640"
    print_table(title, ["Command", "motes", "yolo", "Ratio"], rows)


def int8(bench):
    splits = bench.dataset.splits
    if bench.quick:
        splits = {
            "train": splits["train"][::100],
            "val": splits["val"][:: len(splits["val"]) // len(bench.photos) or 1],
        }

    def row(runtime, suffix):
        plain = export(bench.model, bench.folder / f"float32{suffix}", overwrite=True)
        dataset = replace(bench.dataset, splits=splits)
        small = export(bench.model, bench.folder / f"int8{suffix}", int8=dataset, overwrite=True)
        slow, fast = (bench.rate(bench.warm(result.path, "cpu")) for result in (plain, small))
        scores = [metrics.summary[name] for name in ("AP50", "AP") for metrics in (small.before, small.after)]
        return runtime, slow, fast, fast / slow, *scores

    print_table(
        f"Exports on the CPU: drone photos a second, files to boxes, and scores on {len(splits['val'])} of them",
        ["Runtime", "float32", "INT8", "Ratio", "AP50, float32", "AP50, INT8", "AP, float32", "AP, INT8"],
        (row(*pair) for pair in (("ONNX Runtime", ".onnx"), ("OpenVINO", ".xml"))),
    )


def main():
    parser = make_parser(
        __doc__, {table.__name__: table for table in (photos, large, networks, sizes, command, cold, int8)}
    )
    parser.add_argument("--model", help="a mote-s trained on the drone set; default: the bundled one")
    parser.add_argument("--photos", type=int, help="how many photos to time")
    options = parser.parse_args()
    print(hardware(options.device))
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, Path(folder))
        for table in options.tables:
            table(bench)


if __name__ == "__main__":
    main()
