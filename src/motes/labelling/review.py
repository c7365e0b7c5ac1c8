"""Where a model's detections meet the user's labels. The labels always win."""

from dataclasses import replace

import numpy as np
import shapely

from motes.datasets.parsing.boxes import box_corners
from motes.geometry.detections import Detections
from motes.geometry.nms import overlaps_any
from motes.labelling.labels import ImageLabels, boxes_of

# A detection with this IoU with a label or a rejected suggestion shows the same thing. editor.js has the same value.
SAME_OBJECT_IOU = 0.3


def unreviewed(found: Detections, labels: ImageLabels) -> Detections:
    """The detections outside the finished area that the user has neither labelled nor rejected."""
    keep = ~shapely.intersects_xy(labels.finished, (found.boxes[:, :2] + found.boxes[:, 2:]) / 2)
    reviewed = boxes_of([mark for mark in labels.marks.values() if mark.kind != "finished"])
    return found[keep & ~overlaps_any(found.boxes, reviewed, SAME_OBJECT_IOU)]


def corrected(found: Detections, labels: ImageLabels, classes: dict[int, str]) -> Detections:
    """An image's labelled objects, with a score of 1, and then its unreviewed detections.

    The labels of `found` are class ids. Those of the result are positions in `classes`, which has the names by id.
    """
    found, objects = unreviewed(found[np.isin(found.labels, list(classes))], labels), labels.objects
    position = {key: at for at, key in enumerate(classes)}
    ids = [*(mark.label for mark in objects), *found.labels.tolist()]
    boxes, scores = np.vstack([boxes_of(objects), found.boxes]), np.append(np.ones(len(objects)), found.scores)
    result = Detections(boxes, scores, np.array([position[key] for key in ids], int), tuple(classes.values()))
    if found.corners is None and not any(mark.corners for mark in objects):
        return result
    corners = box_corners(boxes)
    for row, mark in enumerate(objects):
        corners[row] = np.reshape(mark.corners or corners[row], (4, 2))
    if found.corners is not None:
        corners[len(objects) :] = found.corners
    return replace(result, corners=corners)
