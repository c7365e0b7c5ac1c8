"""Tracks as the text of the MOT Challenge."""

from motes.io.prediction import Prediction


def mot_rows(frame: Prediction) -> str:
    """The lines `frame,id,left,top,width,height,score,-1,-1,-1` of one tracked frame. MOT counts pixels from 1."""
    found = frame.detections
    assert found.tracks is not None
    rows = zip(found.tracks.tolist(), found.boxes.tolist(), found.scores.tolist(), strict=True)
    return "".join(
        f"{frame.frame},{track},{x1 + 1:.2f},{y1 + 1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
        for track, (x1, y1, x2, y2), score in sorted(rows)
    )
