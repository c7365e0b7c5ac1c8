"""Training beside Ultralytics: python -m benchmarks.training [TABLE...] [--peers PYTHON] [--device cuda]

thermal   accuracy after 5 minutes on the thermal set
drone     accuracy after a few minutes on the drone set; meant for a GPU
oriented  oriented against horizontal boxes on the thermal set, at equal steps
speed     pixels a second, once warm, with yolo11-s in both
crowded   peak memory with 5,000 boxes in one image

Everything starts from scratch, and is scored by the `dense` protocol. Motes' minutes include its set-up and
validation, and the peer's do not. MOTES_DATA holds visdrone/, hituav/ and hituav-obb/.
"""

import functools
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import motes
from benchmarks.common import Interpreter, data, hardware, make_parser, print_table, seconds
from motes.datasets.dataset import Annotations, Dataset, Sample
from motes.datasets.discovery.loading import open_dataset
from motes.training.auto_config import prepare
from motes.training.folder import RunFolder
from motes.training.run import Request
from motes.training.trainer import Trainer
from motes.workflows.convert import convert


class Bench:
    def __init__(self, options, folder):
        self.folder, self.device, self.quick = folder, options.device, options.quick
        self.own, self._peers = Interpreter(sys.executable, folder), Interpreter(options.peers, folder)
        self.as_yolo = functools.cache(self._as_yolo)

    def _as_yolo(self, name):
        convert(data(name), self.folder / name, "yolo")
        return self.folder / name

    def peer(self, function, dataset, **arguments):
        name = f"benchmarks.peers_training:{function}"
        return self._peers.call(name, dataset=self.as_yolo(dataset), device=self.device, **arguments)

    def motes_row(self, title, dataset, *options):
        """Through the command line, so that the time is the whole command's."""
        out = tempfile.mkdtemp(dir=self.folder)
        command = "train", data(dataset), "--out", out, "--device", self.device, "--set", "pretrained=false", *options
        taken = seconds(lambda: self.own.program("motes", *command))
        return title, taken, *_scores(motes.load(out, self.device), dataset)

    def peer_row(self, name, dataset, side, minutes):
        out = self.folder / "peer.csv"
        self.peer("trained_predictions", dataset, name=name, side=side, batch=16, minutes=minutes, out=out)
        return f"{name} at {side}", 60.0 * minutes, *_scores(None, dataset, predictions=out)

    def table(self, title, rows):
        """The last row is the one to compare with. A ratio to a score under 1 would mean nothing."""
        rows = list(rows)
        compared = ([*row, row[-1] / rows[-1][-1] if rows[-1][-1] >= 1 else None] for row in rows)
        print_table(f"{title}. {hardware(self.device)}", ["Model", "Seconds", "AP", "AP50", "Ratio of AP50"], compared)


def _scores(detector, dataset, **options):
    summary = motes.evaluate(detector, data(dataset), protocol="dense", **options).summary
    return summary["AP"], summary["AP50"]


def thermal(bench):
    minutes = 0.5 if bench.quick else 5
    ours = bench.motes_row("mote-s", "hituav", "--minutes", minutes)
    bench.table("Thermal set", [ours, bench.peer_row("yolo26n", "hituav", 640, minutes)])


def drone(bench):
    share = 0.1 if bench.quick else 1
    dernet = "--model", "dernet-s", "--minutes", 3 * share
    rows = [
        bench.motes_row("mote-s", "visdrone", "--minutes", 5 * share),
        bench.motes_row("dernet-s", "visdrone", *dernet),
        bench.motes_row("dernet-s, fitted to 640", "visdrone", *dernet, "--set", "imgsz=640"),
        bench.peer_row("yolo26s", "visdrone", 1280, 9 * share),
    ]
    bench.table("Drone set", rows)


def oriented(bench):
    budget = "--epochs", (10 if bench.device == "cuda" else 0.25) * (0.1 if bench.quick else 1)
    kinds = {"mote-s, oriented": "hituav-obb", "mote-s, horizontal": "hituav"}
    bench.table("Thermal set, equal steps", (bench.motes_row(title, name, *budget) for title, name in kinds.items()))


def new_trainer(dataset, preset, device, compilation=None, **settings):
    request = Request(preset, epochs=1e6, settings={key: str(value) for key, value in settings.items()})
    run, network = prepare(dataset, request, torch.device(device))
    run.compilation = compilation or run.compilation
    return run, Trainer(run, network, dataset, RunFolder(Path("unused")), torch.device(device), time.monotonic())


def take_steps(steps, run, trainer):
    for _ in range(steps):
        terms = trainer.step()
        run.step += 1
    return sum(terms.values()).item()


def speed(bench):
    on_gpu = bench.device == "cuda"
    warm_ups, steps, batch = (100, 200, 32) if on_gpu else (1, 3, 4)
    dataset = open_dataset(data("visdrone"))

    def ours(preset, times=1, **settings):
        run, trainer = new_trainer(dataset, preset, bench.device, compile=on_gpu, **settings)
        take_steps(times * warm_ups, run, trainer)
        rate = times * steps * run.config.batch / seconds(lambda: take_steps(times * steps, run, trainer))
        title = f"{preset}, {run.config.optimizer}, {run.config.batch} crops of {run.config.crop}"
        return title, rate, rate * run.config.crop**2 / 1e6

    options = {"name": "yolo11s", "side": 640, "batch": 64 if on_gpu else batch, "warm_ups": warm_ups, "steps": steps}
    rate = bench.peer("images_a_second", "visdrone", **options)
    rows = [
        ours("mote-s", times=1 if on_gpu else 20),
        ours("dernet-s", imgsz=640, batch=batch),
        ours("yolo11-s", imgsz=640, batch=options["batch"], optimizer="sgd"),
        ours("yolo11-s", imgsz=640, batch=options["batch"]),
        (f"Ultralytics yolo11s, sgd, {options['batch']} images of 640", rate, rate * 640**2 / 1e6),
    ]
    header = ["Model", "Images/s", "Megapixels/s", "Ratio"]
    print_table(f"Training speed. {hardware(bench.device)}", header, ([*row, row[2] / rows[-1][2]] for row in rows))


def peak_megabytes(preset, boxes, device):
    """Of 12 steps on eight images of 640 px, of which the first holds all the boxes. Runs in a process of its own."""
    random, samples = np.random.default_rng(0), []
    for index in range(8):
        Image.fromarray(random.integers(0, 255, (640, 640, 3), np.uint8)).save(path := Path(f"{index}.jpg"))
        corners = random.uniform(0, 630, (0 if index else boxes, 2))
        labels = Annotations(np.hstack([corners, corners + 8]), *(np.zeros(len(corners), kind) for kind in (int, bool)))
        samples.append(Sample(path, path.name, (640, 640), labels))
    take_steps(
        12, *new_trainer(Dataset(Path(), "made", ("thing",), (0,), {"train": samples}), preset, device, compile=False)
    )
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def crowded(bench):
    def row(preset):
        peak = functools.partial(
            bench.own.call, "benchmarks.training:peak_megabytes", preset=preset, device=bench.device
        )
        usual, many = peak(boxes=50), peak(boxes=5000)
        return preset, usual, many, many / usual

    header = ["Model", "50 boxes, MB", "5,000 boxes, MB", "Ratio"]
    print_table(f"Peak memory in training. {hardware(bench.device)}", header, map(row, ["mote-s", "dernet-s"]))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (thermal, drone, oriented, speed, crowded)}
    options = make_parser(__doc__, tables).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options, Path(scratch))
        for table in options.tables:
            table(bench)
