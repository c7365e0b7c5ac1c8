"""Ultralytics and SAHI through their public interfaces. These functions run in the peers' interpreter.

Networks are built from their descriptions, untrained, as nothing is downloaded. They therefore find no boxes, and are
spared the suppression and merging that Motes is timed with.
"""

import json
import os
from collections import deque
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.common import network_seconds, seconds, settled

THREADS = int(os.environ["OMP_NUM_THREADS"])
WEIGHTS = "untrained-yolo11s.pt"


def prepare():
    """Switch analytics off, save the networks with the drone set's 10 classes, and give the peers' versions."""
    from ultralytics import YOLO, settings
    from ultralytics.nn.tasks import DetectionModel

    settings.update(sync=False)
    for name in ("yolo11s", "yolo26s", "yolo26n"):
        model, network = YOLO(f"{name}.yaml"), settled(DetectionModel(f"{name}.yaml", nc=10, verbose=False))
        network.args, network.task = model.model.args, "detect"
        model.model = network
        model.save(f"untrained-{name}.pt")
    return f"Ultralytics {version('ultralytics')}, SAHI {version('sahi') if find_spec('sahi') else 'missing'}"


def export(format, shape, weights=WEIGHTS):
    """A float32 export for one fixed height and width, which is the fastest kind."""
    from ultralytics import YOLO

    # Simplifying takes another package, and both runtimes do it.
    graph = Path(YOLO(weights).export(format="onnx", imgsz=shape, device="cpu", simplify=False)).resolve()
    if format == "onnx":
        return str(graph)
    # Ultralytics' own OpenVINO export fails on torch 2.16, so convert its ONNX file and keep that file's metadata.
    import onnx
    import openvino

    (folder := graph.with_name(f"{graph.stem}_openvino_model")).mkdir(exist_ok=True)
    openvino.save_model(openvino.convert_model(graph), folder / f"{graph.stem}.xml", compress_to_fp16=False)
    metadata = onnx.load(graph).metadata_props
    (folder / "metadata.yaml").write_text(json.dumps({entry.key: entry.value for entry in metadata}))
    return str(folder)


def ultralytics(source, shape, device, batch=1, repeats=1, weights=WEIGHTS):
    """Seconds from the files in `source` to boxes on the host, at a network input of `shape`."""
    from ultralytics import YOLO

    if weights != WEIGHTS:
        _hold_openvino_to_float32()
    model = YOLO(weights, task="detect")
    options = {"half": True} if device == "cuda" else {}

    def results():
        return model.predict(source, imgsz=shape, device=device, batch=batch, stream=True, verbose=False, **options)

    warm_up = results()
    next(warm_up)
    warm_up.close()
    torch.set_num_threads(THREADS)  # Ultralytics leaves a core unused.
    return seconds(lambda: deque((result.boxes.data.cpu() for result in results()), 0), repeats, device == "cuda")


def _hold_openvino_to_float32():
    """It would otherwise use bfloat16 where the processor has it, and every core."""
    import openvino

    compile_model = openvino.Core.compile_model
    held = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    openvino.Core.compile_model = lambda core, model, device_name=None, config=None: compile_model(
        core, model, "CPU", (config or {}) | held
    )


def sahi(paths, device, batch=1, repeats=1):
    """Seconds from files to boxes, with 640 px tiles and SAHI's other defaults."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_prediction, get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", WEIGHTS, device="cuda:0" if device == "cuda" else device)
    get_prediction(paths[0], model)
    torch.set_num_threads(THREADS)

    def run():
        for path in paths:
            get_sliced_prediction(path, model, slice_height=640, slice_width=640, batch_size=batch, verbose=0)

    return seconds(run, repeats, device == "cuda")


def network(shape, device, repeats, weights=WEIGHTS):
    """Seconds for the folded network alone."""
    from ultralytics import YOLO

    dtype = torch.float16 if device == "cuda" else torch.float32
    model = YOLO(weights).model.fuse(verbose=False).eval().to(device, dtype, memory_format=torch.channels_last)
    torch.set_num_threads(THREADS)
    return network_seconds(model, shape, device, repeats)
