"""Whether a model can learn a handful of real images by heart, through the real trainer, pipeline and evaluator."""

from dataclasses import replace

import cv2
import numpy as np

import motes
from tests.made import saved_sample

SIDE = 128
UNCHANGED = {
    "scale": 1,
    "crop": SIDE,
    "batch": 4,
    "scale_jitter": 1,
    "mosaic": 0,
    "focus": 0,
    "flip": False,
    "colour": 0,
}


def handful(real_data, folder, oriented):
    """Four windows of the thermal set with three to eight whole, small objects each, as both splits."""
    source = motes.open_dataset(real_data / ("hituav-obb" if oriented else "hituav"))
    samples = []
    for sample in source.split("train")[::40]:
        labels = sample.annotations
        if len(samples) == 4 or not len(labels.boxes):
            continue
        corner = np.clip(labels.boxes[0, :2] - SIDE / 2, 0, np.subtract(sample.size, SIDE)).astype(int)
        boxes = labels.boxes - np.tile(corner, 2)
        touched = ((boxes[:, 2:] > 0) & (boxes[:, :2] < SIDE)).all(1)
        whole = (boxes[touched] >= 0).all() and (boxes[touched] <= SIDE).all()
        if whole and 3 <= touched.sum() <= 8 and (boxes[:, 2:] - boxes[:, :2])[touched].max() <= 32:
            pixels = cv2.imread(str(sample.path))[corner[1] :, corner[0] :][:SIDE, :SIDE]
            corners = labels.corners[touched] - corner if oriented else None
            path = folder / f"{len(samples)}.png"
            samples.append(saved_sample(path, pixels, boxes[touched], labels.labels[touched], corners=corners))
    assert len(samples) == 4
    return replace(source, splits={"train": samples, "val": samples})


def overfit(preset, real_data, folder, steps, oriented=False, **settings):
    """AP50 on the training images after `steps` batches."""
    data, settings = handful(real_data, folder, oriented), UNCHANGED | settings
    epochs = steps * settings["batch"] * (settings["crop"] / settings["scale"] / SIDE) ** 2 / 4
    return motes.train(data, preset, out=folder / "run", epochs=epochs, settings=settings).card.scores["AP50"]
