"""Labels that a model would draw differently, or finds ambiguous."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from motes.datasets.dataset import Annotations, Sample
from motes.datasets.parsing.boxes import box_corners
from motes.geometry.detections import Detections
from motes.geometry.iou import Neighbours, Shapes

# Low-scoring detections count too, or every object that is hard for the model would come before the wrong labels.
LOWEST_SCORE = 0.02
ON_A_SHEET = 40
# Oriented boxes that do not touch still share some rounding error.
_NO_OVERLAP = 1e-6
_GREEN, _MAGENTA = (57, 255, 20), (255, 77, 255)


@dataclass(frozen=True, slots=True)
class Outline:
    """A class by name, x1, y1, x2, y2 in the image's pixels and, for an oriented box, its four corners."""

    label: str
    box: list[float]
    corners: list[list[float]] | None


@dataclass(frozen=True, slots=True)
class MatchedDetection(Outline):
    score: float
    uncertainty: float | None


@dataclass(frozen=True, slots=True)
class DoubtfulLabel(Outline):
    """A label of the file `image`.

    Attributes:
        line: where it stands in its label file, from 1: the line, or the record in JSON and GIS files.
        found: the detection, of any class, that overlaps it best. None if there is none.
        doubt: 1 - their IoU.
    """

    image: str
    split: str
    line: int | None
    doubt: float
    found: MatchedDetection | None

    @property
    def uncertainty(self) -> float | None:
        return self.found.uncertainty if self.found else None


def doubtful_labels(
    sample: Sample, split: str, found: Detections, classes: Sequence[str], known: np.ndarray
) -> Iterator[DoubtfulLabel]:
    """Each of an image's labels that is not ignored and whose class is among the `known` positions in `classes`."""
    truth = sample.annotations
    truth = truth[~truth.ignored & np.isin(truth.labels, known)]
    nearest, iou = _best_overlaps(truth, found)
    for row, (match, overlap) in enumerate(zip(nearest.tolist(), iou.tolist(), strict=True)):
        detection = None
        if match >= 0:
            uncertainty = None if found.uncertainty is None else round(found.uncertainty[match].item(), 4)
            detection = MatchedDetection(
                *_outline(found, match, found.classes), round(found.scores[match].item(), 4), uncertainty
            )
        line = None if truth.lines is None else int(truth.lines[row])
        yield DoubtfulLabel(
            *_outline(truth, row, classes), str(sample.path), split, line, round(1 - overlap, 4), detection
        )


def save_doubts(ranked: Sequence[DoubtfulLabel], out: Path) -> None:
    """Draw the first of the labels, each beside the model's box."""
    from motes.drawing.sheet import Crop, save_sheet

    crops = []
    for rank, entry in enumerate(ranked[:ON_A_SHEET], 1):
        outlines = {colour: _corners(x) for colour, x in ((_MAGENTA, entry.found), (_GREEN, entry)) if x}
        sigma = "" if entry.uncertainty is None else f", u {entry.uncertainty:.2f}"
        name = entry.label if len(entry.label) <= 13 else f"{entry.label[:11]}.."
        crops.append(Crop(entry.image, outlines, [f"{rank}. {name} {entry.doubt:.2f}{sigma}", Path(entry.image).name]))
    save_sheet(crops, {"green: the label": _GREEN, "magenta: the model's box": _MAGENTA}, out)


def _best_overlaps(truth: Annotations, found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """For each label, the row of the detection with the highest IoU, or -1, and that IoU."""
    oriented = truth.corners is not None and found.corners is not None
    ours, theirs = (Shapes.of(x.boxes, np.zeros(len(x.boxes)), x.corners if oriented else None) for x in (truth, found))
    nearest, best = np.full(len(ours), -1), np.zeros(len(ours))
    for rows, others, shared in Neighbours(ours, theirs).intersections():
        iou = shared / (ours.areas[rows] + theirs.areas[others] - shared)
        np.maximum.at(best, rows, iou)
        leading = (iou == best[rows]) & (iou > _NO_OVERLAP)
        nearest[rows[leading]] = others[leading]
    return nearest, best.clip(max=1)


def _outline(
    shapes: Annotations | Detections, row: int, classes: Sequence[str]
) -> tuple[str, list[float], list[list[float]] | None]:
    corners = None if shapes.corners is None else shapes.corners[row].astype(float).round(2).tolist()
    return classes[shapes.labels[row]], shapes.boxes[row].astype(float).round(2).tolist(), corners


def _corners(outline: Outline) -> np.ndarray:
    return np.array(outline.corners) if outline.corners else box_corners(np.array([outline.box]))[0]
