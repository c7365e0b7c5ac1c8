"""Time the report of the drone set's validation split, and training's drawings: python -m benchmarks.report

Commands are timed whole, in a fresh process. Without --predictions, each image gets 500 made from its labels.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import Interpreter, data, hardware, make_parser, print_table, seconds
from motes.datasets.discovery.loading import open_dataset

HEADER = ["motes eval", "Seconds", "Report, MB"]
DETECTIONS = 500


def validation_split(folder, quick):
    """The split's samples, and a dataset of links to them alone."""
    samples = open_dataset(data("visdrone")).split("val")[: 12 if quick else None]
    for sample in samples:
        for kind, file in (("images", sample.path), ("annotations", Path(sample.label_file))):
            link = folder / "VisDrone2019-DET-val" / kind / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)
    return samples, folder / "VisDrone2019-DET-val"


def made_predictions(samples, folder, seed):
    """Labels, moved the more the lower they score, and a fifth of them given any class."""
    random = np.random.default_rng(seed)
    folder.mkdir()
    for sample in samples:
        truth = sample.annotations[~sample.annotations.ignored]
        source, scores = random.integers(len(truth.boxes), size=DETECTIONS), np.sort(random.random(DETECTIONS) ** 4)
        corner, size = truth.boxes[source, :2], truth.boxes[source, 2:] - truth.boxes[source, :2]
        corner = corner + random.normal(0, 0.3, size.shape) * size * (1 - scores[:, None])
        labels = np.where(random.random(DETECTIONS) < 0.2, random.integers(10, size=DETECTIONS), truth.labels[source])
        rows = np.column_stack([corner, size, scores, labels + 1, np.full((DETECTIONS, 2), -1)])
        np.savetxt(folder / f"{sample.path.stem}.txt", rows[::-1], "%g", ",")
    return folder


def timed(title, folder, dataset, *options):
    page, python = folder / "report.html", Interpreter(sys.executable, folder)
    page.unlink(missing_ok=True)
    took = seconds(lambda: python.run(python.python, "-m", "motes", "eval", dataset, *options))
    return [title, took, page.stat().st_size / 1e6 if page.exists() else None]


def predictions(arguments, folder):
    samples, dataset = validation_split(folder, arguments.quick)
    ours = "--predictions", arguments.predictions or made_predictions(samples, folder / "ours", 0)
    baseline = "--baseline-predictions", made_predictions(samples, folder / "baseline", 1)
    commands = {
        "--predictions": ours,
        "--predictions --report": (*ours, "--report", "report.html"),
        "--predictions --baseline-predictions --report": (*ours, *baseline, "--report", "report.html"),
    }
    rows = (timed(title, folder, dataset, *options) for title, options in commands.items())
    print_table(f"Saved predictions of {len(samples)} images", HEADER, rows)


def model(arguments, folder):
    samples, dataset = validation_split(folder, arguments.quick)
    row = timed("--model --report", folder, dataset, "--device", arguments.device, "--report", "report.html")
    print_table(f"The bundled weights on {len(samples)} images", HEADER, [row])


def draw_both():
    """Seconds for the imports, the curves of a whole run, and a batch of 16 crops of 640 px with 2,000 objects."""
    random = np.random.default_rng(0)
    names = "loss/class", "loss/box", "lr", "validation/AP", "validation/AP50", "validation/F1"
    history = [{"step": step} | dict(zip(names, random.random(6), strict=True)) for step in range(200)]
    crops = random.standard_normal((16, 640, 640, 3), np.float32).transpose(0, 3, 1, 2)
    targets = random.integers(16, size=2000), random.random((2000, 5)) * (640, 640, 20, 20, 0), np.arange(2000) % 10
    start = time.process_time()
    from motes.drawing.batches import save_batch
    from motes.drawing.plots import save_curves

    marks = [start, time.process_time()]
    save_curves(history, Path("curves.png"))
    marks.append(time.process_time())
    save_batch(crops, targets, "abcdefghij", Path("batch.jpg"))
    return np.diff([*marks, time.process_time()]).tolist()


def drawings(arguments, folder):
    times = Interpreter(sys.executable, folder).call("benchmarks.report:draw_both")
    print_table("Training's drawings", ["Part", "CPU seconds"], zip(("imports", "curves", "batch"), times, strict=True))


def main():
    parser = make_parser(__doc__, {"predictions": predictions, "model": model, "drawings": drawings})
    parser.add_argument("--predictions", type=lambda text: Path(text).resolve(), help="real ones, for the split")
    arguments = parser.parse_args()
    print(hardware(arguments.device))
    for table in arguments.tables:
        with tempfile.TemporaryDirectory() as folder:
            table(arguments, Path(folder))


if __name__ == "__main__":
    main()
