"""Hard negative mining: finding the background that a half-trained model takes for objects.

Where objects are sparse, random crops seldom show the few things that resemble them.
"""

from collections import defaultdict
from collections.abc import Sequence

from motes.datasets.dataset import Sample
from motes.geometry.detections import Detections
from motes.geometry.nms import overlaps_any

# A detection that overlaps a label more than this is a poor box on an object, and no lesson about the background.
_HIGHEST_IOU = 0.3
_FEWEST = 32


def false_positives(samples: Sequence[Sample], detections: Sequence[Detections]) -> dict[str, list[list[float]]]:
    """By image name, the boxes of the most confident false positives: about as many as there are labels."""
    found, labels = [], 0
    for sample, detected in zip(samples, detections, strict=True):
        wrong = detected[~overlaps_any(detected.boxes, sample.annotations.boxes, _HIGHEST_IOU)]
        found += [(score, sample.name, box) for score, box in zip(wrong.scores, wrong.boxes.tolist(), strict=True)]
        labels += len(sample.annotations.boxes)
    by_image = defaultdict(list)
    for _, name, box in sorted(found, reverse=True)[: max(labels, _FEWEST)]:
        by_image[name].append(box)
    return dict(by_image)
