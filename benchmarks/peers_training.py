"""Training from scratch through Ultralytics' public interface. These functions run in the peers' interpreter."""

import contextlib
import csv
import time
from pathlib import Path

import torch

from benchmarks.peers import THREADS


class _Enough(Exception):
    pass


def _model(name):
    from ultralytics import YOLO, settings
    from ultralytics.utils import USER_CONFIG_DIR

    settings.update(sync=False)
    (USER_CONFIG_DIR / "Arial.ttf").touch()  # Without this file it would fetch a font, for plots that are off.
    model = YOLO(f"{name}.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(THREADS))  # It leaves a core unused.
    return model


def _train(model, dataset, side, batch, device, **options):
    fastest = {"cache": "ram", "workers": 16, "deterministic": False} if device == "cuda" else {}
    quiet = {"pretrained": False, "val": False, "plots": False, "project": str(Path.cwd() / "peer")}
    model.train(data=f"{dataset}/data.yaml", imgsz=side, batch=batch, device=device, **quiet, **fastest, **options)


def trained_predictions(name, dataset, side, batch, minutes, device, out):
    """Train for `minutes`, set-up aside, and write the detections on the validation images as CSV."""
    model = _model(name)
    _train(model, dataset, side, batch, device, time=minutes / 60)
    results = model.predict(f"{dataset}/images/val", imgsz=side, conf=0.001, max_det=500, stream=True, verbose=False)
    with Path(out).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "label", "score", "x1", "y1", "x2", "y2"])
        for result in results:
            for *box, score, label in result.boxes.data.tolist():
                writer.writerow([Path(result.path).name, result.names[int(label)], score, *box])


def images_a_second(name, dataset, side, batch, device, warm_ups, steps):
    model, ends = _model(name), []

    def note(_):
        if device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
        if len(ends) > warm_ups + steps:
            raise _Enough

    model.add_callback("on_train_batch_end", note)
    with contextlib.suppress(_Enough):
        _train(model, dataset, side, batch, device, epochs=1000, optimizer="SGD")  # Its fastest.
    return steps * batch / (ends[-1] - ends[warm_ups])
