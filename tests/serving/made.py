"""Uploads, and detectors whose answers and timing a test decides."""

import threading
import time

import cv2
import torch

from motes.geometry.candidates import Candidates
from motes.inference.backends.base import BackendInfo
from motes.inference.detector import Detector
from tests.made import BlobFinder, painted, plain_card

BOXES = [(10, 20, 18, 24), (40, 8, 46, 30)]


def encoded(boxes=BOXES, size=(64, 48), suffix=".png"):
    return cv2.imencode(suffix, painted(size, boxes))[1].tobytes()


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Held(BlobFinder):
    """Waits while `free` is clear, and breaks on an image that is all white."""

    def __init__(self):
        super().__init__()
        self.free, self.busy = threading.Event(), threading.Event()
        self.free.set()

    def hold(self):
        self.free.clear()
        self.busy.clear()
        self.shapes.clear()

    def __call__(self, images, threshold):
        self.busy.set()
        assert self.free.wait(30)
        if (images.flatten(1).min(1).values > 0.5).any():
            raise RuntimeError("broken in /srv/secret")
        return super().__call__(images, threshold)


class Turned(BlobFinder):
    """Sees the same in every image: one sure object with a second guess at it, and two less sure ones."""

    info = BackendInfo(uncertain=True)

    def __call__(self, images, threshold):
        rectangles = torch.tensor([[20, 20, 16, 6, 0.5]] * 2 + [[48, 12, 8, 4, 0], [48, 36, 8, 4, -1]])
        scores, labels = torch.tensor([0.9, 0.6, 0.4, 0.1]), torch.tensor([0, 1, 1, 0])
        found = Candidates(0 * labels, rectangles, scores, labels, 1 - scores)
        return Candidates(*(column[scores >= threshold] for column in found))


def held():
    return Detector(Held(), plain_card(), "held")


def turned(classes=("moth", "fly"), name="/srv/secret/pests/model.safetensors", **card):
    return Detector(Turned(), plain_card(classes=classes, oriented=True, **card), name)
