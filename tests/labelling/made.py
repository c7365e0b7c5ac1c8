"""A folder of white boxes on black, and a learner that finds them without training."""

import json
import threading
from contextlib import contextmanager
from dataclasses import replace

import cv2

from motes.labelling.app import create_app
from motes.workflows.label import open_project
from tests.browser import running
from tests.made import painted, stand_in

# The first image has two patches, which meet at x = 512.
IMAGES = {
    "a.png": ((1024, 400), [(100, 100, 130, 120), (300, 200, 330, 230), (700, 100, 730, 130)]),
    "sub/b.png": ((400, 400), [(50, 50, 80, 80), (200, 100, 230, 130), (300, 300, 330, 330)]),
}
LEFT, RIGHT, WHOLE_B = [0, 0, 512, 400], [512, 0, 1024, 400], [0, 0, 400, 400]


def write_images(folder, images=IMAGES):
    for name, (size, boxes) in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), painted(size, boxes))
    return folder


class Pupil:
    """Its training lasts for as long as `free` is clear."""

    def __init__(self):
        self.free, self.datasets = threading.Event(), []
        self.free.set()

    def warm_up(self):
        pass

    def train(self, dataset, out, seconds, report):
        self.datasets.append(dataset)
        while not self.free.wait(0.01):
            report(0.5, 7)
        out.mkdir()
        (out / "model").write_text(json.dumps(dataset.class_ids[:1]))
        return out / "model"

    def load(self, file):
        detector = stand_in(scores={"AP50": 88.0})
        detector.card = replace(detector.card, class_ids=tuple(json.loads(file.read_text())))
        return detector


@contextmanager
def served(folder, model=None, port=0):
    with open_project(folder, model, import_options={}) as project, running(create_app(project), port) as address:
        yield address


def saved(folder):
    """By image name, the boxes and the finished rectangles of the labels file, each as x1, y1, x2, y2."""
    content = json.loads((folder / "motes-labels.json").read_text())

    def corners(bboxes):
        return sorted([round(value) for value in (x, y, x + width, y + height)] for x, y, width, height in bboxes)

    return {
        image["file_name"]: (
            corners(each["bbox"] for each in content["annotations"] if each["image_id"] == image["id"]),
            corners(image["labelled_area"]),
        )
        for image in content["images"]
    }
