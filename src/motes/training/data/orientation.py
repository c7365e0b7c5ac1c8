"""Whether the labelled objects have a right way up.

With few labels, rotating crops by quarter turns is worth several points of AP on views from straight above, and costs
as much on views from the side. So it is used only if a simple classifier cannot tell which way up an object belongs.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from motes.datasets.dataset import Sample
from motes.io.area import open_within
from motes.io.reader import ImageReader, Window
from motes.utils.errors import ImageError

_MOST_IMAGES, _MOST_OBJECTS, _FEWEST_OBJECTS = 24, 240, 12
_FOLDS = 6
_SIDE = 24
# Guessing among the four rotations is right a quarter of the time.
_UPRIGHT_ACCURACY = 0.38


def looks_upright(samples: Sequence[Sample]) -> bool:
    """True unless there is evidence that objects appear at any rotation."""
    accuracy = rotation_accuracy(samples)
    return accuracy is None or accuracy >= _UPRIGHT_ACCURACY


def rotation_accuracy(samples: Sequence[Sample]) -> float | None:
    """How often a cross-validated linear classifier picks an object's true rotation. None with too few objects."""
    labelled = [sample for sample in samples if not sample.annotations.ignored.all()]
    chosen = _spread(labelled, _MOST_IMAGES)
    by_image = [_thumbnails(sample, _MOST_OBJECTS // len(chosen)) for sample in chosen]
    thumbnails = [thumbnail for image in by_image for thumbnail in image]
    if len(thumbnails) < _FEWEST_OBJECTS:
        return None
    features = np.array([[_features(np.rot90(x, turns)) for turns in range(4)] for x in thumbnails])
    features -= features.mean(1, keepdims=True)
    features /= features.std((0, 1)) + 1e-9
    # Objects of one image share its light and its roads or rows, so each fold holds whole images where it can.
    images = np.repeat(np.arange(len(by_image)), [len(image) for image in by_image])
    folds = (images if images[0] != images[-1] else np.arange(len(images))) % _FOLDS
    picks = [(features[folds == fold] @ features[folds != fold, 0].sum(0)).argmax(1) for fold in range(_FOLDS)]
    return float(np.mean(np.concatenate(picks) == 0))


def _spread[T](items: Sequence[T], most: int) -> list[T]:
    return [items[index] for index in np.linspace(0, len(items), min(len(items), most), endpoint=False, dtype=int)]


def _thumbnails(sample: Sample, most: int) -> list[np.ndarray]:
    boxes = _spread(list(sample.annotations.boxes[~sample.annotations.ignored]), most)
    try:
        with open_within(sample.path, sample.area) as image:
            return [thumbnail for box in boxes if (thumbnail := _thumbnail(image, box)) is not None]
    except ImageError:  # The image cache names the image in a warning.
        return []


def _thumbnail(image: ImageReader, box: np.ndarray) -> np.ndarray | None:
    """A grey square (_SIDE, _SIDE) around the box, or None if that crosses the image's edge."""
    side = max(8, round(1.5 * (box[2:] - box[:2]).max()))
    left, top = np.round((box[:2] + box[2:] - side) / 2).astype(int).tolist()
    if min(left, top) < 0 or left + side > image.width or top + side > image.height:
        return None
    values, _ = image.read(Window(left, top, side, side), (min(side, _SIDE),) * 2)
    return cv2.resize(values.astype(np.float32).mean(2), (_SIDE, _SIDE))


def _features(thumbnail: np.ndarray) -> np.ndarray:
    """Histograms of gradient directions in all of it and in its middle, and how brightness changes across it."""
    values = (thumbnail - thumbnail.mean()) / (thumbnail.std() + 1e-9)
    down, across = np.gradient(values)
    angles = np.arange(8)[:, None, None] * np.pi / 4
    strengths = (across * np.cos(angles) + down * np.sin(angles)).clip(0) ** 2
    cells = np.concatenate([values[None], strengths]).reshape(9, 3, _SIDE // 3, 3, _SIDE // 3).mean((2, 4))
    light, edges = cells[0], cells[1:] / (cells[1:].sum() + 1e-9)
    histograms = np.sqrt([edges.sum((1, 2)), edges[:, 1, 1]]).ravel()
    return np.concatenate([histograms, light.mean(0), light.mean(1), light.ravel()[1::2]])
