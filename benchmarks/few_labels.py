"""Learning from a few labels: python -m benchmarks.few_labels [TABLE...] [--minutes T] [--seeds N...] [--set KEY=VALUE]

tasks: the six tasks in MOTES_DATA/fewshot, which tune nothing.
tuning: tasks cut from datasets that the open weights never saw. The defaults were chosen on these.
larger: the default model against `mote-s` from scratch, on two datasets with many labels, scored on at most 40
validation images.

Training runs through the command line, so its time includes start-up. Count error is the sum over images and classes of
|counted - true| at the model's default thresholds, and bias is the error of the total. Both are in percent of the true
total. The last row has the means of the absolute values.
"""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import motes
from benchmarks.common import Interpreter, data, hardware, make_parser, print_table
from motes.datasets.discovery.splitting import with_validation
from motes.evaluation.protocols import PROTOCOLS
from motes.evaluation.scoring import score

HEADER = ["Task", "AP", "AP50", "Count error, %", "Bias, %"]
LOWEST_SCORE = 0.01
# The source, the numbers of labelled and of test images, and each class that is kept with its new name.
TUNING_TASKS = {
    "turbines": ("open/turbines", 30, 120, {"turbine": "turbine"}),
    "bees": ("open/bees", 6, 14, {"bee": "bee"}),
    "sky": ("open/sky", 50, 90, dict.fromkeys(["drone", "bird", "airplane", "helicopter"], "flyer")),
    "maritime": ("open/maritime", 14, 70, {"dock": "dock", "lift": "lift", "jetski": "jetski"}),
    "street": ("visdrone", 4, 12, {"pedestrian": "walker", "people": "walker", "car": "vehicle", "van": "vehicle"}),
}


def cut_task(name, folder):
    """Write a tuning task's `labelled` and `test` folders."""
    source, labelled, tested, kept = TUNING_TASKS[name]
    dataset, names = motes.open_dataset(data(source)), sorted(set(kept.values()))
    samples = sorted(dataset.splits.get("val", dataset.samples), key=lambda sample: sample.name)
    random.Random(0).shuffle(samples)
    for part, chosen in (("test", samples[:tested]), ("labelled", samples[tested : tested + labelled])):
        (folder / part).mkdir(parents=True)
        images, objects = [], []
        for number, sample in enumerate(chosen):
            shutil.copy(sample.path, folder / part)
            images.append(
                {"id": number, "file_name": sample.path.name, "width": sample.size[0], "height": sample.size[1]}
            )
            labels = sample.annotations[~sample.annotations.ignored]
            for (x1, y1, x2, y2), label in zip(labels.boxes.tolist(), labels.labels, strict=True):
                if new_name := kept.get(dataset.classes[label]):
                    place = {"image_id": number, "category_id": names.index(new_name) + 1}
                    objects.append({"id": len(objects) + 1, **place, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        categories = [{"id": number + 1, "name": new_name} for number, new_name in enumerate(names)]
        coco = {"images": images, "annotations": objects, "categories": categories}
        (folder / part / "labels.json").write_text(json.dumps(coco))
    return folder


def count_errors(samples, found, thresholds):
    """The count error and the bias, in percent."""
    classes = len(thresholds)
    true = np.array([np.bincount(x.annotations.labels[~x.annotations.ignored], minlength=classes) for x in samples])
    counted = np.array(
        [np.bincount(x.labels[x.scores >= np.take(thresholds, x.labels)], minlength=classes) for x in found]
    )
    return [float(100 * errors.sum() / true.sum()) for errors in (np.abs(counted - true), counted - true)]


def measure(labelled, samples, arguments, *options):
    """Train on the folder `labelled`, and give the figures of HEADER on `samples`."""
    with tempfile.TemporaryDirectory() as folder:
        changes = [word for change in arguments.set for word in ("--set", change)]
        options = ["--minutes", arguments.minutes, "--device", arguments.device, *changes, *options]
        Interpreter(sys.executable, folder).program("motes", "train", labelled, "--out", "run", *options)
        detector = motes.load(Path(folder, "run"), arguments.device)
        found = [one.detections for one in detector.stream([sample.path for sample in samples], LOWEST_SCORE)]
    summary = score(samples, found, detector.card.classes, PROTOCOLS["dense"]).summary
    return [summary["AP"], summary["AP50"], *count_errors(samples, found, detector.card.thresholds)]


def print_tasks(folders, arguments):
    def rows(seed):
        figures = []
        for folder in folders:
            samples = motes.open_dataset(folder / "test").samples
            figures.append(measure(folder / "labelled", samples, arguments, "--model", arguments.model, "--seed", seed))
            yield [folder.name, *figures[-1]]
        yield ["Mean", *np.abs(figures).mean(0).tolist()]

    for seed in arguments.seeds:
        title = f"{arguments.model}, {arguments.minutes:g} minutes, seed {seed}: {hardware(arguments.device)}"
        print_table(title, HEADER, rows(seed))


def tasks(arguments):
    folders = sorted(path.parent for path in data("fewshot").glob("*/test"))
    print_tasks([folder for folder in folders if folder.name in (arguments.only or [folder.name])], arguments)


def tuning(arguments):
    with tempfile.TemporaryDirectory() as folder:
        print_tasks([cut_task(name, Path(folder, name)) for name in arguments.only or TUNING_TASKS], arguments)


def larger(arguments):
    def rows():
        for name in arguments.only or ("visdrone", "open/maritime"):
            samples = with_validation(motes.open_dataset(data(name))).split("val")
            samples = samples[:: len(samples) // 40 + 1]
            for model in (arguments.model, "mote-s"):
                yield [f"{name}, {model}", *measure(data(name), samples, arguments, "--model", model)[:2]]

    print_table(f"{arguments.minutes:g} minutes: {hardware(arguments.device)}", HEADER[:3], rows())


if __name__ == "__main__":
    parser = make_parser(__doc__, {"tasks": tasks, "tuning": tuning, "larger": larger})
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--model", default="open-s")
    parser.add_argument("--only", nargs="+", metavar="TASK")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for table in arguments.tables:
        table(arguments)
