"""Tracks as the text of the MOT Challenge."""

from collections.abc import Iterable
from pathlib import Path

from motes.io.prediction import Prediction
from motes.utils.errors import MotesError
from motes.utils.files import atomic


def write_mot(predictions: Iterable[Prediction], out: Path) -> None:
    """Write `frame,id,left,top,width,height,score,-1,-1,-1` for the tracked frames of one sequence."""
    with atomic(out) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        last = 0
        for prediction in predictions:
            found, frame = prediction.detections, prediction.frame
            if frame is None or found.tracks is None:
                raise MotesError(f"{prediction.name} has not been tracked, so it cannot be written as MOT text")
            if frame <= last:
                raise MotesError(f"{prediction.name} starts a second sequence, and MOT text holds one: write .csv")
            last = frame
            rows = zip(found.tracks.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True)
            file.writelines(
                f"{frame},{track},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
                for track, (x1, y1, x2, y2), score in sorted(rows)
            )
