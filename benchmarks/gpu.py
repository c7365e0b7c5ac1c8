"""Everything that needs a GPU, in parts of under 8 minutes: python -m benchmarks.gpu OUT [PART...] [--peers PYTHON]

Each call runs the unfinished parts that fit in its time, and rewrites OUT/report.md. Repeat it until it says that all
are done. A part that fails or crashes is recorded and passed over: name it to run it again. The trained weights are
left in OUT. MOTES_DATA holds visdrone/ and, for the open weights, what weights/build_open.py needs.

With `--device cpu --tiny`, it is a rehearsal on generated scenes, whose figures mean nothing.
"""

import argparse
import faulthandler
import gc
import json
import os
import shutil
import subprocess
import sys
import time
import traceback
from collections import deque
from contextlib import closing, redirect_stdout
from functools import cached_property, partial
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import torch
from PIL import Image

import motes
from benchmarks.common import ROOT, Interpreter, data, hardware, network_seconds, print_table, seconds, settled
from benchmarks.prediction import LARGE, PHOTO, network_shape, write_mosaic
from benchmarks.training import new_trainer, take_steps
from motes.datasets.synthetic import write_scenes
from motes.inference.backends.pytorch import for_prediction
from motes.models.registry import PRESETS
from motes.utils.fast_paths import FAST_PATHS, SWITCH
from motes.utils.files import write_text

TARGETS = "The targets on an H100: training at 900 megapixels/s, 1,000 drone photos/s, and a 4K JPEG in 20 ms."


class Unfinished(Exception):
    """A long training run has used up this call's time. The next call resumes it."""


class Bench:
    def __init__(self, options):
        self.out, self.device, self.tiny = options.out.resolve(), options.device, options.tiny
        self.deadline = time.monotonic() + options.seconds
        (work := self.out / "work").mkdir(parents=True, exist_ok=True)
        self.work, self._peers = work, Interpreter(options.peers, work)

    def size(self, full, tiny):
        return tiny if self.tiny else full

    def made(self, name, write):
        """A file or folder that is written once, for all calls."""
        if not (path := self.work / name).exists():
            shutil.rmtree(scratch := self.work / f"unfinished-{name}", ignore_errors=True)
            write(scratch)
            scratch.rename(path)
        return path

    @cached_property
    def root(self):
        return self.made("scenes", lambda x: write_scenes(x, {"train": 4, "val": 2})) if self.tiny else data("visdrone")

    @cached_property
    def dataset(self):
        return motes.open_dataset(self.root)

    @cached_property
    def originals(self):
        return [x.path for x in self.dataset.split("val") if self.tiny or tuple(x.size) == PHOTO]

    def photos(self):
        def write(folder):
            folder.mkdir()
            for number, path in enumerate(islice(cycle(self.originals), self.size(1024, 4))):
                shutil.copy(path, folder / f"{number:04}.jpg")

        return sorted(self.made("photos", write).iterdir())

    def large(self):
        sizes = self.size(LARGE, {"4K": (400, 300)})
        return {name: self.made(f"{x[0]}.jpg", partial(write_mosaic, x, self.originals)) for name, x in sizes.items()}

    def as_yolo(self):
        if not (self.work / "yolo/data.yaml").exists():  # This file holds its own path, so the folder cannot move.
            motes.convert(self.root, self.work / "yolo", "yolo", overwrite=True)
        return self.work / "yolo"

    def peers(self, function, *calls):
        """The results of several calls of one function, from one process of the peers' interpreter."""
        if not (self.work / "prepared").exists():
            write_text(self.work / "prepared", self._peers.call("benchmarks.peers:prepare"))
        calls = [arguments | {"device": self.device} for arguments in calls]
        return self._peers.call("benchmarks.common:call_each", name=f"benchmarks.{function}", calls=calls)

    def resumed(self, *arguments):
        """Run a training program that survives being killed, for as long as this call may."""
        try:
            subprocess.run([sys.executable, *map(str, arguments)], check=True, timeout=self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            raise Unfinished from None


def doctor(bench):
    for check in motes.doctor(bench.device, seconds=bench.size(150, 900)):
        yield {"Check": check.name, "Status": check.status, "ms": check.milliseconds, "Detail": check.detail}


def _speed(tool, source, taken, count=1):
    return {"Tool": tool, "Input": source, "Images/s": count / taken, "ms an image": 1000 * taken / count}


def prediction(bench):
    photos, repeats = bench.photos(), bench.size(9, 1)
    for tool, switch in (("Motes", ""), ("Motes, plain path", "1")):
        with mock.patch.dict(os.environ, {SWITCH: switch}):
            detector = motes.load(None, bench.device)
            taken = seconds(lambda: deque(detector.stream(photos), 0), warm_ups=1)  # noqa: B023
            yield _speed(tool, "photos", taken, len(photos))
            for name, path in ({"one photo": photos[0]} | bench.large()).items():
                yield _speed(tool, name, seconds(partial(detector.predict, path), repeats, bench.size(5, 0)))


def prediction_ultralytics(bench):
    photos, large = bench.photos(), bench.large()["4K"]
    own = max(network_shape(motes.load(None, "cpu"), PHOTO))
    cases = [(side, batch) for side in bench.size((640, 1280, own), (64,)) for batch in (1, 32)]
    calls = [{"source": photos[0].parent, "shape": side, "batch": batch} for side, batch in cases]
    whole = {"source": large, "shape": bench.size(Image.open(large).width, 64), "repeats": bench.size(9, 1)}
    *times, single = bench.peers("peers:ultralytics", *calls, whole)
    for (side, batch), taken in zip(cases, times, strict=True):
        yield _speed(f"YOLO11s at {side}, batch {batch}", "photos", taken, len(photos))
    yield _speed("YOLO11s, whole", "4K", single)


def prediction_sahi(bench):
    inputs = {"photos": bench.photos()[: bench.size(128, 1)]} | {name: [x] for name, x in bench.large().items()}
    cases = [(name, batch) for name in inputs for batch in (1, 32)]
    times = bench.peers("peers:sahi", *({"paths": inputs[name], "batch": batch} for name, batch in cases))
    for (name, batch), taken in zip(cases, times, strict=True):
        yield _speed(f"SAHI, 640 tiles, batch {batch}", name, taken, len(inputs[name]))


def networks(bench):
    shapes, repeats = bench.size([(1, 3, 640, 640), (32, 3, 640, 640)], [(1, 3, 64, 64)] * 2), bench.size(50, 1)

    def row(name, times):
        return {"Network at 640x640": name, "Batch 1, ms": 1000 * times[0], "Batch 32, ms": 1000 * times[1]}

    for name in ("mote-s", "mote-mobilenet", "dernet-s"):
        scan = for_prediction(settled(PRESETS[name].build(3, 10)), torch.device(bench.device)).scan
        yield row(name, [network_seconds(scan, shape, bench.device, repeats) for shape in shapes])
    names = "yolo11s", "yolo26s", "yolo26n"
    calls = [{"shape": x, "repeats": repeats, "weights": f"untrained-{name}.pt"} for name in names for x in shapes]
    times = bench.peers("peers:network", *calls)
    yield from (row(name, times[2 * at :]) for at, name in enumerate(names))


def _training_row(title, rate, side, set_up=None):
    return {"Model": title, "Images/s": rate, "Megapixels/s": rate * side**2 / 1e6, "Set-up and warm-up, s": set_up}


def training_speed(preset, side, ways, bench):
    """`ways` are "plain", "eager" and "graphs", and the levels of compilation, "light" and "whole"."""
    side, batch, warm_ups, steps = bench.size((side, 32, 100, 200), (64, 2, 1, 1))
    for way in ways:
        # Compiling takes a CPU minutes, which is too long for a rehearsal.
        switch = {"plain": "1", "eager": "graphs"}.get(way, bench.size("", "compile"))
        with mock.patch.dict(os.environ, {SWITCH: switch}):
            began, settings = time.monotonic(), {"crop": side, "batch": batch, "pretrained": False}
            level = way if way in ("light", "whole") else "none"
            run, trainer = new_trainer(bench.dataset, preset, bench.device, level, **settings)
            with closing(trainer.train_step):
                take_steps(warm_ups, run, trainer)
                set_up, taken = time.monotonic() - began, seconds(partial(take_steps, steps, run, trainer))
        yield _training_row(f"{preset}, {batch} crops of {side}, {way}", steps * batch / taken, side, set_up)


def training_speed_ultralytics(bench):
    side, batches, warm_ups, steps = bench.size((640, (16, 64), 100, 200), (64, (2,), 1, 1))
    common = {"name": "yolo11s", "dataset": bench.as_yolo(), "side": side, "warm_ups": warm_ups, "steps": steps}
    rates = bench.peers("peers_training:images_a_second", *(common | {"batch": batch} for batch in batches))
    for batch, rate in zip(batches, rates, strict=True):
        yield _training_row(f"YOLO11s, {batch} images of {side}, cached, 16 workers", rate, side)


def _accuracy(bench, title, budget, model, **options):
    summary = motes.evaluate(model, bench.dataset, protocol="dense", device=bench.device, **options).summary
    return {"Model": title, "Training, s": budget} | {name: summary[name] for name in ("AP", "AP50", "APsmall")}


def accuracy(preset, budget, settings, bench):
    title = ", ".join([preset, *(f"{key}={value}" for key, value in settings.items())])
    settings = settings | {"pretrained": False} | bench.size({}, {"crop": 64, "batch": 2, "scale": 1, "imgsz": None})
    limit = bench.size({"minutes": budget / 60}, {"epochs": 0.02})
    options = {"out": bench.work / "run", "overwrite": True, "device": bench.device, "progress": False}
    yield _accuracy(bench, title, budget, motes.train(bench.dataset, preset, settings=settings, **limit, **options))


def accuracy_ultralytics(name, side, batch, budget, bench):
    sizes = bench.size({"side": side, "batch": batch}, {"side": 64, "batch": 2})
    sizes["minutes"] = bench.size(budget, 1) / 60
    out = bench.work / "peer.csv"
    bench.peers("peers_training:trained_predictions", {"name": name, "dataset": bench.as_yolo(), "out": out} | sizes)
    yield _accuracy(bench, f"{name} at {side}, batch {batch}", budget, None, predictions=out)


def drone_weights(preset, minutes, bench):
    out = bench.out / preset.replace("mote", "drone")
    settings = {"pretrained": False} | bench.size({}, {"crop": 64, "scale": 1})
    options = {"dataset": str(bench.root), "model": preset, "out": str(out), "device": bench.device, "resume": True}
    options |= {"settings": settings} | bench.size({"minutes": minutes}, {"epochs": 0.02})
    # Not the command line, whose libraries a borrowed machine may lack.
    bench.resumed("-c", "import json, sys, motes; motes.train(**json.loads(sys.argv[1]))", json.dumps(options))
    yield _accuracy(bench, f"{out.name}, for bundling", 60 * minutes, out)


def open_weights(name, minutes, bench):
    if bench.tiny:  # It needs the real datasets and an ImageNet backbone.
        return
    (out := bench.out / "open").mkdir(exist_ok=True)
    bench.resumed(ROOT / "weights/build_open.py", name, data("open").parent, out, "--minutes", minutes)
    yield {"Weights": name, "Training, s": 60 * minutes} | motes.load(out / f"{name}.safetensors", "cpu").card.scores


# Each part's function, and the seconds that it may need. Those of the weights take whatever time is left.
PARTS = {
    "doctor": (doctor, 160),
    "prediction": (prediction, 150),
    "speed-mote": (partial(training_speed, "mote-s", 512, ["plain", "eager", "graphs", "light"]), 300),
    "speed-mote-compiled": (partial(training_speed, "mote-s", 512, ["whole"]), 300),
    "prediction-ultralytics": (prediction_ultralytics, 300),
    "prediction-sahi": (prediction_sahi, 150),
    "networks": (networks, 150),
    "speed-dernet": (partial(training_speed, "dernet-s", 640, ["eager", "graphs"]), 200),
    "speed-dernet-compiled": (partial(training_speed, "dernet-s", 640, ["whole"]), 440),
    "speed-ultralytics": (training_speed_ultralytics, 240),
    "accuracy-mote-45": (partial(accuracy, "mote-s", 45, {}), 90),
    "accuracy-mote-adamw-45": (partial(accuracy, "mote-s", 45, {"optimizer": "adamw"}), 90),
    "accuracy-dernet-45": (partial(accuracy, "dernet-s", 45, {}), 90),
    "accuracy-dernet-640-45": (partial(accuracy, "dernet-s", 45, {"imgsz": 640}), 90),
    "accuracy-mote-150": (partial(accuracy, "mote-s", 150, {}), 200),
    "accuracy-mote-300": (partial(accuracy, "mote-s", 300, {}), 350),
    "accuracy-yolo11s-640": (partial(accuracy_ultralytics, "yolo11s", 640, 64, 150), 280),
    "accuracy-yolo11s-1280": (partial(accuracy_ultralytics, "yolo11s", 1280, 16, 150), 280),
    "accuracy-yolo26s-1280": (partial(accuracy_ultralytics, "yolo26s", 1280, 16, 300), 440),
    "weights-drone-s": (partial(drone_weights, "mote-s", 12), 240),
    "weights-drone-n": (partial(drone_weights, "mote-n", 6), 240),
    "weights-open-s": (partial(open_weights, "open-s", 12), 400),
    "weights-open-n": (partial(open_weights, "open-n", 6), 400),
}


def run_part(name, bench):
    """Its file says that it crashed until it has ended, because a crash could not say so."""
    file = bench.out / f"{name}.json"
    result = {"hardware": hardware(bench.device), "rows": [], "error": "it crashed, or ran out of time"}
    write_text(file, json.dumps(result))
    try:
        for row in PARTS[name][0](bench):
            result["rows"].append(row)
            write_text(file, json.dumps(result))
        result["error"] = None
    except Unfinished:
        return file.unlink()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        result["error"] = (str(error).strip() or repr(error)).splitlines()[-1]
    result["turned off"] = [f"{path.description} ({why})" for path in FAST_PATHS for why in path.faults.values()]
    write_text(file, json.dumps(result, indent=1))
    for path in FAST_PATHS:
        path.faults.clear()
    gc.collect()


def write_report(out):
    results = {name: json.loads(file.read_text()) for name in PARTS if (file := out / f"{name}.json").exists()}
    tables = {}
    for result in results.values():
        for row in result["rows"]:
            tables.setdefault((result["hardware"], tuple(row)), []).append(list(row.values()))
    with (out / "report.md").open("w", encoding="utf-8") as file, redirect_stdout(file):
        print(f"{TARGETS}\nMotes' training time includes set-up and validation, and the peers' does not.")
        for (machine, header), rows in tables.items():
            print_table(machine, header, rows)
        for name, result in results.items():
            for note in filter(None, [result["error"], *(f"ran without {x}" for x in result.get("turned off", ()))]):
                print(f"\n{name}: {note}")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: the unfinished ones")
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="has ultralytics and sahi")
    parser.add_argument("--seconds", type=float, default=445, help="for this call; it is ended 25 s after that")
    parser.add_argument("--tiny", action="store_true", help="rehearse")
    options = parser.parse_intermixed_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    bench = Bench(options)
    faulthandler.dump_traceback_later(options.seconds + 25, exit=True)
    pending = options.parts or [name for name in PARTS if not (bench.out / f"{name}.json").exists()]
    for name in pending:
        if name == pending[0] or time.monotonic() + bench.size(PARTS[name][1], 30) <= bench.deadline:
            print(f"running {name}", flush=True)
            run_part(name, bench)
            write_report(bench.out)
    results = write_report(bench.out)
    failed = [name for name, result in results.items() if result["error"]]
    state = f"{len(PARTS) - len(results)} parts remain: run this again" if len(results) < len(PARTS) else "all are done"
    print(f"{bench.out / 'report.md'}: {state}" + f"; failed: {', '.join(failed)}" * bool(failed))


if __name__ == "__main__":
    main()
