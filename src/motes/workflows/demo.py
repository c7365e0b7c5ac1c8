"""The whole job on made-up scenes: no data and no network needed."""

from pathlib import Path

from motes.datasets.synthetic import write_scenes
from motes.evaluation.metrics import Metrics
from motes.utils.outputs import OutputFolder, claim_outputs
from motes.workflows.evaluate import evaluate
from motes.workflows.predict import predict
from motes.workflows.train import train


def demo(out: Path, minutes: float, device: str | None = None, overwrite: bool = False) -> Metrics:
    """Make scenes, train on some, and score, list, count and draw the objects in others."""
    scenes = out / "scenes"
    with claim_outputs(OutputFolder(out, "demo", is_data=True), overwrite=overwrite):
        write_scenes(scenes, {"train": 60, "val": 8, "test": 8})
        detector = train(scenes, out=out / "run", minutes=minutes, device=device, overwrite=True)
        predict(
            scenes / "test",
            detector,
            out=out / "detections.csv",
            counts=out / "counts.csv",
            draw=out / "drawn",
            overwrite=True,
        )
    return evaluate(detector, scenes, split="test")
